"""Lets models take turns on the cores. Two graphs that run at once spin against each other and both crawl."""

import threading
import time
from collections import deque

_FAIR_SECONDS = 0.05  # turns are measured in time, so that a model with short steps gets as much as any
_EXPIRY_SECONDS = 2.0  # after this the next one goes ahead anyway, so that a hung model stops no other


class Turns:
    """For workers' threads. Turns go in the order of asking."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._waiting: deque[int] = deque()
        self._holder: int | None = None
        self._since = 0.0

    def take(self) -> None:
        """Call before each step. The holder goes straight on, unless it has had its share and others wait."""
        me = threading.get_ident()
        with self._changed:
            if self._holder == me:
                if not self._waiting:
                    self._since = time.monotonic()
                if self._held_for() < _FAIR_SECONDS:
                    return
                self.give_up()
            self._waiting.append(me)
            while self._waiting[0] != me or (self._holder and self._held_for() < _EXPIRY_SECONDS):
                self._changed.wait(_FAIR_SECONDS)
            self._holder, self._since = self._waiting.popleft(), time.monotonic()

    def give_up(self) -> None:
        with self._changed:
            if self._holder == threading.get_ident():
                self._holder = None
                self._changed.notify_all()

    def _held_for(self) -> float:
        return time.monotonic() - self._since
