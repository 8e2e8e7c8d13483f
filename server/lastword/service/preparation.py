"""The threads that parse, render, tokenize and compile, so that the event loop never does.

How long a request will take cannot be told from its size. So it is first tried on the threads for quick
work, and if it outlasts a moment there it is stopped, and begun again on those for long work. A quick
request thus never waits for a long one, even of its own key.
"""

import asyncio
import math
import sys
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from lastword.core import limits
from lastword.service.budget import Turns
from lastword.system.stopping import Stopped, Watch

_Result = TypeVar("_Result")

# The loop lets go of the GIL at every system call, and by default would wait 5 ms to have it back.
_SWITCH_SECONDS = 0.001
_INLINE_BYTES = 4 << 10  # a request that is translated sooner than a thread is woken


class Preparation:
    def __init__(self) -> None:
        sys.setswitchinterval(_SWITCH_SECONDS)
        self._quick = _Threads("quick", limits.QUICK_SECONDS)
        self._long = _Threads("long", math.inf)

    async def read(self, key: Hashable, work: Callable[[], _Result], size: int) -> _Result:
        """For a front's translation of a request of so many bytes."""
        return (
            work() if size <= _INLINE_BYTES else await self.run(key, work, is_long=size > limits.BULK_BYTES)
        )

    async def run(
        self, key: Hashable, work: Callable[[], _Result], *, is_long: bool, deadline: float | None = None
    ) -> _Result:
        """Unless `is_long`, the work may be begun twice. Long work raises TimeoutError at the deadline."""
        if not is_long:
            with suppress(Stopped):
                return await self._quick.run(key, work)
        async with asyncio.timeout_at(deadline):
            return await self._long.run(key, work)


class _Threads:
    def __init__(self, name: str, cpu_seconds: float) -> None:
        self._pool = ThreadPoolExecutor(limits.PREPARING_THREADS, name)
        self._turns = Turns(limits.PREPARING_THREADS)
        self._cpu_seconds = cpu_seconds

    async def run(self, key: Hashable, work: Callable[[], _Result]) -> _Result:
        await self._turns.take(key)
        loop, watch = asyncio.get_running_loop(), Watch(self._cpu_seconds)
        running = self._pool.submit(watch.run, work)
        try:
            return await asyncio.wrap_future(running)
        finally:
            if running.done():
                self._turns.give_back(key)
            else:  # its caller has left, but the turn lasts until the thread is free
                watch.stop()
                running.add_done_callback(lambda _: loop.call_soon_threadsafe(self._turns.give_back, key))
            # An error's traceback leads here, and the circle would keep a large request until a collection.
            del running
