"""What one caller costs the rest. Exits with 1 if a target is missed."""

import functools
import io
import itertools
import math
import multiprocessing
import re
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path

import click
import grpc
from grpc_health.v1 import health_pb2

from benchmarks import hostile, image_memory
from benchmarks.hostile import CHAT, DECODER, EMBEDDER, LOADS, RERANKER, SEEING, TEMPLATED
from benchmarks.models import MODELS_OPTION, Model
from benchmarks.sizes import KINDS
from benchmarks.volleys import SERVED, Target, Volley, keep_sending, send
from lastword.bench.figures import number, table
from lastword.convert.pull import pull
from lastword.modelfiles.layout import versions_in
from lastword.v1 import inference_pb2 as pb
from tests.support import encoders
from tests.support.gateway import Gateway
from tests.support.scripted_server import write_config, write_scripted_version
from tests.support.server import SCRIPTED, finish, finish_embedding

DELAY_SECONDS, HEALTH_SECONDS, MEGABYTES, GROWTH = 1, 0.25, 512, 12
_LEAST_MEGABYTES = 4  # less is the allocator's noise, and nothing to divide by
_ALONE_SECONDS, _PROBE_PAUSE, _SAMPLE_PAUSE, _PATIENCE = 1.5, 0.25, 0.01, 10  # seconds
_TURNS = 7
_HUB_IDS = {EMBEDDER: encoders.MINILM, RERANKER: encoders.RERANKER, SEEING: image_memory.HUB_ID}
_NEIGHBOUR, _OTHER = "neighbour", "other"
_WITH_1024_FILES = ("sh", "-c", 'ulimit -Sn 1024 && exec "$@"', "sh")

Row = tuple[list[str], bool]
"""Its cells, and whether it meets the targets."""


class Repositories:
    def __init__(self, models: Path, size: str) -> None:
        self._models, self._size = models, size

    @contextmanager
    def serve(
        self, names: Sequence[str], unloaded: int = 0, *, is_scripted: bool = False
    ) -> Iterator[Gateway]:
        """A new server with its defaults. If `is_scripted`, CHAT is a model that computes nothing."""
        with tempfile.TemporaryDirectory() as folder:
            root, names = Path(folder), [CHAT, EMBEDDER, *names]
            for name in names:
                self._add(root / name, is_scripted=is_scripted and name == CHAT)
            for index in range(unloaded):
                _link(root / f"unloaded-{index}", self._pulled(encoders.MINILM))
            flags = ["--device", "cpu", "--api-key", _NEIGHBOUR, "--api-key", _OTHER]
            if unloaded:
                flags += ["--load-on-demand", *(f"--load-model={name}" for name in names)]
            server = Gateway(root, *flags, command=(*_WITH_1024_FILES, *SCRIPTED))
            try:
                yield server
            finally:
                with redirect_stdout(io.StringIO()):  # it prints its log, for tests
                    server.__exit__()

    def _add(self, folder: Path, *, is_scripted: bool) -> None:
        if is_scripted:
            write_scripted_version(folder / "1", is_free=True)
        elif hub_id := _HUB_IDS.get(folder.name):
            _link(folder, self._pulled(hub_id))
        else:
            _link(folder, self._decoder)
        if folder.name == DECODER:
            write_config(folder, pooling="lasttoken")
        if folder.name == TEMPLATED:
            (folder / "1/DIGESTS.sha256").unlink()
            (folder / "1/chat_template.jinja").unlink(missing_ok=True)
            (folder / "1/chat_template.jinja").write_text(hostile.TEMPLATE)

    @functools.cached_property
    def _decoder(self) -> Path:
        return Model(self._models, self._size, "int8").version

    def _pulled(self, hub_id: str) -> Path:
        if not versions_in(folder := self._models / hub_id.rpartition("/")[2]):
            pull(hub_id, folder)
        return folder / str(max(versions_in(folder)))


def _link(folder: Path, version: Path) -> None:
    (folder / "1").mkdir(parents=True)
    for file in version.iterdir():
        (folder / "1" / file.name).symlink_to(file)


def _target(server: Gateway) -> Target:
    return Target(*(int(address.rpartition(":")[2]) for address in (server.address, server.host)), _NEIGHBOUR)


class Memory:
    """The server's peak above what it holds now."""

    def __init__(self, server: Gateway) -> None:
        self._status = Path(f"/proc/{server.process.pid}/status")
        self._idle, self._peak_of_loading = self._read("VmRSS"), self._read("VmHWM")
        self._peak = self._idle

    def sample(self) -> float:
        """The kernel's own peak misses nothing, but says nothing until it passes that of loading."""
        exact = self._read("VmHWM")
        self._peak = max(self._peak, self._read("VmRSS"), exact if exact > self._peak_of_loading else 0)
        return self._peak - self._idle

    def watch(self, is_over: Callable[[], bool]) -> float:
        while not is_over():
            self.sample()
            time.sleep(_SAMPLE_PAUSE)
        return self.sample()

    def _read(self, field: str) -> float:
        found = re.search(rf"{field}:\s*(\d+)", self._status.read_text())
        return int(found[1]) * 1024 / 1e6 if found else math.inf  # it has died


def _probes(server: Gateway, embedder: str) -> list[Callable[[], object]]:
    other, salts = server.with_headers(authorization=f"Bearer {_OTHER}"), map(str, itertools.count())

    def first_token() -> None:
        fields = {"model": CHAT, "prompt": "Once upon a time", "max_tokens": 1, "cache_salt": next(salts)}
        assert finish(other.call(timeout=_PATIENCE, **fields)).reason != "ERROR"

    def one_word() -> None:
        request = pb.EmbedRequest(model=embedder, texts=["word"])
        assert finish_embedding(other.inference.Embed(request, timeout=_PATIENCE, metadata=other.metadata))[0]

    def health() -> None:
        with server.connect() as fresh:  # as a kubelet does
            reply = fresh.health.Check(health_pb2.HealthCheckRequest(), timeout=_PATIENCE)
            assert reply.status == reply.SERVING

    return [first_token, one_word, health]


