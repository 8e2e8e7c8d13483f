"""Keeps one key's burst of calls from holding up the calls behind it.

gRPC hands us a method's calls in order, one for each round of the event loop, and serving them makes the
rounds ten times as long. So when a key suddenly has plenty being served, its next calls wait until they stop
pouring in. That may leave its models idle for a moment, so a key that is alone never waits.
"""

import asyncio
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager

_PLENTY = 32
_SUDDEN_SECONDS = 0.5
_RECENT_SECONDS = 600
_LOOK_SECONDS = 0.025
_MOST_LOOKS = 80
_POURING = 16  # calls between two looks, which is about as fast as they could be served
_QUIET_LOOKS = 2  # since one may be quiet only because the loop was held up


class Bursts:
    def __init__(self) -> None:
        self._served = Counter[bytes]()
        self._arrivals = Counter[bytes]()
        self._last_times = defaultdict[bytes, deque[float]](lambda: deque(maxlen=_PLENTY))
        self._bursts: dict[bytes, asyncio.Task[None]] = {}

    @contextmanager
    def serving(self, key: bytes) -> Iterator[None]:
        self._served[key] += 1
        try:
            yield
        finally:
            self._served[key] -= 1

    async def wait_out(self, key: bytes) -> None:
        (times := self._last_times[key]).append(time.monotonic())
        is_sudden = self._served[key] >= _PLENTY and times[-1] - times[0] < _SUDDEN_SECONDS
        if is_sudden and key not in self._bursts and self._has_company(key):
            self._bursts[key] = asyncio.create_task(self._until_lull(key))
        if key in self._bursts:
            self._arrivals[key] += 1
            await asyncio.shield(self._bursts[key])

    def _has_company(self, key: bytes) -> bool:
        since = time.monotonic() - _RECENT_SECONDS
        return any(other != key and times[-1] > since for other, times in self._last_times.items())

    async def _until_lull(self, key: bytes) -> None:
        quiet = 0
        for _ in range(_MOST_LOOKS):
            await asyncio.sleep(_LOOK_SECONDS)
            quiet = quiet + 1 if self._arrivals.pop(key, 0) < _POURING else 0
            if quiet == _QUIET_LOOKS:
                break
        del self._bursts[key]
