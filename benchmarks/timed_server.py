"""The `lastword` command, except that it logs each run of a graph to the file in its first argument."""

import ctypes
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from lastword import cli
from lastword.engine.generate.decoder import Chunk, Row
from lastword.runtime.paged_decoder import PagedDecoder
from lastword.runtime.session import ort

MANY_THREADS = 32


class Run(NamedTuple):
    """A line of the log. Times are in seconds."""

    began: float
    ended: float
    sequences: float
    parallel: float
    """The time for which the operators had tasks out on the threads."""
    predicted: float
    """What those tasks would take on MANY_THREADS."""


def time_tasks(folder: Path) -> ctypes.CDLL:
    """Has every session call the operators through timed_tasks.c."""
    source, path = Path(__file__).with_name("timed_tasks.c"), folder / "timed_tasks.so"
    subprocess.run([os.environ.get("CC", "cc"), "-O2", "-shared", "-fPIC", source, "-o", path], check=True)
    timer, register = ctypes.CDLL(str(path)), ort.SessionOptions.register_custom_ops_library

    def register_timed(options: ort.SessionOptions, library: str) -> None:
        threads = map(ctypes.c_size_t, (options.intra_op_num_threads, MANY_THREADS))
        timer.stand_before(ctypes.CDLL(library).RegisterCustomOps, *threads)
        register(options, str(path))

    ort.SessionOptions.register_custom_ops_library = register_timed
    return timer


def main() -> None:
    log_path, run = Path(sys.argv.pop(1)), PagedDecoder.run
    timer = time_tasks(log_path.parent)
    parallel = ctypes.c_double.in_dll(timer, "parallel_seconds")
    predicted = ctypes.c_double.in_dll(timer, "predicted_seconds")
    with log_path.open("ab", buffering=0) as log:

        def timed_run(decoder: PagedDecoder, batch: Sequence[Chunk]) -> list[Row]:
            parallel.value = predicted.value = 0
            began = time.monotonic()
            rows = run(decoder, batch)
            log.write(
                b"%f %f %d %f %f\n" % (began, time.monotonic(), len(batch), parallel.value, predicted.value)
            )
            return rows

        PagedDecoder.run = timed_run
        cli.main()


if __name__ == "__main__":
    main()
