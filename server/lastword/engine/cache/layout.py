"""How one memory budget is divided among a model's groups."""

import bisect
from collections.abc import Callable, Mapping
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


def divide(budget: int, block_bytes: Mapping[Group, int], context: int, sizes: Sizes) -> dict[Group, int]:
    """Each group gets room for as many sequences of a usual length as the others, or for one whole context.

    The context comes first, but leaves the usual callers their room, up to a third of the budget. Or a model
    whose context is longer than any budget would serve one at a time.
    """
    wanted = {group: group.blocks_wanted(_USUAL_TOKENS, sizes) for group in block_bytes}
    parts = max(wanted.values())  # of a sequence, so that one more part is at most one more block

    def counts(longest: int, usual: int) -> dict[Group, int]:
        return {g: max(g.blocks_needed(longest, sizes), n * usual // parts) for g, n in wanted.items()}

    def fits(longest: int, usual: int) -> bool:
        return total_bytes(counts(longest, usual), block_bytes) <= budget

    least = min(_USUAL_CALLERS, budget // 3 // total_bytes(wanted, block_bytes)) * parts
    longest = _largest(context, lambda tokens: fits(tokens, least))
    return counts(longest, _largest(budget, lambda usual: fits(longest, usual)))


def bytes_wanted(context: int, block_bytes: Mapping[Group, int], sizes: Sizes) -> dict[Group, int]:
    """For one whole context and, in a group where that takes little, for the usual callers too."""

    def blocks(group: Group) -> int:
        usual = 0 if group == Full() else _USUAL_CALLERS * group.blocks_wanted(_USUAL_TOKENS, sizes)
        return max(group.blocks_needed(context, sizes), usual)

    return {group: blocks(group) * size for group, size in block_bytes.items()}


def bytes_needed(token_count: int, block_bytes: Mapping[Group, int], sizes: Sizes) -> int:
    """For one sequence."""
    return sum(group.blocks_needed(token_count, sizes) * size for group, size in block_bytes.items())


def total_bytes(block_counts: Mapping[Group, int], block_bytes: Mapping[Group, int]) -> int:
    return sum(count * block_bytes[group] for group, count in block_counts.items())


def _largest(most: int, fits: Callable[[int], bool]) -> int:
    """0 if not even 1 fits."""
    return bisect.bisect(range(1, most + 1), False, key=lambda number: not fits(number))
