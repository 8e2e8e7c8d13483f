"""What the engine needs from a model."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from lastword.core.images import Tile
from lastword.engine.cache.group import Group
from lastword.engine.cache.layout import CacheLayout

Logits = NDArray[np.float32]
Embeddings = NDArray[np.float32]
"""What a vision tower makes of a tile: [outputs, tokens, width]."""


@dataclass(frozen=True)
class Chunk:
    """Some consecutive tokens of one sequence. Those before `start` were in earlier batches."""

    sequence: Hashable
    start: int
    token_ids: Sequence[int]
    tables: Mapping[Group, Sequence[int]]
    """The sequence's blocks in each group of the cache."""
    logit_count: int
    """How many of the last tokens need a Row."""
    is_long: bool = False
    """Whether the sequence has outgrown LongRoPE's short frequencies, even if this chunk has not."""
    images: Sequence[Tile] = ()
    """All those of its sequence, since M-RoPE's positions depend on earlier ones."""
    embeddings: Embeddings | None = None
    """Of the whole tile in which it starts. It has no token of any other."""

    @property
    def end(self) -> int:
        return self.start + len(self.token_ids)


@dataclass(frozen=True)
class Shortlist:
    """Every logit of a row that is above `floor`, in the order of the ids."""

    ids: NDArray[np.int64]
    logits: Logits
    floor: float


class Row(Protocol):
    """The logits after one token. Only `whole` needs all of them to leave the device that made them."""

    def __len__(self) -> int: ...

    def is_finite(self) -> bool: ...

    def shortlist(self) -> Shortlist | None:
        """None if the whole row costs no more."""

    def log_total(self) -> float:
        """The log of the sum of their exponentials."""

    def top(self, count: int) -> list[tuple[int, float]]:
        """Ids and their logits, the largest first. A tie goes to the lowest id."""

    def logit(self, token_id: int) -> float: ...

    def rank(self, token_id: int) -> int:
        """Its place in the order of `top`, from 1."""

    def whole(self) -> Logits:
        """[vocabulary]"""


@dataclass(frozen=True)
class StepCosts:
    """Sizes and costs are in tokens, as those at the start of a prompt cost."""

    step_tokens: int
    """The prompt tokens in a step while no answer is in progress."""
    shared_step_tokens: int
    """The same while answers are in progress, whose next tokens wait for the step to end."""
    fixed_cost: float
    """What a step takes whatever is in it, to read the weights."""
    token_work: float
    """What a token costs beside one of another model, in any unit."""
    doubling_depth: float
    """How far into a sequence attention has doubled the cost of a token, and so its share of a step."""
    dearest_token: float
    """No deeper token counts for more, so that no step is too small to be worth its fixed cost."""
    prompt_rows: int
    """The most rows that a step's prompts or drafts may want, since its logits are all in memory at once."""
    row_cost: float
    """What scoring a token adds to its cost."""

    def of_rows(self, count: int) -> float:
        """The weights are read while they are multiplied, so a step's first few rows are almost free."""
        return math.hypot(self.fixed_cost, count)

    def of_attention(self, depth: int) -> float:
        return depth / self.doubling_depth

    def of_token(self, depth: int) -> float:
        """Against a step's budget."""
        return min(1 + self.of_attention(depth), self.dearest_token)


class Decoder(Protocol):
    @property
    def cache(self) -> CacheLayout: ...

    @property
    def costs(self) -> StepCosts: ...

    def run(self, batch: Sequence[Chunk]) -> Sequence[Row]:
        """Gives the rows that the chunks want, in order."""

    def forget(self, sequence: Hashable) -> None:
        """Frees whatever the decoder holds for a sequence outside the blocks."""
