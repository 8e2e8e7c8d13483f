"""Texts a second over gRPC, beside OpenVINO in a process of its own, on the same threads."""

import functools
import itertools
import json
import random
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import click
import numpy as np
from huggingface_hub import hf_hub_download

from benchmarks.peers import Peers
from benchmarks.report import ratio
from benchmarks.servers import Lastword
from lastword.bench.figures import spread
from lastword.convert.pull import pull
from lastword.system.cpus import default_threads
from lastword.v1 import inference_pb2 as pb
from lastword.v1.inference_pb2_grpc import InferenceServiceStub

MODELS = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "mpnet": "sentence-transformers/all-mpnet-base-v2",
    "modernbert": "ibm-granite/granite-embedding-small-english-r2",
}
MINILM_EXPORT = "Xenova/all-MiniLM-L6-v2"
WORDS = (Path(__file__).parents[1] / "tests/data/prose.txt").read_text().split()
CALL_SIZES = (32, 256, 1024)
PRECISIONS = ("fp16", "int8", "fp32")
PEER = "OpenVINO"
PEER_BATCH_SIZES = (2, 4, 8, 16)
TRIAL_SEED, MOST_TRIAL_TEXTS = 1000, 128

Calls = list[list[str]]


@dataclass(frozen=True)
class Answer:
    seconds: float
    vectors: Sequence[Sequence[float]]
    arithmetic: str = ""


@dataclass(frozen=True)
class PeerSettings:
    streams: int
    batch_size: int
    is_exact: bool = False


def mixed_texts(seed: int, count: int) -> list[str]:
    """From queries to paragraphs: 4 to 200 words, spread evenly on a log scale."""
    rng = random.Random(seed)
    lengths = (round(4 * 50 ** rng.random()) for _ in range(count))
    return [
        " ".join(WORDS[(start := rng.randrange(len(WORDS) - length)) : start + length]) for length in lengths
    ]


def in_calls(texts: list[str], size: int) -> Calls:
    return [texts[first : first + size] for first in range(0, len(texts), size)]


def ask_lastword(server: Lastword, model: str, calls: Calls) -> Answer:
    stub, began = InferenceServiceStub(server.channel), time.monotonic()
    vectors = [
        np.array(embedding.values, np.float32)
        for texts in calls
        for response in stub.Embed(pb.EmbedRequest(model=model, texts=texts, truncate=True, normalize=True))
        for embedding in response.batch.embeddings
    ]
    if len(vectors) != sum(map(len, calls)):
        raise click.ClickException(f"only {len(vectors)} vectors came")
    return Answer(time.monotonic() - began, vectors)


def ask_peer(peer: subprocess.Popen[str], settings: PeerSettings, calls: Calls) -> Answer:
    print(json.dumps(asdict(settings) | {"calls": calls}), file=peer.stdin, flush=True)
    if not (reply := peer.stdout.readline()):
        raise click.ClickException(f"{PEER} failed: if a package is missing, run benchmarks.peers again")
    return Answer(**json.loads(reply))


def peers_graph(folder: Path, model: str) -> Path:
    if model == "minilm":
        return Path(hf_hub_download(MINILM_EXPORT, "onnx/model.onnx"))
    if not (graph := folder / f"{Path(MODELS[model]).name}.xml").exists():
        raise click.ClickException(f"{graph} is missing: write it with benchmarks/peers/export_encoder.py")
    return graph


def tune_peer(peer: subprocess.Popen[str], threads: int, texts: list[str], call_size: int) -> PeerSettings:
    """The fastest of its batch sizes, with one stream of all threads or a stream for each."""
    calls = in_calls(texts, call_size)
    choices = [PeerSettings(*choice) for choice in itertools.product({1, threads}, PEER_BATCH_SIZES)]
    trials = [(ask_peer(peer, settings, calls), settings) for settings in choices * 3]
    fastest, best = min(trials, key=lambda trial: trial[0].seconds)
    click.echo(f"For calls of {call_size}, {PEER} is fastest in {fastest.arithmetic} with {best}", err=True)
    return best


