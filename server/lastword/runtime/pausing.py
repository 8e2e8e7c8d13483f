"""Spreads one run of a graph over several steps, by pausing it inside our operators.

The run has a thread of its own, but only so that it can keep its place: that thread works while the caller
waits for it, and at no other time. The graph is not cut, so any model gives the bits of a run in one go, and
the same session serves others during a pause. kernels/ort/operator.c has the other half.
"""

import ctypes
import sys
import threading
from collections.abc import Callable, Iterator
from queue import SimpleQueue
from typing import TypeVar

from lastword.core.errors import first_line
from lastword.kernels import Kernels

Result = TypeVar("Result")

_Pause = ctypes.CFUNCTYPE(ctypes.c_bool)


def run_with_pauses(run: Callable[[], Result], kernels: Kernels, seconds: float) -> Iterator[Result | None]:
    """Gives None after each `seconds` of work, and then the result. To drop it is to stop the run."""
    reports: SimpleQueue[Result | Exception | None] = SimpleQueue()
    may_go_on: SimpleQueue[bool] = SimpleQueue()

    def pause() -> bool:
        reports.put(None)
        return may_go_on.get()

    def work() -> None:
        callback = _Pause(pause)  # which must outlive the run
        try:
            ctypes.CDLL(str(kernels.library)).lastword_pause_every(ctypes.c_double(seconds), callback)
            reports.put(run())
        except Exception as error:  # only its words, since its traceback would keep the model in a cycle
            reports.put(RuntimeError(first_line(error)))

    thread = threading.Thread(target=work, name="long text", daemon=True)
    thread.start()
    try:
        while (report := reports.get()) is None:
            yield None
            may_go_on.put(True)
    finally:
        may_go_on.put(False)
        if not sys.is_finalizing():  # by then it could never wake
            thread.join()
    if isinstance(report, Exception):
        raise report
    yield report
