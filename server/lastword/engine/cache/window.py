"""Attention with a sliding window: a sequence holds one window and one chunk, and lets go of the rest."""

from dataclasses import dataclass

from lastword.engine.cache.full import FullTable
from lastword.engine.cache.group import Sizes
from lastword.engine.cache.pool import BlockPool
from lastword.engine.cache.prefixes import Prefixes

GONE = -1
"""In a table, for a block that the window has passed."""

# So many windows stay cached before a checkpoint. With the second, a prompt that differs only in its last
# message still finds all that its own window needs.
_WINDOWS_KEPT = 2


@dataclass(frozen=True)
class Window:
    tokens: int
    """How many a token sees, itself included."""

    def blocks_needed(self, token_count: int, sizes: Sizes) -> int:
        return min(sizes.blocks_for(token_count), self._behind(sizes) + _ahead(sizes))

    def blocks_wanted(self, token_count: int, sizes: Sizes) -> int:
        return min(sizes.blocks_for(token_count), (1 + _WINDOWS_KEPT) * self._behind(sizes) + _ahead(sizes))

    def table(self, pool: BlockPool, prefixes: Prefixes, sizes: Sizes) -> "WindowTable":
        return WindowTable(pool, prefixes, sizes, self._behind(sizes))

    def _behind(self, sizes: Sizes) -> int:
        """How many earlier blocks a block's first token sees."""
        return sizes.blocks_for(self.tokens - 1)


def _ahead(sizes: Sizes) -> int:
    """The most blocks that one chunk writes in."""
    return sizes.blocks_for(sizes.block_tokens - 1 + sizes.chunk_tokens)


class WindowTable(FullTable):
    def __init__(self, pool: BlockPool, prefixes: Prefixes, sizes: Sizes, behind: int) -> None:
        super().__init__(pool, prefixes, sizes)
        self._behind = behind
        self._gone = 0

    def longest_hit(self, most: int) -> int:
        hit = index = most
        while (index := index - 1) >= max(hit - self._behind, 0):
            if self._prefixes.keys[index] not in self._pool:
                hit = index
        return hit

    def attach(self, hit: int) -> None:
        self._gone = max(hit - self._behind, 0)
        self.blocks += [GONE] * self._gone
        super().attach(hit)

    def missing(self, known: int) -> int:
        return min(super().missing(known), self._gone + self._behind + _ahead(self._sizes) - len(self.blocks))

    def commit(self, computed: int) -> None:
        super().commit(computed)
        kept = _WINDOWS_KEPT * self._behind
        while (index := self._gone) < computed // self._sizes.block_tokens - self._behind:
            is_wanted = any(end - kept <= index < end for end in self._prefixes.checkpoints)
            self._pool.release(self.blocks[index], keep_cached=is_wanted)
            self.blocks[index] = GONE
            self._gone += 1

    def release(self) -> None:
        del self.blocks[: self._gone]
        super().release()
