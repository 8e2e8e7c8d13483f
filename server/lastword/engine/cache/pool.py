"""Who holds each block of the KV cache, and which blocks can be found again by their tokens.

A block is free, held by one or more sequences, or idle: held by nobody but still cached. Free blocks go
first, the last one returned soonest, so that the pool's memory is touched only as it is needed.
"""

from collections import OrderedDict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True, eq=False)
class _CachedBlock:
    """Compared by identity, so it stands for all the tokens up to its end and no hash can collide."""

    block: int


_Key = tuple[Hashable, tuple[int, ...]]  # what comes before a block, and the block's tokens


@dataclass
class Lease:
    """The blocks of one sequence, in order. The first `cached_count` are known to the prefix cache."""

    prefix: Hashable
    """Stands for the tokens in those blocks, and for the scope that may share them."""
    blocks: list[int] = field(default_factory=list)
    cached_count: int = 0


class BlockPool:
    def __init__(self, block_count: int, block_tokens: int) -> None:
        self._block_tokens = block_tokens
        self._holders = [0] * block_count
        self._free = list(reversed(range(block_count)))
        self._idle: OrderedDict[int, None] = OrderedDict()  # the least recently used first
        self._cached: dict[_Key, _CachedBlock] = {}
        self._key_of: dict[int, _Key] = {}

    @property
    def available(self) -> int:
        return len(self._free) + len(self._idle)

    def lease(self, scope: Hashable, tokens: Sequence[int], block_count: int) -> Lease | None:
        """Leases `block_count` blocks, starting with any cached ones that hold the start of `tokens`."""
        lease = Lease(scope)
        while cached := self._cached.get(self._next_key(lease, tokens)):
            lease.blocks.append(cached.block)
            lease.prefix, lease.cached_count = cached, lease.cached_count + 1
        shared = sum(self._holders[block] > 0 for block in lease.blocks)
        if block_count - shared > self.available:
            return None
        for block in lease.blocks:
            self._holders[block] += 1
            self._idle.pop(block, None)
        self.extend(lease, block_count)
        return lease

    def extend(self, lease: Lease, block_count: int) -> bool:
        """Grows a lease to `block_count` blocks, if there are enough."""
        missing = block_count - len(lease.blocks)
        if missing > self.available:
            return False
        lease.blocks.extend(self._take() for _ in range(missing))
        return True

    def publish(self, lease: Lease, tokens: Sequence[int], computed: int) -> None:
        """Lets others find the lease's blocks that the first `computed` tokens fill."""
        while lease.cached_count < computed // self._block_tokens:
            key, block = self._next_key(lease, tokens), lease.blocks[lease.cached_count]
            if key not in self._cached:  # else another sequence has computed the same tokens
                self._cached[key] = _CachedBlock(block)
                self._key_of[block] = key
            lease.prefix, lease.cached_count = self._cached[key], lease.cached_count + 1

    def unpublish(self, lease: Lease) -> None:
        for block in lease.blocks:
            self._uncache(block)

    def release(self, lease: Lease) -> None:
        # Backwards, so that a block is evicted before the ones that lead to it.
        while lease.blocks:
            block = lease.blocks.pop()
            self._holders[block] -= 1
            if self._holders[block] > 0:
                continue
            if block in self._key_of:
                self._idle[block] = None
            else:
                self._free.append(block)

    def _next_key(self, lease: Lease, tokens: Sequence[int]) -> _Key:
        start = lease.cached_count * self._block_tokens
        return lease.prefix, tuple(tokens[start : start + self._block_tokens])

    def _take(self) -> int:
        block = self._free.pop() if self._free else self._idle.popitem(last=False)[0]
        self._uncache(block)
        self._holders[block] = 1
        return block

    def _uncache(self, block: int) -> None:
        if key := self._key_of.pop(block, None):
            del self._cached[key]


@dataclass(frozen=True)
class CacheLayout:
    block_count: int
    block_tokens: int
    is_paged: bool
    """Whether the blocks are real memory that sequences can share, or only count against a budget."""

    @property
    def token_capacity(self) -> int:
        return self.block_count * self.block_tokens

    def blocks_for(self, token_count: int) -> int:
        return -(-token_count // self.block_tokens)
