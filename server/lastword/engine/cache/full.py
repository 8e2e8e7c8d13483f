"""Full attention: a block for each few tokens, all held until the sequence ends."""

from dataclasses import dataclass

from lastword.engine.cache.group import Sizes
from lastword.engine.cache.pool import BlockPool
from lastword.engine.cache.prefixes import Prefixes


@dataclass(frozen=True)
class Full:
    def blocks_needed(self, token_count: int, sizes: Sizes) -> int:
        return sizes.blocks_for(token_count)

    blocks_wanted = blocks_needed

    def table(self, pool: BlockPool, prefixes: Prefixes, sizes: Sizes) -> "FullTable":
        return FullTable(pool, prefixes, sizes)


class FullTable:
    def __init__(self, pool: BlockPool, prefixes: Prefixes, sizes: Sizes) -> None:
        self.blocks: list[int] = []
        self._pool, self._prefixes, self._sizes = pool, prefixes, sizes
        self._published = 0

    def longest_hit(self, most: int) -> int:
        keys = self._prefixes.keys
        return next((index for index in range(most) if keys[index] not in self._pool), most)

    def attach(self, hit: int) -> None:
        self.blocks += map(self._pool.share, self._prefixes.keys[len(self.blocks) : hit])
        self._published = hit

    def missing(self, known: int) -> int:
        return self._sizes.blocks_for(known) - len(self.blocks)

    def reach(self, computed: int) -> float:
        return len(self.blocks) * self._sizes.block_tokens

    def commit(self, computed: int) -> None:
        filled = min(computed // self._sizes.block_tokens, len(self._prefixes.keys))
        for index in range(self._published, filled):
            self._pool.publish(self._prefixes.keys[index], self.blocks[index])
        self._published = filled

    def release(self) -> None:
        while self.blocks:  # backwards, so that a block is evicted before the ones that lead to it
            self._pool.release(self.blocks.pop())
