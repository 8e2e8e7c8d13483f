"""Takes messages from gRPC, which copies each one twice, on the event loop, as its `read` returns.

Many large ones may be ready in one round of the loop. So the coroutine is stepped by hand, and after a
large message its sender rests, while the loop serves others.
"""

import asyncio
import time
from collections.abc import Coroutine, Hashable
from typing import cast
from weakref import WeakValueDictionary

import grpc

from lastword.core.errors import forget_frames
from lastword.rpc.status import Context
from lastword.system import malloc

_BRIEF_SECONDS = 0.001
_REST = 2  # times as long as the copying took, since parsing is still to come
_HUGE_BYTES = 8 << 20  # whose pieces would stay, in the arenas of gRPC's many threads

_Steps = Coroutine[asyncio.Future[None], None, object]


class Reader:
    def __init__(self) -> None:
        self._senders = WeakValueDictionary[Hashable, asyncio.Lock]()
        self._abandoned: set[asyncio.Task[None]] = set()

    async def next_message(self, context: Context, sender: Hashable) -> bytes | None:
        """None at the end. If this is cancelled the read goes on, or gRPC would never free what comes."""
        steps = cast(_Steps, context.read())
        arrival = steps.send(None)
        try:
            return await self._finish(steps, arrival, sender)
        except asyncio.CancelledError:
            self._abandoned.add(task := asyncio.create_task(self._discard(steps, arrival, sender)))
            task.add_done_callback(self._abandoned.remove)
            raise

    async def _discard(self, steps: _Steps, arrival: asyncio.Future[None], sender: Hashable) -> None:
        try:
            await self._finish(steps, arrival, sender)
        except grpc.aio.BaseError as error:  # its call has ended, and gRPC keeps this
            forget_frames(error)

    async def _finish(self, steps: _Steps, arrival: asyncio.Future[None], sender: Hashable) -> bytes | None:
        await _until_done(arrival)
        await (lock := self._senders.setdefault(sender, asyncio.Lock())).acquire()
        loop, began = arrival.get_loop(), time.monotonic()
        try:
            message = _last_step(steps)
            if message and len(message) > _HUGE_BYTES:
                loop.run_in_executor(None, malloc.trim)
            return message
        finally:
            if (seconds := time.monotonic() - began) > _BRIEF_SECONDS:
                loop.call_later(_REST * seconds, lock.release)
            else:
                lock.release()


async def _until_done(future: asyncio.Future[None]) -> None:
    """As `asyncio.wait`, at a fraction of its cost. Cancelling this leaves the future as it is."""
    done = asyncio.Event()
    future.add_done_callback(lambda _: done.set())
    await done.wait()


def _last_step(steps: _Steps) -> bytes | None:
    try:
        steps.send(None)
    except StopIteration as end:
        return end.value if isinstance(end.value, bytes) else None
    raise AssertionError("gRPC's read waits only once")
