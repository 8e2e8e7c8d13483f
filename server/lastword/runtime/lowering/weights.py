"""Matrices on their way from the stored graph into the operators' layout.

They are read a few rows at a time and bound to the graph as inputs, so they are in memory only once.
"""

import itertools
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from lastword.core.errors import ModelError
from lastword.kernels.packing import FP4_MARK, PANEL, SIX_BIT_MARK, Format, fits_rotated, to_16_bits, to_fp4
from lastword.kernels.rotation import GROUP
from lastword.runtime.lowering.accepted import is_fixed
from lastword.runtime.lowering.edits import constant_at, input_at, producer_of, unsupported
from lastword.runtime.memory import allocate
from lastword.runtime.stored_graph import read_rows

_WEIGHTS_AT_ONCE = 1 << 20  # few enough to stay in the CPU's cache, and enough to dwarf the calls
_MOST_THREADS = 4  # more would only wait for the GIL
HALVES = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
_GROUP_SIZES = (16, 32, 64, 128, 256)

_Rows = tuple[NDArray[Any], NDArray[np.float32], NDArray[np.uint8] | None]
"""Some outputs' levels, scales and zero points, as `Format.pack` takes them."""


@dataclass(frozen=True)
class QuantizedMatrix:
    levels: ir.TensorProtocol
    scales: ir.TensorProtocol
    zero_points: ir.TensorProtocol | None
    inputs: int
    outputs: int
    format: Format

    @classmethod
    def of(cls, node: ir.Node) -> "QuantizedMatrix":
        """The weights of a MatMulNBits node."""
        if any(node.inputs[4:]):
            raise unsupported(node, "has group indices or a bias")
        inputs, outputs = (node.attributes.get_int(name, 0) for name in ("K", "N"))
        return cls.at(node, (1, 2, 3), inputs, outputs, node.attributes.get_int("bits", 4))

    @classmethod
    def at(
        cls, node: ir.Node, ports: tuple[int, int, int], inputs: int, outputs: int, bits: int
    ) -> "QuantizedMatrix":
        """`ports` are the node's inputs that hold the levels, the scales and any zero points."""
        levels, scales, zero_points = (constant_at(node, index) for index in ports)
        group_size = node.attributes.get_int("block_size", 0)
        if levels is None or scales is None or scales.dtype != ir.DataType.FLOAT:
            raise unsupported(node, "does not have fixed weights with float32 scales")
        if input_at(node, ports[2]) and (zero_points is None or zero_points.dtype != ir.DataType.UINT8):
            raise unsupported(node, "has zero points that are not fixed integers")
        if bits not in (4, 8) or group_size not in _GROUP_SIZES:
            raise unsupported(node, f"has {bits} bits in blocks of {group_size}")
        format = Format(group_size, bits, has_zero_points=bits == 4 or zero_points is not None)
        matrix = cls(levels, scales, zero_points, inputs, outputs, format)
        if not matrix._has_right_sizes():
            raise unsupported(node, "has weights of another size than its attributes give")
        return matrix

    @property
    def groups(self) -> int:
        return -(-self.inputs // self.format.group_size)

    def read(self, first: int, count: int) -> _Rows:
        def read(tensor: ir.TensorProtocol) -> NDArray[Any]:
            return read_rows(tensor, self.outputs, first, count)

        zero_points = None if self.zero_points is None else read(self.zero_points)
        return read(self.levels), read(self.scales), zero_points

    def _has_right_sizes(self) -> bool:
        row_sizes = (
            (self.levels, self.groups * self.format.group_size * self.format.bits // 8),
            (self.scales, self.groups),
            (self.zero_points, -(-self.groups * self.format.bits // 8)),
        )
        return all(tensor is None or tensor.size == self.outputs * size for tensor, size in row_sizes)


@dataclass(frozen=True)
class HalfMatrix:
    """fp16 or bf16 weights. As int16s they take about the same room, and are rounded about as much again."""

    halves: ir.TensorProtocol
    inputs: int
    outputs: int
    format: ClassVar = Format(group_size=64, bits=16)

    @classmethod
    def of(cls, node: ir.Node) -> "HalfMatrix | None":
        """The weights of a MatMul, if they are stored as halves with a row for each output."""
        cast = producer_of(node.inputs[1], "Cast")
        transpose = cast and producer_of(cast.inputs[0], "Transpose")
        if not cast or not transpose or cast.attributes.get_int("to") != ir.DataType.FLOAT:
            return None
        halves = constant_at(transpose, 0)
        if halves is None or halves.dtype not in HALVES or len(halves.shape) != 2:
            return None
        outputs, inputs = halves.shape.numpy()
        is_swapped = list(transpose.attributes.get_ints("perm", [1, 0])) == [1, 0]
        return cls(halves, inputs, outputs) if is_swapped else None

    def read(self, first: int, count: int) -> _Rows:
        rows = read_rows(self.halves, self.outputs, first, count)
        return *to_16_bits(rows, self.format.group_size), None


@dataclass(frozen=True)
class Fp4Matrix:
    """4-bit floats, which are stored in 8 bits because no stock CPU kernel takes them."""

    stored: QuantizedMatrix
    inputs: int
    outputs: int
    format: Format

    @classmethod
    def of(cls, node: ir.Node, stored: QuantizedMatrix) -> "Fp4Matrix":
        if stored.format.bits != 8 or stored.format.has_zero_points:
            raise unsupported(node, f"is marked {FP4_MARK}, but has other levels")
        return cls(stored, stored.inputs, stored.outputs, Format(stored.format.group_size, bits=4))

    def read(self, first: int, count: int) -> _Rows:
        levels, scales, _ = self.stored.read(first, count)
        if (indices := to_fp4(levels)) is None:
            raise ModelError(
                f"{self.stored.levels.name} is damaged, as it is not MXFP4: pull the model again"
            )
        return indices, scales, None


@dataclass(frozen=True)
class RotatedMatrix:
    """Weights whose inputs come from a Rotate node, which the Linear then stands for too."""

    stored: QuantizedMatrix
    inputs: int
    outputs: int
    format: Format

    @classmethod
    def of(cls, node: ir.Node) -> "RotatedMatrix":
        stored = QuantizedMatrix.of(node)
        bits = 6 if SIX_BIT_MARK in node.metadata_props and stored.format.bits == 8 else stored.format.bits
        if stored.zero_points is not None or stored.format.group_size != GROUP or stored.inputs % GROUP:
            raise unsupported(node, f"has rotated inputs, but not symmetric weights in groups of {GROUP}")
        return cls(stored, stored.inputs, stored.outputs, Format(GROUP, bits, is_rotated=True))

    def read(self, first: int, count: int) -> _Rows:
        levels, scales, _ = self.stored.read(first, count)
        if not fits_rotated(levels, scales, self.format.bits):
            raise ModelError(
                f"{self.stored.levels.name} is damaged, as it is off its grid: pull the model again"
            )
        return levels, scales, None


StoredMatrix = QuantizedMatrix | HalfMatrix | Fp4Matrix | RotatedMatrix


def matrix_of(node: ir.Node | None) -> StoredMatrix | None:
    """None unless the node is a matmul that Linear can do. A fixed operand need not be [tokens, width]."""
    if node is None or node.op_type not in ("MatMul", "MatMulNBits") or is_fixed(node.inputs[0]):
        return None
    if node.op_type == "MatMul":
        return HalfMatrix.of(node)
    return RotatedMatrix.of(node) if rotation_of(node.inputs[0]) else QuantizedMatrix.of(node)


def rotation_of(value: ir.Value | None) -> ir.Node | None:
    node = producer_of(value, "Rotate")
    return node if node and node.domain == "lastword.functions" else None


@dataclass(frozen=True)
class PackedLinear:
    """Stored matrices with the same inputs, one above the other. Each starts a new panel."""

    input_name: str
    parts: tuple[StoredMatrix, ...]

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.parts[0].format.packed_shape(self.attributes["outputs"], self.parts[0].inputs)

    @property
    def attributes(self) -> dict[str, int]:
        return _attributes(self.parts[0], sum(part.outputs for part in self.parts))

    def pack_into(self, packed: NDArray[np.uint8]) -> None:
        above = 0
        for part in self.parts:
            rows = _rows_at_once(part)
            for first in range(0, part.outputs, rows):
                part.format.pack(*part.read(first, rows), packed, (above + first) // PANEL)
            above += part.outputs


@dataclass(frozen=True)
class PackedExperts:
    """A matrix for each expert. `stored` has them all, one above the other."""

    input_name: str
    stored: StoredMatrix
    count: int
    is_gated: bool
    """Its stored rows are a gate's and an up's in turn. Packed, the gates come first."""

    @property
    def outputs(self) -> int:
        return self.stored.outputs // self.count

    @property
    def shape(self) -> tuple[int, ...]:
        return self.count, *self.stored.format.packed_shape(self.outputs, self.stored.inputs)

    @property
    def attributes(self) -> dict[str, int]:
        return _attributes(self.stored, self.outputs)

    def pack_into(self, packed: NDArray[np.uint8]) -> None:
        parts, at_once = 2 if self.is_gated else 1, _rows_at_once(self.stored)
        for expert, first in itertools.product(range(self.count), range(0, self.outputs, at_once)):
            count = min(at_once, self.outputs - first)
            levels, scales, zero_points = self.stored.read(expert * self.outputs + first, count)
            for part in range(parts):
                rows, panel = slice(part, None, parts), (part * self.outputs + first) // parts // PANEL
                its_points = None if zero_points is None else zero_points[rows]
                self.stored.format.pack(levels[rows], scales[rows], its_points, packed[expert], panel)


PackedMatrix = PackedLinear | PackedExperts


def _rows_at_once(matrix: StoredMatrix) -> int:
    """Whole pairs of panels, since a gate and an up may share them."""
    return 2 * PANEL * math.ceil(_WEIGHTS_AT_ONCE / (2 * PANEL * max(1, matrix.inputs)))


def _attributes(matrix: StoredMatrix, outputs: int) -> dict[str, int]:
    format = {name: int(value) for name, value in asdict(matrix.format).items()}
    return {"inputs": matrix.inputs, "outputs": outputs} | format


def can_stack(upper: StoredMatrix, lower: StoredMatrix) -> bool:
    return (upper.inputs, upper.format) == (lower.inputs, lower.format) and upper.outputs % PANEL == 0


def pack_all(matrices: Sequence[PackedMatrix], threads: int = 1) -> dict[str, NDArray[np.uint8]]:
    """Lays the matrices end to end, so that huge pages can hold them all."""
    memory = allocate((sum(math.prod(matrix.shape) for matrix in matrices),), np.uint8, huge_pages=True)
    packed = {}
    for matrix in matrices:
        size = math.prod(matrix.shape)
        packed[matrix.input_name], memory = memory[:size].reshape(matrix.shape), memory[size:]
    with ThreadPoolExecutor(min(threads, _MOST_THREADS), "packing") as pool:
        list(pool.map(lambda matrix: matrix.pack_into(packed[matrix.input_name]), matrices))
    return packed
