"""Spreads one run of a graph over several steps. The graph is not cut, so no bit changes.

The run has a thread of its own, and meanwhile the same session serves others. Our operators can pause it
(kernels/ort/operator.c), and then that thread works only while the caller waits for it. Stock operators
cannot, so their run goes on between its steps, and shares the cores with whatever else is computed.
"""

import ctypes
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TypeVar

import onnxruntime as ort

from lastword.core.errors import first_line
from lastword.kernels import Kernels

Result = TypeVar("Result")

_Pause = ctypes.CFUNCTYPE(ctypes.c_bool)
_LOOK_SECONDS = 0.05


def run_with_pauses(run: Callable[[], Result], kernels: Kernels, seconds: float) -> Iterator[Result | None]:
    """Gives None after each `seconds` of work, and then the result. To drop it is to stop the run."""
    reports: SimpleQueue[Result | Exception | None] = SimpleQueue()
    may_go_on: SimpleQueue[bool] = SimpleQueue()

    def pause() -> bool:
        reports.put(None)
        return may_go_on.get()

    def work() -> Result:
        ctypes.CDLL(str(kernels.library)).lastword_pause_every(ctypes.c_double(seconds), callback)
        return run()

    callback = _Pause(pause)  # which must outlive the run
    thread = _start(work, reports.put)
    try:
        while (report := reports.get()) is None:
            yield None
            may_go_on.put(True)
    finally:
        may_go_on.put(False)
        _join(thread)
    yield _result(report)


def run_without_pauses(run: Callable[[ort.RunOptions], Result]) -> Iterator[Result | None]:
    """The same, but each None is only a wait. The run stops at the end of the operator that it is in."""
    reports: SimpleQueue[Result | Exception] = SimpleQueue()
    options = ort.RunOptions()
    thread = _start(lambda: run(options), reports.put)
    try:
        while (report := _next_of(reports)) is None:
            yield None
    finally:
        options.terminate = True
        _join(thread)
    yield _result(report)


def _start(run: Callable[[], Result], report: Callable[[Result | Exception], None]) -> threading.Thread:
    def work() -> None:
        try:
            report(run())
        except Exception as error:  # only its words, since its traceback would keep the model in a cycle
            report(RuntimeError(first_line(error)))

    thread = threading.Thread(target=work, name="long text", daemon=True)
    thread.start()
    return thread


def _next_of(reports: SimpleQueue[Result]) -> Result | None:
    with suppress(Empty):
        return reports.get(timeout=_LOOK_SECONDS)
    return None


def _join(thread: threading.Thread) -> None:
    if not sys.is_finalizing():  # by then it could never wake
        thread.join()


def _result(report: Result | Exception) -> Result:
    if isinstance(report, Exception):
        raise report
    return report
