"""How keys share whatever there is only so much of: bytes, calls, connections and threads.

There is one rule, the dynamic threshold by which switches share their buffers: a key may hold no more
than is free. So one key alone gets half, the next half of the rest, and something is left for a newcomer.
"""

import asyncio
from collections import Counter, deque
from collections.abc import AsyncIterator, Hashable, Iterator
from contextlib import asynccontextmanager, contextmanager

from lastword.core.errors import Reason, Refusal


class Budget:
    def __init__(self, total: int, what: str) -> None:
        """`what` is counted, in a refusal's words."""
        self.total = total
        self.used = 0
        self.held = Counter[Hashable]()
        self._what = what

    def has_room(self, key: Hashable, amount: int = 1) -> bool:
        return self.held.get(key, 0) + amount <= self.total - self.used

    def check_room(self, key: Hashable, amount: int = 1) -> None:
        if not self.has_room(key, amount):
            raise self.refusal()

    def refusal(self) -> Refusal:
        return Refusal(Reason.QUEUE_FULL, f"there are too many {self._what}: retry shortly")

    def add(self, key: Hashable, amount: int) -> None:
        """With or without room. A negative amount is given back."""
        self.used += amount
        if held := self.held.pop(key, 0) + amount:
            self.held[key] = held

    @contextmanager
    def one_more(self, key: Hashable) -> Iterator[None]:
        self.check_room(key)
        self.add(key, 1)
        try:
            yield
        finally:
            self.add(key, -1)


class Turns:
    """A budget whose places are waited for. A free one goes to the key that has fewest, and then by turns."""

    def __init__(self, places: int) -> None:
        self._places = Budget(places, "turns")
        self._waiting: dict[Hashable, deque[asyncio.Future[None]]] = {}

    @property
    def is_wanted(self) -> bool:
        return bool(self._waiting)

    @asynccontextmanager
    async def turn(self, key: Hashable) -> AsyncIterator[None]:
        await self.take(key)
        try:
            yield
        finally:
            self.give_back(key)

    async def take(self, key: Hashable) -> None:
        if not self._waiting and self._places.has_room(key):
            self._places.add(key, 1)
            return
        granted = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(key, deque()).append(granted)
        self._grant()
        try:
            await granted
        except asyncio.CancelledError:
            if not granted.cancelled():
                self.give_back(key)
            elif granted in self._waiting.get(key, ()):
                self._waiting[key].remove(granted)
                if not self._waiting[key]:
                    del self._waiting[key]
            raise

    def give_back(self, key: Hashable) -> None:
        self._places.add(key, -1)
        self._grant()

    def _grant(self) -> None:
        while self._waiting:
            key = min(self._waiting, key=self._places.held.__getitem__)
            if not self._places.has_room(key):
                return
            queue = self._waiting.pop(key)
            if not (granted := queue.popleft()).cancelled():
                self._places.add(key, 1)
                granted.set_result(None)
            if queue:
                self._waiting[key] = queue  # now the last
