"""Rearranges quantised weights into the panels that the operators read; isa/isa.h has the layout."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

PANEL = 16
_PLANES = 4
_SCALE_BYTES = PANEL * 4

FP4_MARK = "lastword.fp4"
"""In a node's metadata, it says that its 8-bit levels, less 128, are all among `_FP4_LEVELS`."""
_FP4_LEVELS = np.array([-12, -8, -6, -4, -3, -2, -1, 0, 1, 2, 3, 4, 6, 8, 12])
_NOT_FP4 = 15
SIX_BIT_MARK = "lastword.int6"
"""In a rotated matrix's node, it says that its 8-bit levels, less 128, are all from -32 to 31."""

Bytes = NDArray[np.uint8]
_Words = NDArray[np.uint32]
_Element = TypeVar("_Element", bound=np.generic)


@dataclass(frozen=True)
class Format:
    """The fields are attributes of the operators. 4 bits with no zero points are MXFP4's floats."""

    group_size: int
    bits: int = 8
    has_zero_points: bool = False
    is_rotated: bool = False
    """For 8-bit arithmetic, with the layout of isa/rotated/rotated.h."""

    @property
    def header_bytes(self) -> int:
        if self.is_rotated:
            return _SCALE_BYTES // 2
        return _SCALE_BYTES + PANEL * self.has_zero_points

    def packed_shape(self, outputs: int, inputs: int) -> tuple[int, int, int]:
        group_bytes = self.header_bytes + PANEL * self.group_size * self.bits // 8
        return -(-outputs // PANEL), -(-inputs // self.group_size), group_bytes

    def pack(
        self,
        levels: Bytes | NDArray[np.int16],
        scales: NDArray[np.float32],
        zero_points: Bytes | None,
        packed: Bytes,
        first: int = 0,
    ) -> None:
        """Fills `packed`, which has `packed_shape`, from its panel `first` on.

        The other arrays are as MatMulNBits stores them, with a row for each output. Without `zero_points`,
        the middle level is zero. At 16 bits they come from `to_16_bits`, and 4-bit floats from `to_fp4`.
        Rotated weights must pass `fits_rotated`.
        """
        all_panels, groups, _ = packed.shape
        panels = -(-len(levels) // PANEL)
        headers, planes = np.split(packed.reshape(-1), [all_panels * groups * self.header_bytes])
        headers = headers.reshape(all_panels, groups, -1)[first : first + panels]
        if self.is_rotated:
            headers.view(np.uint16)[:] = _in_panels(scales.view(np.uint32) >> 16).mT
            lines = planes.view(np.uint32).reshape(_PLANES, all_panels, groups, -1, PANEL)
            words = _LINES[self.bits](_in_panels(levels).view(np.uint32))
            words = words.reshape(panels, PANEL, groups, _PLANES, -1)
            lines[:, first : first + panels] = words.transpose(3, 0, 2, 4, 1)
            return
        headers[..., :_SCALE_BYTES].view(np.float32)[:] = _in_panels(scales).mT
        if self.has_zero_points:
            if zero_points is None:
                zero_points = np.full(scales.shape, 0x88 if self.bits == 4 else 0x80, np.uint8)
            signed = _nibbles(zero_points)[:, :groups] if self.bits == 4 else zero_points ^ np.uint8(0x80)
            headers[..., _SCALE_BYTES:] = _in_panels(signed).mT

        pairs = _PAIRS[self.bits](_in_panels(levels.view(np.uint8)))
        lanes = pairs.shape[1]
        target = planes.view(pairs.dtype).reshape(_PLANES, all_panels, -1, lanes)[:, first : first + panels]
        target[:] = pairs.reshape(panels, lanes, -1, _PLANES).transpose(3, 0, 2, 1)


def fits_rotated(levels: Bytes, scales: NDArray[np.float32], bits: int) -> bool:
    """Whether packing loses nothing: scales become bfloat16s, and 6-bit levels were stored in 8."""
    return not scales.view(np.uint32).astype(np.uint16).any() and (
        bits != 6 or bool(levels.min() >= 128 - 32 and levels.max() < 128 + 32)
    )


def to_16_bits(
    weights: NDArray[np.floating], group_size: int
) -> tuple[NDArray[np.int16], NDArray[np.float32]]:
    """Levels and scales for [outputs, inputs], as fine as they can be while no group's sum overflows."""
    padded = np.pad(weights, ((0, 0), (0, -weights.shape[1] % group_size))).astype(np.float32)
    groups = padded.reshape(len(weights), -1, group_size)
    magnitudes = np.abs(groups)
    room = 2**16 - group_size  # rounding may add half a level to each
    scales = np.maximum(magnitudes.sum(axis=2) / room, magnitudes.max(axis=2) / (2**15 - 1))
    with np.errstate(invalid="ignore"):  # a group of zeros, or one that is not finite, is all in its scale
        levels = np.nan_to_num(np.rint(groups / scales[..., None]), copy=False)
    return levels.astype(np.int16), scales


def to_fp4(levels: Bytes) -> Bytes | None:
    """The same values in half the room, from 8-bit levels [outputs, inputs]. None if some are not FP4's."""
    table = np.full(256, _NOT_FP4, np.uint8)
    table[_FP4_LEVELS + 128] = np.arange(len(_FP4_LEVELS))
    indices = np.frombuffer(levels.tobytes().translate(table.tobytes()), np.uint8).reshape(levels.shape)
    if indices.max() == _NOT_FP4:
        return None
    pairs = indices.view(np.uint16)
    return (pairs | pairs >> np.uint16(4)).astype(np.uint8)


def _in_panels(rows: NDArray[_Element]) -> NDArray[_Element]:
    """Gives [panels, PANEL, rest]. The rows that fill the last panel have scales of zero."""
    rows = rows.reshape(len(rows), -1)
    if padding := -len(rows) % PANEL:
        rows = np.pad(rows, ((0, padding), (0, 0)))
    return rows.reshape(-1, PANEL, rows.shape[1])


def _nibbles(rows: Bytes) -> Bytes:
    return np.stack([rows & 15, rows >> 4], axis=-1).reshape(len(rows), -1)


def _pairs_of_int16s(levels: Bytes) -> NDArray[np.uint32]:
    return levels.view(np.uint32)


def _pairs_of_bytes(levels: Bytes) -> NDArray[np.uint16]:
    """Two inputs move as one uint16. Flipping each byte's top bit subtracts 128."""
    return levels.view(np.uint16) ^ np.uint16(0x8080)


def _pairs_of_nibbles(levels: Bytes) -> NDArray[np.uint16]:
    """A stored byte is two inputs of one output. Ours is one input of two outputs, half a panel apart."""
    wide = levels.astype(np.uint16)
    spread: NDArray[np.uint16] = (wide | wide << np.uint16(4)) & np.uint16(0x0F0F)
    spread[:, : PANEL // 2] |= spread[:, PANEL // 2 :] << np.uint16(4)
    return spread[:, : PANEL // 2]


_PAIRS: dict[int, Callable[[Bytes], NDArray[Any]]] = {
    16: _pairs_of_int16s,
    8: _pairs_of_bytes,
    4: _pairs_of_nibbles,
}


def _lines_of_6_bits(stored: _Words) -> _Words:
    quads = (stored - np.uint32(0x60606060)).reshape(-1, 4)
    lines = np.empty((len(quads), 3), np.uint32)
    for n in range(3):
        lines[:, n] = quads[:, n] | (quads[:, 3] << np.uint32(6 - 2 * n)) & np.uint32(0xC0C0C0C0)
    return lines


def _lines_of_4_bits(stored: _Words) -> _Words:
    """Nibbles in the order 01234567 go to 04152637, by two exchanges."""
    for shift, mask in ((8, 0x0000FF00), (4, 0x00F000F0)):
        moved = (stored ^ stored >> np.uint32(shift)) & np.uint32(mask)
        stored = (stored ^ moved ^ moved << np.uint32(shift)).view(np.uint32)
    return stored


_LINES: dict[int, Callable[[_Words], _Words]] = {
    8: lambda stored: stored ^ np.uint32(0x80008000),
    6: _lines_of_6_bits,
    4: _lines_of_4_bits,
}
