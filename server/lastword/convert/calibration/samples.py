"""What went into each matrix, token by token. It is kept in a file, since it can outweigh the model."""

import itertools
from collections.abc import Iterator, Sequence
from typing import BinaryIO

import ml_dtypes
import numpy as np

from lastword.convert.calibration.drawing import Step
from lastword.convert.calibration.openings import TEXTS
from lastword.convert.quantize import Floats

_STORED = np.dtype(ml_dtypes.bfloat16)


class Samples:
    """Each row is scaled to length 1. A first token's can be huge, and must not drown the rest.

    Nothing here depends on how many texts were drawn at a time, which depends on the machine's memory.
    """

    def __init__(self, file: BinaryIO, widths: Sequence[int], length: int) -> None:
        self.count = TEXTS * length
        self._file, self._widths = file, widths
        self._starts = [0, *itertools.accumulate(self.count * width for width in widths)]
        self._squares = [np.zeros((TEXTS, width), np.float32) for width in widths]

    def write(self, step: Step) -> None:
        for index, rows in enumerate(step.inputs):
            lengths = np.sqrt(np.square(rows).sum(axis=1, keepdims=True))
            units = rows / np.maximum(lengths, np.float32(1e-15))
            self._squares[index][step.texts.start : step.texts.stop] += np.square(units)
            self._seek(index, step.position * TEXTS + step.texts.start)
            self._file.write(units.astype(_STORED).tobytes())

    def squares(self, index: int) -> Floats:
        """[width], summed over the tokens."""
        total: Floats = self._squares[index].sum(axis=0)
        return total

    def read(self, index: int, rows: int) -> Iterator[Floats]:
        """[rows, width] at a time."""
        width = self._widths[index]
        for first in range(0, self.count, rows):
            self._seek(index, first)
            data = self._file.read(min(rows, self.count - first) * width * _STORED.itemsize)
            yield np.frombuffer(data, _STORED).reshape(-1, width).astype(np.float32)

    def _seek(self, index: int, row: int) -> None:
        self._file.seek((self._starts[index] + row * self._widths[index]) * _STORED.itemsize)
