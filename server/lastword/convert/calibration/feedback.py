"""Rounding with error feedback, as in GPTQ and QuIP's LDLQ.

Errors E in a matrix cost its outputs trace(E H E'), where H is the second moment of its inputs. With
H = L D L', that is the sum over inputs k of D[k] * |E[k] + sum over j > k of L[j, k] * E[j]|². So inputs are
rounded from the last to the first, and each aims to cancel what those before it have put into its term.

BLAS adds in an order that depends on the CPU and the threads, and one changed bit here would change thousands
of levels. So BLAS is given only whole numbers, small enough that every sum is exact in any order.
"""

from dataclasses import dataclass

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from lastword.convert.quantize import Floats
from lastword.kernels.rotation import GROUP

Doubles = NDArray[np.float64]

_MOST_ERROR = 2**9  # in units of a 32nd to a 64th of a row's coarsest step
_MOST_SHARES = 2**15  # so that their sum of errors stays within float32's 24 bits
_FACTOR_GRID = 2**24  # squared, within float64's 53 bits
_CLIPS = {4: (1.0, 0.93, 0.86, 0.79), 6: (1.0, 0.97, 0.94), 8: (0.99,)}


@dataclass(frozen=True)
class Feedback:
    shares: Floats
    """[inputs, inputs] of whole numbers. Input k takes shares[k, j] * units[k] of the error of each j > k."""
    units: Floats

    @classmethod
    def of(cls, moment: Doubles) -> "Feedback":
        """`moment` is positive definite."""
        upper = _cholesky(moment)
        shares = (np.triu(upper, 1) / np.diag(upper)[:, None]).astype(np.float32)
        totals = np.abs(shares).sum(axis=1)
        units = np.maximum(totals, 1) / np.float32(_MOST_SHARES - len(moment) / 2)  # rounding adds to a total
        return cls(np.rint(shares / units[:, None]), units)


def round_with_feedback(weights: Floats, feedback: Feedback, bits: int) -> tuple[Floats, Floats]:
    """Gives signed levels [outputs, inputs], and scales [outputs, groups] that are exact in bfloat16."""
    _, exponents = np.frexp(np.abs(weights).max(axis=1))
    exponents -= bits + 5
    columns = np.ldexp(np.ascontiguousarray(weights.T), -exponents)
    levels, errors = np.empty_like(columns), np.empty_like(columns)
    scales = np.empty((len(columns) // GROUP, len(weights)), np.float32)
    for start in reversed(range(0, len(columns), GROUP)):
        group, done = slice(start, start + GROUP), slice(start + GROUP, None)
        aims = columns[group] + feedback.units[group, None] * (feedback.shares[group, done] @ errors[done])
        scale = scales[start // GROUP] = _best_scales(aims, bits)
        for k in reversed(range(group.start, group.stop)):
            near = slice(k + 1, group.stop)
            aim = aims[k - start] + feedback.units[k] * (feedback.shares[k, near] @ errors[near])
            levels[k] = _nearest(aim / scale, 2 ** (bits - 1))
            errors[k] = _nearest(columns[k] - levels[k] * scale, _MOST_ERROR)
    return levels.T, np.ldexp(scales, exponents).T


def _best_scales(group: Floats, bits: int) -> Floats:
    """[GROUP, outputs]. The largest weight takes the lowest level, or lies beyond it if that errs less."""
    half = 2 ** (bits - 1)
    low, high = group.min(axis=0), group.max(axis=0)
    largest = np.where(high > -low, high, low)
    largest[np.abs(largest) < 2**-10] = 1
    clips = np.array(_CLIPS[bits], np.float32)[:, None]
    scales = (largest * clips / -half).astype(ml_dtypes.bfloat16).astype(np.float32)

    def error(scale: Floats) -> Floats:
        misses = group / scale
        misses -= _nearest(misses, half)
        squares: Floats = np.square(misses, out=misses).sum(axis=0)
        return squares * scale**2

    best: Floats = np.choose(np.argmin([error(scale) for scale in scales], axis=0), scales)
    return best


def _nearest(values: Floats, limit: int) -> Floats:
    """The whole numbers from -limit up to, but without, limit."""
    whole = np.rint(values)
    return np.minimum(np.maximum(whole, -limit, out=whole), limit - 1, out=whole)


def _cholesky(moment: Doubles) -> Doubles:
    """The upper triangle is L' in whole numbers, at some scale. LAPACK's would have the CPU's last bits."""
    upper = np.rint(moment * (_FACTOR_GRID**2 / float(np.diag(moment).max())))
    for start in range(0, len(upper), GROUP):
        rows = slice(start, start + GROUP)
        upper[rows, start:] -= upper[:start, rows].T @ upper[:start, start:]
        for k in range(rows.start, rows.stop):
            row = upper[k, k:] - upper[start:k, k] @ upper[start:k, k:]
            upper[k, k:] = np.rint(row / np.sqrt(row[0]))
    return upper
