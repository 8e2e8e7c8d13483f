"""Counts work in progress, for whoever must wait until there is none."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager


class Tally:
    def __init__(self) -> None:
        self.count = 0
        self._zero = asyncio.Event()

    @contextmanager
    def one_more(self) -> Iterator[None]:
        self.count += 1
        try:
            yield
        finally:
            self.count -= 1
            if not self.count:
                self._zero.set()

    async def until_zero(self) -> None:
        while self.count:
            self._zero.clear()
            await self._zero.wait()
