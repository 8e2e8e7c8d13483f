"""Who holds each block of one group, and which blocks can be found again by their content.

A block is free, held by one or more sequences, or idle: held by nobody but still cached. Free blocks go
first, the last one returned soonest, so that the pool's memory is touched only as it is needed.

After them goes the least recently used idle block of some owner: the one whose number of blocks, times that
block's age, is largest. So a flood mostly evicts its own, and yet an owner that has left keeps nothing.
"""

import math
from collections import Counter, OrderedDict
from collections.abc import Hashable


class BlockPool:
    def __init__(self, block_count: int) -> None:
        self.block_count = block_count
        self.available = block_count
        self._holders = [0] * block_count
        self._free = list(reversed(range(block_count)))
        self._idle: dict[Hashable, OrderedDict[int, float]] = {}
        """Since when each owner's blocks have been idle, the first to go first."""
        self._cached: dict[Hashable, int] = {}
        self._key_of: dict[int, Hashable] = {}
        self._worths = [0] * block_count
        self._owners: list[Hashable] = [None] * block_count
        self._owned: Counter[Hashable] = Counter()
        self._now = 0  # in blocks taken

    def __contains__(self, key: Hashable) -> bool:
        return key in self._cached

    @property
    def in_use(self) -> int:
        return self.block_count - self.available

    def take(self, owner: Hashable = None) -> int:
        """A block to write in. One must be available."""
        self._now += 1
        if not self._free:
            self.unpublish(self._key_of[self._next_to_evict()])
        block = self._free.pop()
        self._holders[block], self._owners[block] = 1, owner
        self._owned[owner] += 1
        self.available -= 1
        return block

    def share(self, key: Hashable) -> int:
        """The cached block, to read."""
        block = self._cached[key]
        if not self._holders[block]:
            self._leave_idle(block)
            self.available -= 1
        self._holders[block] += 1
        return block

    def release(self, block: int, *, keep_cached: bool = True) -> None:
        self._holders[block] -= 1
        if self._holders[block]:
            return
        self.available += 1
        if block not in self._key_of:
            self._set_free(block)
            return
        self._idle.setdefault(self._owners[block], OrderedDict())[block] = self._now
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
        if (block := self._cached.get(key)) is None or self._holders[block]:
            return
        idle, is_kept = self._idle[self._owners[block]], self._worths[block] > worth
        idle[block] = self._now if is_kept else -math.inf
        idle.move_to_end(block, last=is_kept)

    def unpublish(self, key: Hashable) -> None:
        if (block := self._cached.pop(key, None)) is None:
            return
        del self._key_of[block]
        if not self._holders[block]:
            self._leave_idle(block)
            self._set_free(block)

    def _next_to_evict(self) -> int:
        def burden(owner: Hashable) -> float:
            return self._owned[owner] * (self._now - next(iter(self._idle[owner].values())))

        return next(iter(self._idle[max(self._idle, key=burden)]))

    def _leave_idle(self, block: int) -> None:
        owner = self._owners[block]
        del self._idle[owner][block]
        if not self._idle[owner]:
            del self._idle[owner]

    def _set_free(self, block: int) -> None:
        owner = self._owners[block]
        self._owned[owner] -= 1
        if not self._owned[owner]:
            del self._owned[owner]
        self._free.append(block)
