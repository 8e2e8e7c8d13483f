"""A lone caller's throughput, beside that of 949af48, which shared nothing among keys and had no budgets."""

import random
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import click

from benchmarks.models import MODELS_OPTION, Model
from benchmarks.peers import HUB_IDS
from benchmarks.servers import Lastword
from lastword.bench.figures import spread, table
from lastword.bench.loads import LOADS
from lastword.bench.texts import PASSAGE
from lastword.bench.timing import follow_all, tokens_per_second
from lastword.system.cpus import default_threads
from lastword.v1 import inference_pb2 as pb
from lastword.v1.inference_pb2_grpc import InferenceServiceStub
from tests.interop.releases import FORMATS, check_out
from tests.support.encoders import MINILM

_LEAST_RATIO = 0.97

Measure = Callable[[Lastword], float]


def _generating(load: str, model: Model) -> Measure:
    asks = LOADS[load].write(model, random.Random())
    return lambda server: tokens_per_second(follow_all(server, asks))


def _embedding(calls: int, texts: int, model: Model) -> Measure:
    """From eight threads."""
    words = PASSAGE.split()
    batches = [[" ".join(random.choices(words, k=20)) for _ in range(texts)] for _ in range(calls)]

    def measure(server: Lastword) -> float:
        stub, began = InferenceServiceStub(server.channel), time.monotonic()
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(lambda batch: list(stub.Embed(pb.EmbedRequest(texts=batch))), batches))
        return calls * texts / (time.monotonic() - began)

    return measure


_LOADS = {
    "1-stream": partial(_generating, "1-stream"),
    "8-streams": partial(_generating, "8-streams"),
    "batches": partial(_embedding, 16, 32),
    "single-texts": partial(_embedding, 400, 1),
}


@click.command(context_settings={"show_default": True})
@click.option("--load", "loads", type=click.Choice(list(_LOADS)), multiple=True, default=list(_LOADS))
@click.option("--size", type=click.Choice(["135M", "360M", "1.7B"]), default="135M", help="Of SmolLM2.")
@click.option("--rounds", type=click.IntRange(1), default=15)
@MODELS_OPTION
def main(loads: Sequence[str], size: str, rounds: int, models: Path) -> None:
    """Both sides serve the files that 949af48 builds. Exits with 1 if a median ratio is under 0.97."""
    model, root, rows, missed = Model(models, size, "int8"), models / f"949af48-{size}", [], []
    with tempfile.TemporaryDirectory() as tree:
        release = check_out(FORMATS[1], Path(tree))
        for name, hub_id in (("chat", HUB_IDS[size]), ("embedder", MINILM)):
            if not (root / name).exists():
                pull = *release.lastword, "pull", hub_id, "--name", name, "--model-repository", root
                subprocess.run(pull, check=True)
        threads = default_threads()
        with Lastword(root, threads, python=release.python) as old, Lastword(root, threads) as new:
            for load in loads:
                rates: dict[Lastword, list[float]] = {old: [], new: []}
                for index in range(rounds + 1):
                    measure = _LOADS[load](model)
                    for server in (old, new) if index % 2 else (new, old):
                        rates[server].append(measure(server))
                before, after = (each[1:] for each in rates.values())  # the first round warms them up
                ratios = [b / a for a, b in zip(before, after, strict=True)]
                rows.append([load, spread(before), spread(after), spread(ratios)])
                missed += [load] * (statistics.median(ratios) < _LEAST_RATIO)
    click.echo(table(["Tokens or texts a second", "949af48", "This checkout", "Ratio"], rows))
    if missed:
        raise click.ClickException(f"these are over 3% slower: {', '.join(missed)}")


if __name__ == "__main__":
    main()
