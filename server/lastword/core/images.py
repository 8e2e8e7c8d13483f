"""A prompt's pictures, as a model's vision tower takes them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]
"""[height, width, 3], in RGB, and read-only."""


@dataclass(frozen=True, eq=False)
class Tile:
    """One input of the tower: a whole picture or a part of one, already resized."""

    digest: bytes
    """The SHA-256 of its size and its pixels."""
    pixels: Pixels
    start: int
    """Where in the prompt its tokens start. Each has the model's image token as its id."""
    token_count: int

    @property
    def end(self) -> int:
        return self.start + self.token_count
