"""The arithmetic of LoRA: tensors that are a base's plus a product, worked out as their rows are read."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from lastword.convert.sources.tensors import Stored, Tensor

Floats = NDArray[np.float32]
Factors = Callable[[], tuple[Floats, Floats]]
"""Reads [rows, rank] and [rank, columns]. For a stack of experts, both start with an axis of experts."""


@dataclass(frozen=True)
class Updated:
    base: Tensor
    factors: Factors
    scale: float
    lengths: Stored | None = None
    """DoRA learns the length of each row apart from its direction."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.base.shape

    def rows(self, first: int, end: int) -> Floats:
        (left, right), rows = self.factors(), self.base.rows(first, end)
        product = (self.scale * left[first:end]) @ (right[first:end] if right.ndim == 3 else right)
        rows += product.reshape(rows.shape)
        if self.lengths:
            norms = np.sqrt(np.square(rows).sum(axis=tuple(range(1, rows.ndim)), keepdims=True))
            rows *= (
                self.lengths.rows(0, self.lengths.shape[0]).ravel()[first:end].reshape(norms.shape) / norms
            )
        return rows


class FactorReader:
    """Knows how PEFT lays out A and B for each kind of layer."""

    def __init__(self) -> None:
        self._read = lru_cache(4)(_read_matrix)  # each piece of a tensor, and each expert, needs the same few

    def linear(self, a: Stored, b: Stored) -> Factors:
        return lambda: (self._read(b), self._read(a))

    def table(self, a: Stored, b: Stored) -> Factors:
        return transposed(self.linear(a, b))

    def bias(self, bias: Stored) -> Factors:
        return lambda: (self._read(bias), np.ones((1, 1), np.float32))

    def stack(self, a: Stored, b: Stored, rank: int) -> Factors:
        """A is [experts * rank, inputs], and B [outputs, rank * experts]."""
        return lambda: (
            self._read(b).reshape(b.shape[0], rank, -1).transpose(2, 0, 1),
            self._read(a).reshape(-1, rank, a.shape[1]),
        )


def transposed(factors: Factors) -> Factors:
    def swapped() -> tuple[Floats, Floats]:
        left, right = factors()
        return right.swapaxes(-1, -2), left.swapaxes(-1, -2)

    return swapped


def of_expert(stack: Factors, expert: int, first_row: int) -> Factors:
    def chosen() -> tuple[Floats, Floats]:
        left, right = stack()
        return left[expert, first_row:], right[expert]

    return chosen


def _read_matrix(tensor: Stored) -> Floats:
    """A convolution's kernel counts among its columns."""
    return tensor.rows(0, tensor.shape[0]).reshape(tensor.shape[0], -1)
