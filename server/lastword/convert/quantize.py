"""Rounds weights to 8 or 4 bits, in the forms that MatMulNBits takes.

A row is cut into groups, the last padded with zeros. A weight is (level - zero point) * its group's scale.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from lastword.kernels.rotation import GROUP, rotate
from lastword.system.cpus import default_threads

Floats = NDArray[np.float32]
Bytes = NDArray[np.uint8]

_WEIGHTS_AT_ONCE = 1 << 17  # keeps the temporary arrays in the CPU's cache
_MOST_THREADS = 8  # each holds the GIL between calls, so more would only wait
_TINY = np.finfo(np.float32).tiny

# How many steps a group's range may span. With more than 15 its extremes are clipped, for finer steps.
_STEP_COUNTS = (14.0, 14.5, 15.0, 15.4, 15.8, 16.2, 16.6, 17.2)
# At 8 bits, how many steps from zero a group's largest weight may lie.
_REACHES = np.linspace(127.4, 119.7, 12, dtype=np.float32)


@dataclass(frozen=True)
class Quantized:
    bits: int
    group_size: int
    levels: Bytes
    """[outputs, groups, group_size * bits / 8]"""
    scales: Floats
    """[outputs, groups]"""
    zero_points: Bytes | None
    """[outputs, groups * bits / 8, rounded up]. None means the middle level."""

    def arrays(self) -> dict[str, Bytes | Floats]:
        """Those that are stored, in the order in which operators take them."""
        arrays: dict[str, Bytes | Floats | None] = {
            "levels": self.levels,
            "scales": self.scales,
            "zero_points": self.zero_points,
        }
        return {role: array for role, array in arrays.items() if array is not None}


def rows_in_a_piece(inputs: int) -> int:
    """For a matrix that is too large to hold. Its pieces are cut where `_by_groups` cuts anyway."""
    return 32 * _rows_at_once(inputs)


def to_8_bits(weights: Floats, group_size: int = 64) -> Quantized:
    levels, scales, _ = _by_groups(weights, group_size, _round_symmetrically)
    return Quantized(8, group_size, levels, scales, None)


def to_fine_8_bits(weights: Floats) -> Quantized:
    """With about two thirds of the squared error, for 6% more room."""
    levels, scales, _ = _by_groups(weights, 32, _search_symmetrically)
    return Quantized(8, 32, levels, scales, None)


def to_4_bits(weights: Floats, group_size: int = 32) -> Quantized:
    levels, scales, zero_points = _by_groups(weights, group_size, _search)
    return Quantized(4, group_size, _two_to_a_byte(levels), scales, _two_to_a_byte(zero_points))


def to_rotated(weights: Floats, bits: int) -> Quantized:
    """For 8-bit arithmetic. The inputs are whole groups. 6-bit levels are stored in 8."""

    def round_rotated(groups: Floats) -> tuple[Floats, Floats, Floats]:
        groups = rotate(groups)
        scales = _bfloat16_scales(groups, bits)
        levels = np.rint(groups / scales[:, None]).clip(-(1 << bits - 1), (1 << bits - 1) - 1)
        return levels + _stored_zero(bits), scales, np.zeros_like(scales)

    levels, scales, _ = _by_groups(weights, GROUP, round_rotated)
    return _stored_rotated(levels, scales, bits)


def from_signed_levels(levels: Floats, scales: Floats, bits: int) -> Quantized:
    """The form that `to_rotated` gives, for levels [outputs, inputs] that were chosen in another way."""
    stored = (levels + _stored_zero(bits)).astype(np.uint8, order="C")
    return _stored_rotated(stored.reshape(len(levels), -1, GROUP), scales, bits)


def _stored_zero(bits: int) -> int:
    return 8 if bits == 4 else 128


def _stored_rotated(levels: Bytes, scales: Floats, bits: int) -> Quantized:
    if bits == 4:
        return Quantized(4, GROUP, _two_to_a_byte(levels), scales, None)
    return Quantized(8, GROUP, levels, scales, None)


def _bfloat16_scales(groups: Floats, bits: int) -> Floats:
    """Each is signed so that its group's largest weight takes the lowest level, which has no opposite."""
    low, high = groups.min(axis=1), groups.max(axis=1)
    scales = np.where(high > -low, high, np.minimum(low, -1e-30)) / np.float32(-(1 << bits - 1))
    rounded_up: NDArray[np.uint32] = scales.view(np.uint32) + np.uint32(0xFFFF) & np.uint32(0xFFFF0000)
    return rounded_up.view(np.float32)


