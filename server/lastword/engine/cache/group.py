"""What each kind of group must say of itself, and do for one sequence."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Protocol

from lastword.engine.cache.pool import BlockPool
from lastword.engine.cache.prefixes import Prefixes


@dataclass(frozen=True)
class Sizes:
    block_tokens: int
    chunk_tokens: int
    """The most tokens of one sequence that a step may compute."""

    def blocks_for(self, token_count: int) -> int:
        return -(-token_count // self.block_tokens)


class Table(Protocol):
    """What one sequence holds in one pool. Of its tokens, `computed` are in the cache and `known` will be."""

    @property
    def blocks(self) -> list[int]:
        """As the decoder takes them."""

    def longest_hit(self, most: int) -> int:
        """The longest prefix, of at most so many blocks, from whose end the pool lets this group go on."""

    def attach(self, hit: int) -> None:
        """Takes hold of what it needs to go on from there."""

    def missing(self, known: int) -> int:
        """How many blocks must be appended to `blocks` before the next step."""

    def reach(self, computed: int) -> float:
        """The position at which the next chunk must end, at the latest."""

    def commit(self, computed: int) -> None:
        """After a step, publishes what others may reuse and lets go of what is no longer needed."""

    def release(self) -> None: ...


class Group(Hashable, Protocol):
    def blocks_needed(self, token_count: int, sizes: Sizes) -> int:
        """The most that a sequence of this length holds at once."""

    def blocks_wanted(self, token_count: int, sizes: Sizes) -> int:
        """The same, with room for what it leaves cached at its checkpoints."""

    def table(self, pool: BlockPool, prefixes: Prefixes, sizes: Sizes) -> Table: ...
