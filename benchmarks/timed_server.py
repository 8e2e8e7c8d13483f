"""The `lastword` command, except that it logs each run of a graph to the file that its first argument names.

A line is the time before the run, the time after it, and the number of sequences in it.
"""

import sys
import time
from collections.abc import Sequence
from pathlib import Path

from lastword import cli
from lastword.engine.generate.decoder import Chunk
from lastword.engine.generate.logprobs import HostRow
from lastword.runtime.paged_decoder import PagedDecoder


def main() -> None:
    run = PagedDecoder.run
    with Path(sys.argv.pop(1)).open("ab", buffering=0) as log:

        def timed_run(decoder: PagedDecoder, batch: Sequence[Chunk]) -> list[HostRow]:
            began = time.monotonic()
            rows = run(decoder, batch)
            log.write(b"%f %f %d\n" % (began, time.monotonic(), len(batch)))
            return rows

        PagedDecoder.run = timed_run
        cli.main()


if __name__ == "__main__":
    main()
