"""The bytes that callers make us keep: of their requests, and of results that they have not read.

Every front reads a request and writes its reply in one task, so what a task holds is free when it ends.
"""

import asyncio
import functools
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from google.protobuf.message import Message

from lastword.core import limits
from lastword.core.endings import Ending, StopReason
from lastword.hosting.stream import Stream
from lastword.service.budget import Budget
from lastword.service.tasks import this_task

_FAR_BEHIND_BYTES = 1 << 20
_TOO_SLOW = Ending(StopReason.ERROR, error="the stream was read too slowly, so the rest of it was dropped")


class _TaskBytes:
    """A task's first bytes always have room, and so has the largest task while it is alone."""

    def __init__(self, budget: Budget, free: int) -> None:
        self.budget = budget
        self._free = free
        self._sizes: dict[asyncio.Task[Any], int] = {}

    def hold(self, key: bytes, size: int, task: asyncio.Task[Any] | None = None) -> int:
        """Adds to what a task holds, by default this one, and gives the sum. Raises a Refusal."""
        if (task := task or this_task()) not in self._sizes:
            self._sizes[task] = 0
            task.add_done_callback(lambda ended: self.budget.add(key, -self._charge(self._sizes.pop(ended))))
        held = self._charge(self._sizes[task])
        if more := self._charge(self._sizes[task] + size) - held:
            if not self.budget.has_room(key, more):
                # At once, or tasks that grow side by side would all be refused before the first had ended.
                self.budget.add(key, -held)
                self._sizes[task] = 0
                raise self.budget.refusal()
            self.budget.add(key, more)
        self._sizes[task] += size
        return self._sizes[task]

    def _charge(self, size: int) -> int:
        return min(max(0, size - self._free), self.budget.total * 3 // 8)


class RequestBytes(_TaskBytes):
    def __init__(self) -> None:
        super().__init__(
            Budget(limits.REQUEST_BYTES, "bytes of requests in this server"), limits.SMALL_REQUEST_BYTES
        )

    def hold_unless_held(self, key: bytes, proto: Message) -> None:
        """Most fronts have counted its bytes as they came, which spares encoding it to measure it."""
        if this_task() not in self._sizes:
            self.hold(key, proto.ByteSize())

    @property
    def size(self) -> int:
        """Of this task's request."""
        return self._sizes[this_task()]


class UnreadBytes:
    """A key that nears its share gets no new calls. One that passes it loses the stream furthest behind."""

    def __init__(self) -> None:
        self.budget = Budget(limits.UNREAD_BYTES, "bytes of results that callers have not read")
        self._gathered = _TaskBytes(self.budget, limits.BULK_BYTES)
        self._streams: defaultdict[bytes, dict[Stream[Any], int]] = defaultdict(dict)

    def check_room(self, key: bytes) -> None:
        if self.budget.held[key]:
            self.budget.check_room(key, self.budget.total // 8)

    def gatherer(self, key: bytes) -> Callable[[int], int]:
        """For the messages that this task keeps, to make one reply of. It gives their sum, or refuses."""
        return functools.partial(self._gathered.hold, key, task=this_task())

    def hold_reply(self, key: bytes, size: int) -> None:
        """For a whole reply, which this task is about to write."""
        size = min(size, self.budget.total // 2)
        self.budget.add(key, size)
        this_task().add_done_callback(lambda _: self.budget.add(key, -size))

    def update(self, stream: Stream[Any]) -> None:
        key, size = stream.call.key_digest, stream.unread_bytes
        streams = self._streams[key]
        if size == streams.get(stream, 0):
            return
        growth = size - streams.pop(stream, 0)
        self.budget.add(key, growth)
        if size:
            streams[stream] = size
        if growth > 0 and not self.budget.has_room(key, 0):
            slowest = max(streams, key=lambda each: each.backlog_bytes)
            if slowest.backlog_bytes > _FAR_BEHIND_BYTES:
                slowest.drop(_TOO_SLOW)
