"""How one memory budget is divided among a model's groups."""

import bisect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from lastword.engine.cache.full import Full
from lastword.engine.cache.group import Group, Sizes
from lastword.engine.cache.recurrent import Recurrent

_USUAL_TOKENS = 2048
_USUAL_CALLERS = 8


@dataclass(frozen=True)
class CacheLayout(Sizes):
    block_counts: Mapping[Group, int]
    is_paged: bool
    """Whether the blocks are real memory that sequences can share, or only count against a budget."""

    @property
    def can_rewind(self) -> bool:
        return self.is_paged and Recurrent() not in self.block_counts

    @property
    def token_capacity(self) -> int:
        """Of the layers with full attention, or of the windows if there are none."""
        return (self.block_counts.get(Full()) or max(self.block_counts.values())) * self.block_tokens

    def longest(self, most: int) -> int:
        """The longest sequence that fits, up to `most` tokens."""
        counts = self.block_counts.items()
        return _largest(most, lambda tokens: all(g.blocks_needed(tokens, self) <= n for g, n in counts))


def divide(
    budget: int, block_bytes: Mapping[Group, int], context: int, sizes: Sizes, reserve: int = 0
) -> dict[Group, int]:
    """Gives room for the longest sequence that fits, and then for as many usual ones in each group.

    Before that, the groups that forget get up to `reserve` bytes of what they want. Or a model whose context
    is longer than any budget would serve one caller at a time, and keep no checkpoints.
    """
    wishes = forgetful_wishes(block_bytes, context, sizes)
    share = min(1, reserve / (total_bytes(wishes, block_bytes) or 1))
    usual = {group: group.blocks_wanted(_USUAL_TOKENS, sizes) for group in block_bytes}

    def blocks(group: Group, longest: int, usual_blocks: int) -> int:
        reserved = min(int(share * wishes.get(group, 0)), sizes.blocks_for(longest))
        in_step = usual_blocks * usual[group] // max(usual.values())
        return max(group.blocks_needed(longest, sizes), reserved, in_step)

    def counts(longest: int, usual_blocks: int) -> dict[Group, int]:
        return {group: blocks(group, longest, usual_blocks) for group in block_bytes}

    def fits(longest: int, usual_blocks: int) -> bool:
        return total_bytes(counts(longest, usual_blocks), block_bytes) <= budget

    longest = _largest(context, lambda tokens: fits(tokens, 0))
    return counts(longest, _largest(budget, lambda usual_blocks: fits(longest, usual_blocks)))


def forgetful_wishes(groups: Iterable[Group], context: int, sizes: Sizes) -> dict[Group, int]:
    """The blocks that windows and recurrent layers want, for the usual callers or for one whole context."""

    def wish(group: Group) -> int:
        usual, whole = (group.blocks_wanted(tokens, sizes) for tokens in (_USUAL_TOKENS, context))
        return max(_USUAL_CALLERS * usual, whole)

    return {group: wish(group) for group in groups if group != Full()}


def bytes_needed(token_count: int, block_bytes: Mapping[Group, int], sizes: Sizes) -> int:
    """For one sequence."""
    return sum(group.blocks_needed(token_count, sizes) * size for group, size in block_bytes.items())


def total_bytes(block_counts: Mapping[Group, int], block_bytes: Mapping[Group, int]) -> int:
    return sum(count * block_bytes[group] for group, count in block_counts.items())


def _largest(most: int, fits: Callable[[int], bool]) -> int:
    """0 if not even 1 fits."""
    return bisect.bisect(range(1, most + 1), False, key=lambda number: not fits(number))