class Table:
    def __init__(self) -> None:
        self._speeds: dict[int, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        self._cosines: dict[str, list[float]] = defaultdict(list)

    def add(self, side: str, call_size: int, answer: Answer, exact: Answer) -> None:
        self._speeds[call_size][side].append(len(answer.vectors) / answer.seconds)
        self._cosines[side].append(np.vecdot(answer.vectors, exact.vectors).min())

    def markdown(self) -> str:
        ours = [side for side in self._cosines if side != PEER]
        rows = [["Texts a call", PEER, *(f"`{side}` | Ratio" for side in ours)]]
        rows.append(["---"] * (2 + 2 * len(ours)))
        for size, speeds in self._speeds.items():
            cells = (f"{spread(speeds[side])} | {ratio(speeds[side], speeds[PEER])}" for side in ours)
            rows.append([f"{size:,}", spread(speeds[PEER]), *cells])
        least = {side: f"{np.min(cosines):.6f}" for side, cosines in self._cosines.items()}
        rows.append(["Least cosine", least[PEER], *(f"{least[side]} |" for side in ours)])
        return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def measure(
    ours: Mapping[str, Callable[[Calls], Answer]],
    peer: subprocess.Popen[str],
    tuned: Mapping[int, PeerSettings],
    rounds: Sequence[list[str]],
) -> Table:
    """`tuned` has the peer's settings for each size of call, and `rounds` each round's texts."""
    table = Table()
    for number, texts in enumerate(rounds):
        # Unpadded, since the peer gives NaN for a ModernBERT text whose padding is longer than a window.
        exact = ask_peer(peer, PeerSettings(streams=1, batch_size=1, is_exact=True), [texts])
        for size, settings in tuned.items():
            sides = {PEER: functools.partial(ask_peer, peer, settings), **ours}
            for side in reversed(sides) if number % 2 else sides:
                table.add(side, size, sides[side](in_calls(texts, size)), exact)
    return table


@click.command(context_settings={"show_default": True})
@click.argument("folder", metavar="PEERS", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--model", type=click.Choice(MODELS), default="minilm")
@click.option("--precision", "precisions", type=click.Choice(PRECISIONS), multiple=True, default=PRECISIONS)
@click.option("--call-size", "call_sizes", type=click.IntRange(1), multiple=True, default=CALL_SIZES)
@click.option("--texts", type=click.IntRange(1), default=1024, help="In each round.")
@click.option("--rounds", type=click.IntRange(1), default=3)
@click.option("--threads", type=click.IntRange(1), default=default_threads())
def main(
    folder: Path,
    model: str,
    precisions: list[str],
    call_sizes: list[int],
    texts: int,
    rounds: int,
    threads: int,
) -> None:
    """PEERS is the folder that benchmarks.peers filled. --precision and --call-size may be repeated."""
    if not Peers(folder).python.exists():
        raise click.ClickException(f"{folder} has no peers: fill it with benchmarks.peers")
    command = [
        *Peers(folder).script("openvino_embedder"),
        MODELS[model],
        peers_graph(folder, model),
        str(threads),
    ]
    trial = mixed_texts(TRIAL_SEED, min(max(texts // 4, 1), MOST_TRIAL_TEXTS))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with tempfile.TemporaryDirectory() as repository, subprocess.Popen(command, **pipes) as peer:
        tuned = {size: tune_peer(peer, threads, trial, size) for size in call_sizes}
        for precision in precisions:
            pull(MODELS[model], Path(repository, precision), precision=precision)
        with Lastword(Path(repository), threads) as server:
            ours = {name: functools.partial(ask_lastword, server, name) for name in precisions}
            for ask in ours.values():
                ask([trial])
            table = measure(ours, peer, tuned, [mixed_texts(seed, texts) for seed in range(rounds)])
    click.echo(table.markdown())


if __name__ == "__main__":
    main()
