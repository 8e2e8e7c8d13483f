"""What the embedding engine needs from a model."""

from collections.abc import Iterator, Sequence
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Ids = Sequence[Sequence[int]]


class Encoder(Protocol):
    @property
    def width(self) -> int: ...

    def run(self, texts: Ids) -> list[Floats]:
        """Gives [tokens, width] for each text, whatever the others are, or one row from a text's head."""


@runtime_checkable
class CausalEncoder(Encoder, Protocol):
    """A token's state depends only on those before it, so a long text need not be one step."""

    @property
    def chunk_tokens(self) -> int: ...

    def run_in_chunks(self, text: Sequence[int]) -> Iterator[Floats]:
        """Gives what `run` would, some tokens at a time. Until it is dropped it holds a cache for them."""


@runtime_checkable
class PausingEncoder(Encoder, Protocol):
    """It can only take a text whole, but can leave off in the middle of that and run others."""

    @property
    def chunk_tokens(self) -> int | None:
        """The longest text that needs no pause. None if this graph has nowhere to pause."""

    def run_with_pauses(self, text: Sequence[int], type_ids: Sequence[int]) -> Iterator[Floats | None]:
        """Gives None at each pause, then what `run_pairs` would. Until it is dropped it holds activations."""


@runtime_checkable
class CrossEncoder(Encoder, Protocol):
    def run_pairs(self, texts: Ids, type_ids: Ids) -> list[Floats]:
        """As `run`, with which half of a pair each token is in. A text that is no pair has no type ids."""


@runtime_checkable
class PoolingEncoder(Encoder, Protocol):
    """One on a device, from which it is slow to fetch every token's state."""

    def run_pooled(self, texts: Ids, weights: Sequence[Floats]) -> list[Floats]:
        """Gives each text's weights [poolings, tokens] times its states: [poolings, width]."""
