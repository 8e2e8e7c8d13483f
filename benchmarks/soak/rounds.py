"""In a round, callers call while a neighbour bursts and models are replaced. Then all is checked."""

import asyncio
import io
import logging
import multiprocessing
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

from benchmarks.hostile import LOADS
from benchmarks.soak import census
from benchmarks.soak.books import NEIGHBOUR, Books
from benchmarks.soak.callers import KEYS, make_calls
from benchmarks.soak.cases import make_cases
from benchmarks.soak.census import Census
from benchmarks.soak.repository import REPLACED, add_version, fill_caches, write_repository
from benchmarks.volleys import Target, keep_sending
from tests.support.gateway import Gateway

_ADMIN = "9f2c41e07ab35d68"
_NEIGHBOURS_KEY = "5d6809f2c41e7ab3"
_BURST_SECONDS = 4
_LOOKS = 300  # not seconds, so that a loaded machine is not taken for a fault
_NEVER = {"CANCELLED", "UNKNOWN", "INTERNAL", "UNAVAILABLE", "500", "503"}  # even for a neighbour


class Soak:
    def __init__(self, server: Gateway, neighbour: Executor, loop: asyncio.Runner, census_path: Path) -> None:
        self.books = Books(server)
        self.censuses: list[Census] = []
        self.neighbours_got = Counter[str]()
        self._server, self._neighbour, self._census_path = server, neighbour, census_path
        self._loop = loop
        self._replaced_count = 0
        self._admin = server.with_headers(authorization=f"Bearer {_ADMIN}")
        self._cases = make_cases(self._admin)
        fill_caches(self._admin)

    def run_round(self, numbers: range, load: str | None) -> list[str]:
        """Gives what went wrong."""
        self._loop.run(self._traffic(numbers, load))
        self.books.problems += self._settled()
        self.censuses.append(self.take_census())
        return self.books.close_round()

    def take_census(self) -> Census:
        return census.ask(self._server.process, self._census_path)

    async def _traffic(self, numbers: range, load: str | None) -> None:
        halfway = asyncio.Event()

        def counting() -> Iterator[int]:
            for number in numbers:
                if number == numbers[len(numbers) // 2]:
                    halfway.set()
                yield number

        async def replace_models() -> None:
            await halfway.wait()
            for name in REPLACED:
                add_version(self._server.root / name)
                await asyncio.to_thread(self._admin.ask, "LoadModel", model=name)
                self._replaced_count += 1

        ports = (int(address.rpartition(":")[2]) for address in (self._server.address, self._server.host))
        burst = load and self._neighbour.submit(_burst, load, Target(*ports, _NEIGHBOURS_KEY))
        await asyncio.gather(make_calls(self._server, self._cases, counting(), self.books), replace_models())
        if burst:
            self.neighbours_got += (got := await asyncio.wrap_future(burst))
            if _NEVER & set(got):
                self.books.problems.append(f"the neighbour {load} got {dict(got)}")

    def _settled(self) -> list[str]:
        """Callers who have just left may still be winding up, so what is amiss gets time to clear."""
        for _ in range(_LOOKS):
            if not (amiss := self.books.differences() + self._left_over()):
                break
            time.sleep(0.1)
        return amiss

    def _left_over(self) -> list[str]:
        load = self._admin.ask("GetLoad")
        found = [f"an idle server has the load {load}"] if load.ByteSize() else []
        if kept := self._replaced_count - self.books.unloaded_count:
            found.append(f"{kept} replaced versions are still loaded")
        return found


def _burst(load: str, target: Target) -> Counter[str]:
    logging.getLogger("asyncio").disabled = True  # gRPC's client complains of the last burst's closed loop
    return keep_sending(LOADS[load].volley, target, _BURST_SECONDS)


@contextmanager
def soaking(folder: Path, command: Sequence[str] = census.COMMAND) -> Iterator[Soak]:
    write_repository(folder / "models", folder / "sources")
    (folder / "keys").write_text(f"{NEIGHBOUR} {_NEIGHBOURS_KEY}\n" + "\n".join(KEYS))
    (folder / "admin").write_text(_ADMIN)
    flags = ["--device=cpu", "--threads=1", "--model-control-mode=explicit", "--load-model=*"]
    flags += ["--api-key-file", folder / "keys", "--admin-key-file", folder / "admin"]
    variables = census.VARIABLES | {census.PATH_VARIABLE: str(folder / "census")}
    server = Gateway(folder / "models", *flags, command=command, env=variables)
    try:
        with (
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as neighbour,
            asyncio.Runner() as loop,
        ):
            yield Soak(server, neighbour, loop, folder / "census")
    finally:
        with redirect_stdout(io.StringIO()):  # it prints its log, for tests
            server.__exit__()
