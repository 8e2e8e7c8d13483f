"""Recurrent layers: a block is their whole state after some token, which cannot be rewound.

A step reads one block and writes another. So a failed step can be repeated, and a snapshot is no copy: it is
a block that stays cached once the sequence has moved on. Chunks are cut so that one ends at each checkpoint.
Snapshots are large and so are few, and a conversation's new ones take the places of its old ones first.
"""

import math
from collections.abc import Hashable
from dataclasses import dataclass

from lastword.engine.cache.group import Sizes
from lastword.engine.cache.pool import BlockPool
from lastword.engine.cache.prefixes import Prefixes, Worth

_HELD = 2
_SNAPSHOTS = 2  # at the end of the prompt, and at the end of the answer


@dataclass(frozen=True)
class Recurrent:
    def blocks_needed(self, token_count: int, sizes: Sizes) -> int:
        return _HELD

    def blocks_wanted(self, token_count: int, sizes: Sizes) -> int:
        return _HELD + _SNAPSHOTS

    def table(self, pool: BlockPool, prefixes: Prefixes, sizes: Sizes) -> "RecurrentTable":
        return RecurrentTable(pool, prefixes, sizes.block_tokens)


class RecurrentTable:
    def __init__(self, pool: BlockPool, prefixes: Prefixes, block_tokens: int) -> None:
        self.blocks: list[int] = []
        """The one to read, which means nothing before the first token, and the one to write."""
        self._pool, self._prefixes, self._block_tokens = pool, prefixes, block_tokens
        self._latest: Hashable = None  # the key of a snapshot that lasts only until the next

    def longest_hit(self, most: int) -> int:
        return next((hit for hit in range(most, 0, -1) if self._prefixes.keys[hit - 1] in self._pool), 0)

    def attach(self, hit: int) -> None:
        if hit:
            self.blocks.append(self._pool.share(self._prefixes.keys[hit - 1]))

    def missing(self, known: int) -> int:
        return _HELD - len(self.blocks)

    def reach(self, computed: int) -> float:
        ends = (checkpoint * self._block_tokens for checkpoint in self._prefixes.checkpoints)
        return min((end for end in ends if end > computed), default=math.inf)

    def commit(self, computed: int) -> None:
        self._let_go(self.blocks.pop(0))
        length, rest = divmod(computed, self._block_tokens)
        if not rest and length <= len(self._prefixes.keys):
            self._snapshot(length, self._prefixes.checkpoints.get(length, Worth.ANSWER))

    def release(self) -> None:
        while self.blocks:
            self._let_go(self.blocks.pop())

    def _let_go(self, block: int) -> None:
        self._pool.release(block)
        self._pool.supersede(self._latest, Worth.ANSWER)

    def _snapshot(self, length: int, worth: Worth) -> None:
        keys = self._prefixes.keys
        self._pool.unpublish(self._latest)
        is_ours = self._pool.publish(keys[length - 1], self.blocks[0], worth)
        self._latest = keys[length - 1] if is_ours and worth is Worth.ANSWER else None
        if worth in (Worth.STEP, Worth.TURN):
            for key in keys[: length - 1]:
                self._pool.supersede(key, worth)