def _times(probe: Callable[[], object], is_over: Callable[[], bool]) -> list[float]:
    """One that fails counts as never answered."""
    times: list[float] = []
    while not (times and is_over()):
        began = time.monotonic()
        times.append(math.inf)
        with suppress(grpc.RpcError, AssertionError):
            probe()
            times[-1] = time.monotonic() - began
        time.sleep(_PROBE_PAUSE)
    return times


def _be_hostile(name: str, target: Target, seconds: float) -> Counter[str]:
    return keep_sending(LOADS[name].volley, target, seconds)


def _build(name: str) -> None:
    LOADS[name].volley(0)


def beside(name: str, repositories: Repositories, seconds: float) -> Row:
    load = LOADS[name]
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as neighbour,
        ThreadPoolExecutor(3) as threads,
        repositories.serve(load.models, load.unloaded_models) as server,
    ):
        neighbour.submit(_build, name).result()
        probes, until = (
            _probes(server, DECODER if DECODER in load.models else EMBEDDER),
            time.monotonic() + _ALONE_SECONDS,
        )
        alone = list(
            threads.map(
                lambda probe: statistics.median(_times(probe, lambda: time.monotonic() > until)), probes
            )
        )
        memory, outcomes = Memory(server), neighbour.submit(_be_hostile, name, _target(server), seconds)
        worst = threads.map(lambda probe: max(_times(probe, outcomes.done)), probes)
        memory.watch(outcomes.done)
        token, vector, health = worst
        megabytes = memory.sample()

    delays = token - alone[0], vector - alone[1]
    is_met = (
        all(delay <= DELAY_SECONDS for delay in delays) and health <= HEALTH_SECONDS and megabytes < MEGABYTES
    )
    got = ", ".join(f"{count:,} {outcome}" for outcome, count in outcomes.result().most_common())
    return [name, *map(number, (*delays, 1000 * health, megabytes)), got], is_met


def ten_times(name: str, repositories: Repositories) -> Row:
    kind, words, outcomes = KINDS[name], (f"w{index}" for index in itertools.count()), Counter[str]()

    def seconds_for(size: int) -> float:
        volley = Volley([kind.shot(size, next(words))])
        began = time.monotonic()
        outcomes.update(send(volley, _target(server)))
        return time.monotonic() - began

    def megabytes_for(size: int) -> float:
        sending = thread.submit(seconds_for, size)
        megabytes = memory.watch(sending.done)
        sending.result()
        return max(megabytes, _LEAST_MEGABYTES)

    sizes = kind.usual, 10 * kind.usual
    with repositories.serve(kind.models, is_scripted=True) as server, ThreadPoolExecutor(1) as thread:
        seconds_for(kind.usual // 10)  # what is built on first use is no cost of the size
        memory = Memory(server)
        megabytes = [megabytes_for(size) for size in sizes]
        turns = [[1000 * seconds_for(size) for size in sizes] for _ in range(_TURNS)]

    milliseconds = [statistics.median(times) for times in zip(*turns, strict=True)]
    ratios = statistics.median(more / less for less, more in turns), megabytes[1] / megabytes[0]
    cells = [f"{number(less)} to {number(more)}" for less, more in (milliseconds, megabytes)]
    refused = [outcome for outcome in outcomes if outcome not in SERVED]
    size = f"{kind.usual:,} {kind.unit}" + (f" ({', '.join(refused)})" if refused else "")
    is_met = max(ratios) <= GROWTH and not refused
    return [name, size, cells[0], number(ratios[0]), cells[1], number(ratios[1])], is_met


def _report(header: list[str], measured: Iterator[Row]) -> list[str]:
    """Prints the table, and each row as it comes. Gives the names of those that miss."""
    rows = []
    for cells, is_met in measured:
        rows.append([*cells, "yes" if is_met else "no"])
        click.echo(" | ".join(rows[-1]), err=True)
    if rows:
        click.echo(table([*header, "Met"], rows) + "\n")
    return [row[0] for row in rows if row[-1] == "no"]


@click.command(context_settings={"show_default": True})
@click.option("--load", "loads", type=click.Choice(list(LOADS)), multiple=True, help="A neighbour.")
@click.option(
    "--kind",
    "kinds",
    type=click.Choice(list(KINDS)),
    multiple=True,
    help="A kind of input, at ten times its size.",
)
@click.option("--seconds", type=click.FloatRange(0, min_open=True), default=8, help="For each neighbour.")
@click.option("--size", type=click.Choice(["135M", "360M", "1.7B"]), default="135M", help="Of SmolLM2.")
@MODELS_OPTION
def main(loads: Sequence[str], kinds: Sequence[str], seconds: float, size: str, models: Path) -> None:
    """--load and --kind may be repeated. With neither, all of both are run."""
    if not (loads or kinds):
        loads, kinds = list(LOADS), list(KINDS)
    repositories = Repositories(models, size)
    header = [
        "Neighbour",
        "First token, s later",
        "Embed, s later",
        "Health, ms",
        "Memory, MB more",
        "It got",
    ]
    missed = _report(header, (beside(name, repositories, seconds) for name in loads))
    header = ["Input", "Usual size", "Time, ms", "Times", "Memory, MB more", "Times"]
    missed += _report(header, (ten_times(name, repositories) for name in kinds))
    if missed:
        raise click.ClickException(f"these miss a target: {', '.join(missed)}")


if __name__ == "__main__":
    main()
