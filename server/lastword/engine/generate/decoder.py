"""What the engine needs from a model."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from lastword.engine.cache.pool import CacheLayout

Logits = NDArray[np.float32]


@dataclass(frozen=True)
class Chunk:
    """Some consecutive tokens of one sequence. Those before `start` were in earlier batches."""

    sequence: Hashable
    start: int
    token_ids: Sequence[int]
    blocks: Sequence[int]
    logit_count: int
    """How many of the last tokens need logits. Only a paged decoder is asked for more than one."""

    @property
    def end(self) -> int:
        return self.start + len(self.token_ids)


class Decoder(Protocol):
    @property
    def cache(self) -> CacheLayout: ...

    def run(self, batch: Sequence[Chunk]) -> Logits:
        """Gives [the chunks' logit counts in all, vocabulary], in order."""

    def forget(self, sequence: Hashable) -> None:
        """Frees whatever the decoder holds for a sequence outside the blocks."""
