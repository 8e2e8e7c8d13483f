"""Keeps one key's burst of calls from holding up the calls behind it.

gRPC hands us a method's calls in order, one for each round of the event loop, and serving them makes the
rounds ten times as long. So when a key suddenly has plenty being served, its next calls wait until they stop
pouring in. That may leave its models idle for a moment, so a key that is alone never waits.
"""

import asyncio
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_PLENTY = 32
_SUDDEN_SECONDS = 0.5
_RECENT_SECONDS = 600
_LOOK_SECONDS = 0.025
_MOST_LOOKS = 80
_POURING = 16  # calls between two looks, which is about as fast as they could be served
_QUIET_LOOKS = 2  # since one may be quiet only because the loop was held up


class _Burst:
    def __init__(self, on_lull: Callable[[], object]) -> None:
        self._arrivals = 0
        self._lull = asyncio.Event()
        self._watching = asyncio.create_task(self._watch(on_lull))

    async def wait(self) -> None:
        self._arrivals += 1
        await self._lull.wait()

    async def _watch(self, on_lull: Callable[[], object]) -> None:
        quiet = 0
        for _ in range(_MOST_LOOKS):
            self._arrivals = 0
            await asyncio.sleep(_LOOK_SECONDS)
            quiet = quiet + 1 if self._arrivals < _POURING else 0
            if quiet == _QUIET_LOOKS:
                break
        on_lull()
        self._lull.set()


class Bursts:
    def __init__(self) -> None:
        self._served = Counter[bytes]()
        self._last_times = defaultdict[bytes, deque[float]](lambda: deque(maxlen=_PLENTY))
        self._bursts: dict[bytes, _Burst] = {}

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
            self._bursts[key] = _Burst(on_lull=lambda: self._bursts.pop(key))
        if burst := self._bursts.get(key):
            await burst.wait()

    def _has_company(self, key: bytes) -> bool:
        since = time.monotonic() - _RECENT_SECONDS
        return any(other != key and times[-1] > since for other, times in self._last_times.items())
