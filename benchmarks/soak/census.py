"""What a server holds, and whether that is flat. Run as a module, it is a server that can be asked."""

import ctypes
import gc
import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from lastword import cli
from lastword.core.lru import Lru
from tests.support.server import wait_for

COMMAND = (sys.executable, "-m", "benchmarks.soak.census")
PATH_VARIABLE = "SOAK_CENSUS"
VARIABLES = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.arena_max=1"}
"""Each thread keeps freed memory, in its cache and at the top of its arena. Those fill over many rounds."""
_CACHE_BYTES = 64 << 10
_SIGNAL = signal.SIGUSR1


class Census(NamedTuple):
    python_blocks: int
    malloc_kilobytes: int
    resident_kilobytes: int
    files: int
    threads: int


ALLOWED_RISE = Census(
    python_blocks=3000, malloc_kilobytes=4000, resident_kilobytes=32_000, files=0, threads=8
)
"""However many calls are made. Pools start their threads as they are needed."""


def rises(rounds: Sequence[Census]) -> Census:
    """From the least of the second quarter to the least of the last. A leak lifts that floor."""
    quarter = len(rounds) // 4
    early, late = rounds[quarter : 2 * quarter], rounds[-quarter:]
    return Census(*(min(b) - min(a) for a, b in zip(zip(*early), zip(*late), strict=True)))  # noqa: B905


def leaks(rounds: Sequence[Census]) -> Iterator[str]:
    for name, rise, allowed in zip(Census._fields, rises(rounds), ALLOWED_RISE, strict=True):
        if rise > allowed:
            yield f"{name} rose by {rise:,}, and may by {allowed:,}"


class _Mallinfo(ctypes.Structure):
    _names = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"
    _fields_ = tuple((name, ctypes.c_size_t) for name in _names.split())


def _take() -> Census:
    gc.collect()
    sys._clear_type_cache()
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = _Mallinfo
    heap = mallinfo()
    resident_pages = int(Path("/proc/self/statm").read_text().split()[1])
    return Census(
        sys.getallocatedblocks(),
        (heap.uordblks + heap.hblkhd) // 1000,
        resident_pages * os.sysconf("SC_PAGE_SIZE") // 1000,
        *(len(list(Path("/proc/self", folder).iterdir())) for folder in ("fd", "task")),
    )


def ask(server: subprocess.Popen[bytes], path: Path) -> Census:
    """`path` is the one in its PATH_VARIABLE."""
    path.unlink(missing_ok=True)
    server.send_signal(_SIGNAL)
    wait_for(path.exists)
    return Census(*json.loads(path.read_text()))


def main() -> None:
    def answer(*_: object) -> None:
        path = Path(os.environ[PATH_VARIABLE])
        path.with_suffix(".new").write_text(json.dumps(_take()))
        path.with_suffix(".new").replace(path)

    # Caches this small are full after a neighbour's first round, so that their filling is no rise.
    Lru.__init__ = lambda cache, _, size_of, make=Lru.__init__: make(cache, _CACHE_BYTES, size_of)
    signal.signal(_SIGNAL, answer)
    cli.main()


if __name__ == "__main__":
    main()
