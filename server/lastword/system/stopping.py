"""Lets work on a thread be stopped from outside, at the places that it names.

Whatever takes longer for a larger request calls `may_stop` between its steps. On a thread that nobody
watches, such as a model's worker, that does nothing.
"""

import math
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

_Result = TypeVar("_Result")

_watch: ContextVar["Watch | None"] = ContextVar("watch", default=None)


class Stopped(BaseException):
    """No Exception, so that nothing on the way takes it for a fault of the request."""


class Watch:
    def __init__(self, cpu_seconds: float = math.inf) -> None:
        self._seconds = cpu_seconds
        self._began = self._began_cpu = 0.0

    def run(self, work: Callable[[], _Result]) -> _Result:
        """Raises Stopped if the work takes over `cpu_seconds`, or once `stop` has been called."""
        self._began, self._began_cpu = time.monotonic(), time.thread_time()
        outer = _watch.set(self)
        try:
            self.check(0)
            return work()
        finally:
            _watch.reset(outer)

    def stop(self) -> None:
        """From any thread."""
        self._seconds = -math.inf

    def check(self, next_seconds: float) -> None:
        left, now = self._seconds - next_seconds, time.monotonic()
        # The thread's own clock takes a system call to read, and is never ahead of the wall's.
        if now - self._began > left:
            used = time.thread_time() - self._began_cpu
            if used > left:
                raise Stopped
            self._began = now - used


def may_stop(next_seconds: float = 0) -> None:
    """`next_seconds` is a guess at a step that cannot be stopped, so that it is not begun in vain."""
    if watch := _watch.get():
        watch.check(next_seconds)
