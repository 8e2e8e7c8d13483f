"""How much later a search query gets its vector while a bulk job runs. Exits with 1 if a target is missed."""

import multiprocessing
import random
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import click
import grpc

from benchmarks.embedding import WORDS, mixed_texts
from benchmarks.models import MODELS_OPTION
from benchmarks.servers import Lastword
from lastword.bench.figures import number, table
from lastword.convert.pull import pull
from lastword.core import limits
from lastword.modelfiles.layout import versions_in
from lastword.system.cpus import default_threads
from lastword.v1 import inference_pb2 as pb
from lastword.v1.inference_pb2_grpc import InferenceServiceStub

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
QUERY = pb.EmbedRequest(texts=["Where does a river meet the sea?"])
TARGET_MILLISECONDS = 100
_MEAN_PAUSE = 0.04  # seconds

JOBS: dict[str, Callable[[], list[str]]] = {
    "256 mixed texts a call": lambda: mixed_texts(0, 256),
    "16,384 mixed texts a call": lambda: mixed_texts(0, limits.TEXTS),
    "4,096 texts cut to the limit": lambda: [" ".join(WORDS[:400])] * 4096,
    "16,384 single words a call": lambda: random.Random(0).choices(WORDS, k=limits.TEXTS),
}


def _bulk(job: str, port: int, seconds: float) -> int:
    """Calls one after another, in a process of its own. Gives how many vectors it got."""
    request, count = pb.EmbedRequest(texts=JOBS[job](), truncate=True), 0
    with grpc.insecure_channel(f"127.0.0.1:{port}") as channel:
        until = time.monotonic() + seconds
        try:
            while True:
                for response in InferenceServiceStub(channel).Embed(
                    request, timeout=until - time.monotonic()
                ):
                    count += len(response.batch.embeddings)
        except grpc.RpcError as error:
            if error.code() is not grpc.StatusCode.DEADLINE_EXCEEDED:
                raise RuntimeError(f"the job failed: {error.details()}") from None
    return count


def _query_times(server: Lastword, is_over: Callable[[], bool]) -> list[float]:
    """In milliseconds. The pauses are random, so that queries meet every part of a step."""
    times, stub, rng = [], InferenceServiceStub(server.channel), random.Random(0)
    while not is_over():
        time.sleep(rng.uniform(0, 2 * _MEAN_PAUSE))
        began = time.monotonic()
        [_, _] = stub.Embed(QUERY)
        times.append(1000 * (time.monotonic() - began))
    return times


@click.command(context_settings={"show_default": True})
@click.option("--seconds", type=click.FloatRange(1), default=15, help="For each job.")
@click.option("--threads", type=click.IntRange(1), default=default_threads())
@MODELS_OPTION
def main(seconds: float, threads: int, models: Path) -> None:
    """The query and the job have the same key and priority, and the job's tokenizing is part of it."""
    if not versions_in(folder := models / MODEL.rpartition("/")[2]):
        pull(MODEL, folder)
    rows, delays = [], []
    with (
        tempfile.TemporaryDirectory() as root,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as caller,
    ):
        Path(root, "minilm").symlink_to(folder.resolve())
        caller.submit(mixed_texts, 0, 1).result()  # so that its imports are over
        with Lastword(Path(root), threads) as server:
            until = time.monotonic() + 2
            alone = statistics.median(_query_times(server, lambda: time.monotonic() > until))
            for job in JOBS:
                vectors = caller.submit(_bulk, job, server.port, seconds)
                later = [each - alone for each in _query_times(server, vectors.done)]
                if not vectors.result():
                    raise click.ClickException(f"no vector came of {job}: give it more --seconds")
                delays.append(max(later))
                figures = statistics.median(later), statistics.quantiles(later, n=20)[-1], max(later)
                rows.append([job, str(len(later)), *map(number, (*figures, vectors.result() / seconds))])
                click.echo(" | ".join(rows[-1]), err=True)
    click.echo(f"Alone, a query takes {number(alone)} ms.\n")
    click.echo(table(["Bulk job", "Queries", "Median, ms later", "p95", "Worst", "The job's texts/s"], rows))
    if max(delays) > TARGET_MILLISECONDS:
        raise click.ClickException(f"a query was over {TARGET_MILLISECONDS} ms later than alone")


if __name__ == "__main__":
    main()
