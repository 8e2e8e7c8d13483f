"""Who holds each block of one group, and which blocks can be found again by their content.

A block is free, held by one or more sequences, or idle: held by nobody but still cached. Free blocks go
first, the last one returned soonest, so that the pool's memory is touched only as it is needed.
"""

from collections import OrderedDict
from collections.abc import Hashable


class BlockPool:
    def __init__(self, block_count: int) -> None:
        self.block_count = block_count
        self._holders = [0] * block_count
        self._free = list(reversed(range(block_count)))
        self._idle: OrderedDict[int, None] = OrderedDict()  # the least recently used first
        self._cached: dict[Hashable, int] = {}
        self._key_of: dict[int, Hashable] = {}
        self._worths = [0] * block_count

    def __contains__(self, key: Hashable) -> bool:
        return key in self._cached

    @property
    def available(self) -> int:
        return len(self._free) + len(self._idle)

    @property
    def in_use(self) -> int:
        return self.block_count - self.available

    def take(self) -> int:
        """A block to write in. One must be available."""
        if not self._free:
            self.unpublish(self._key_of[next(iter(self._idle))])
        block = self._free.pop()
        self._holders[block] = 1
        return block

    def share(self, key: Hashable) -> int:
        """The cached block, to read."""
        block = self._cached[key]
        self._holders[block] += 1
        self._idle.pop(block, None)
        return block

    def release(self, block: int, *, keep_cached: bool = True) -> None:
        self._holders[block] -= 1
        if self._holders[block]:
            return
        if block not in self._key_of:
            self._free.append(block)
            return
        self._idle[block] = None
        if not keep_cached:
            self.unpublish(self._key_of[block])

    def publish(self, key: Hashable, block: int, worth: int = 0) -> bool:
        """Lets others find a block that will not change again. False if another has that content already."""
        if key in self._cached:
            return False
        self._cached[key], self._key_of[block], self._worths[block] = block, key, worth
        return True

    def supersede(self, key: Hashable, worth: int) -> None:
        """An idle block that is worth no more will be evicted first, and one that is worth more, last."""
        if (block := self._cached.get(key, -1)) in self._idle:
            self._idle.move_to_end(block, last=self._worths[block] > worth)

    def unpublish(self, key: Hashable) -> None:
        if (block := self._cached.pop(key, None)) is None:
            return
        del self._key_of[block]
        if block in self._idle:
            del self._idle[block]
            self._free.append(block)
