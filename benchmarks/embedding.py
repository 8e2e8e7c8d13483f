"""Texts a second over gRPC, beside sentence-transformers in its own process, on the same threads."""

import functools
import itertools
import json
import random
import subprocess
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import click
import numpy as np

from benchmarks.report import ratio
from benchmarks.servers import Lastword
from lastword.bench.figures import spread
from lastword.convert.pull import pull
from lastword.system.cpus import default_threads
from lastword.v1 import inference_pb2 as pb
from lastword.v1.inference_pb2_grpc import InferenceServiceStub

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
WORDS = (Path(__file__).parents[1] / "tests/data/prose.txt").read_text().split()
TEXTS = 1024
CALL_SIZES = (32, 256, 1024)
PRECISIONS = ("fp32", "fp16", "int8")

# It times itself, so that the pipe costs it nothing.
PEER = """
import json, sys, time, torch, sentence_transformers
torch.set_num_threads(int(sys.argv[2]))
model = sentence_transformers.SentenceTransformer(sys.argv[1], device="cpu")
for line in sys.stdin:
    calls, began = json.loads(line), time.monotonic()
    vectors = [model.encode(texts) for texts in calls]
    seconds = time.monotonic() - began
    print(json.dumps([seconds, [row.tolist() for call in vectors for row in call]]), flush=True)
"""


def mixed_texts(rng: random.Random) -> list[str]:
    """From queries to paragraphs: 4 to 200 words, spread evenly on a log scale."""
    lengths = (round(4 * 50 ** rng.random()) for _ in range(TEXTS))
    return [
        " ".join(WORDS[(start := rng.randrange(len(WORDS) - length)) : start + length]) for length in lengths
    ]


def ask_lastword(server: Lastword, model: str, calls: list[list[str]]) -> tuple[float, list[list[float]]]:
    stub, began = InferenceServiceStub(server.channel), time.monotonic()
    vectors = [
        np.array(embedding.values, np.float32)
        for texts in calls
        for response in stub.Embed(pb.EmbedRequest(model=model, texts=texts, truncate=True))
        for embedding in response.batch.embeddings
    ]
    if len(vectors) != sum(map(len, calls)):
        raise click.ClickException(f"only {len(vectors)} vectors came")
    return time.monotonic() - began, np.array(vectors).tolist()


def ask_peer(peer: subprocess.Popen[str], calls: list[list[str]]) -> tuple[float, list[list[float]]]:
    print(json.dumps(calls), file=peer.stdin, flush=True)
    return json.loads(peer.stdout.readline())


@click.command(context_settings={"show_default": True})
@click.argument("peer_python", type=click.Path(exists=True, dir_okay=False))
@click.option("--rounds", default=3)
@click.option("--threads", default=default_threads())
def main(peer_python: str, rounds: int, threads: int) -> None:
    """PEER_PYTHON is a Python that has sentence-transformers."""
    speeds, cosines = defaultdict(list), defaultdict(list)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with tempfile.TemporaryDirectory() as repository:
        for precision in PRECISIONS:
            pull(MODEL, Path(repository, precision), precision=precision)
        command = [peer_python, "-c", PEER, MODEL, str(threads)]
        with Lastword(Path(repository), threads) as server, subprocess.Popen(command, **pipes) as peer:
            sides = {name: functools.partial(ask_lastword, server, name) for name in PRECISIONS}
            sides["peer"] = functools.partial(ask_peer, peer)
            for ask in sides.values():
                ask([mixed_texts(random.Random(-1))[:32]])
            for number, size in itertools.product(range(rounds), CALL_SIZES):
                texts, vectors = mixed_texts(random.Random(number)), {}
                calls = [texts[first : first + size] for first in range(0, TEXTS, size)]
                for name in reversed(sides) if number % 2 else sides:
                    seconds, vectors[name] = sides[name](calls)
                    speeds[name, size].append(TEXTS / seconds)
                for name in PRECISIONS:
                    cosines[name].append(np.vecdot(vectors[name], vectors["peer"]).min())

    headings = ["Texts a call", "sentence-transformers", *(f"{name} | Ratio" for name in PRECISIONS)]
    click.echo(f"| {' | '.join(headings)} |\n|" + "---|" * (2 + 2 * len(PRECISIONS)))
    for size in CALL_SIZES:
        theirs = speeds["peer", size]
        cells = [f"{spread(speeds[name, size])} | {ratio(speeds[name, size], theirs)}" for name in PRECISIONS]
        click.echo(f"| {size} | {spread(theirs)} | {' | '.join(cells)} |")
    for name in PRECISIONS:
        click.echo(f"\nThe least cosine between {name} and the peer: {min(cosines[name]):.7f}")


if __name__ == "__main__":
    main()