def _rows_at_once(inputs: int) -> int:
    return max(1, _WEIGHTS_AT_ONCE // inputs)


def _by_groups(
    weights: Floats, group_size: int, method: Callable[[Floats], tuple[Floats, Floats, Floats]]
) -> tuple[Bytes, Floats, Bytes]:
    """`method` takes [groups, group_size] to levels, scales and zero points."""
    outputs, inputs = weights.shape
    groups = -(-inputs // group_size)
    levels = np.empty((outputs, groups, group_size), np.uint8)
    scales, zero_points = np.empty((outputs, groups), np.float32), np.empty((outputs, groups), np.uint8)
    step = _rows_at_once(inputs)

    def fill(first: int) -> None:
        rows, padding = slice(first, first + step), -inputs % group_size
        padded = np.pad(weights[rows], ((0, 0), (0, padding))) if padding else weights[rows]
        results = method(padded.reshape(-1, group_size))
        for target, result in zip((levels, scales, zero_points), results, strict=True):
            target[rows] = result.reshape(target[rows].shape)

    if outputs <= step:
        fill(0)
    else:
        with ThreadPoolExecutor(_thread_count()) as threads:  # NumPy lets go of the GIL
            list(threads.map(fill, range(0, outputs, step)))
    return levels, scales, zero_points


@cache
def _thread_count() -> int:
    return min(default_threads(), _MOST_THREADS)


def _round_symmetrically(groups: Floats) -> tuple[Floats, Floats, Floats]:
    # Magnitudes have the order of their bits, and NumPy reduces a short axis of integers faster.
    scales = np.abs(groups).view(np.int32).max(axis=1).view(np.float32) / 127
    levels = groups / np.maximum(scales, _TINY)[:, None]
    np.rint(levels, out=levels)
    levels += 128
    return levels, scales, np.full_like(scales, 128)


def _search_symmetrically(groups: Floats) -> tuple[Floats, Floats, Floats]:
    """A slightly coarser grid often happens to lie nearer to a group's weights."""
    largest = np.maximum(np.abs(groups).max(axis=1), _TINY)
    unit = groups / largest[:, None]

    def error(reach: np.float32) -> Floats:
        misses = unit * reach
        misses -= np.rint(misses)
        squares: Floats = np.einsum("gi,gi->g", misses, misses)
        return squares / reach**2

    reaches = _REACHES[np.argmin([error(reach) for reach in _REACHES], axis=0)]
    return np.rint(unit * reaches[:, None]) + 128, largest / reaches, np.full_like(largest, 128)


def _search(groups: Floats) -> tuple[Floats, Floats, Floats]:
    """Tries several grids for each group, and keeps the one that leaves the least squared error."""
    groups = groups.T.copy()  # NumPy is slow to reduce a short last axis
    low, high = np.minimum(groups.min(axis=0), 0), np.maximum(groups.max(axis=0), 0)
    extent = np.maximum(high - low, _TINY)
    unit, middle = groups / extent, (low + high) / (2 * extent)  # a range of 1, so no square underflows

    def place(step_count: float | Floats) -> tuple[Floats, Floats]:
        zero_points = np.rint(7.5 - middle * step_count).clip(0, 15)
        steps = np.rint(unit * step_count)
        return np.minimum(
            np.maximum(steps, -zero_points, out=steps), 15 - zero_points, out=steps
        ), zero_points

    def fit(steps: Floats) -> tuple[Floats, Floats]:
        """The least-squares scale, and how much of the weights' squared sum it explains."""
        overlap = np.einsum("ig,ig->g", unit, steps)
        scale = overlap / np.maximum(np.einsum("ig,ig->g", steps, steps), 1)
        return scale, scale * overlap

    explained = [fit(place(step_count)[0])[1] for step_count in _STEP_COUNTS]
    steps, zero_points = place(np.array(_STEP_COUNTS, np.float32)[np.argmax(explained, axis=0)])
    return (steps + zero_points).T, fit(steps)[0] * extent, zero_points


def _two_to_a_byte(nibbles: Bytes) -> Bytes:
    """Along the last axis, the first of each pair in the low bits."""
    packed = nibbles[..., ::2].copy()
    packed[..., : nibbles.shape[-1] // 2] |= nibbles[..., 1::2] << 4
    return packed
