"""Linear layers and embeddings: how a weight matrix is stored and applied at each precision."""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import ml_dtypes
import numpy as np
import onnx_ir as ir
from numpy.typing import DTypeLike, NDArray

from lastword.convert.graph_writer import MICROSOFT, Floats, GraphWriter
from lastword.convert.layers.builder import Builder, Calibration
from lastword.convert.layers.rotation import rotated
from lastword.convert.layers.smoothing import smoothed, smoothing_factors
from lastword.convert.quantize import (
    Quantized,
    rows_in_a_piece,
    to_4_bits,
    to_8_bits,
    to_fine_8_bits,
    to_rotated,
)
from lastword.core.errors import ModelError
from lastword.kernels.packing import SIX_BIT_MARK
from lastword.kernels.rotation import GROUP

FLOAT_TYPES: dict[str, DTypeLike] = {"fp32": np.float32, "fp16": np.float16, "bf16": ml_dtypes.bfloat16}
QKV = (".qkv_proj", ".q_proj", ".k_proj", ".v_proj")
# At int4 with no calibration these keep 8 bits. Q, K and V cost 7% in size and save a third of the KL.
_SENSITIVE = ("lm_head", *QKV)


class Matrix(Protocol):
    """Weights [outputs, inputs], which have been written to the graph's data file."""

    def multiply(self, name: str, x: ir.Value) -> ir.Value:
        """Takes [..., inputs] to [..., outputs]."""

    def look_up(self, name: str, ids: ir.Value) -> ir.Value:
        """Takes [...] to [..., inputs]. Only for a matrix that was written as a table."""


def linear(
    builder: Builder, name: str, x: ir.Value, inputs: int, outputs: int, *, bias: bool = False
) -> ir.Value:
    matrix = read_matrix(builder, name, outputs, inputs, smoothing=smoothing_factors(x))
    y = matrix.multiply(name, x)
    return _biased(builder.graph, name, y, builder.checkpoint.read(f"{name}.bias", outputs)) if bias else y


def read_linear(
    builder: Builder, name: str, inputs: int, outputs: int, *, bias: bool = False
) -> list[Floats]:
    """The weights [outputs, inputs] and any bias, for a layer that joins, splits or pads them."""
    weights = builder.checkpoint.read(f"{name}.weight", outputs, inputs)
    return [weights, builder.checkpoint.read(f"{name}.bias", outputs)] if bias else [weights]


def write_linear(
    builder: Builder, name: str, x: ir.Value, weights: Floats, bias: Floats | None = None
) -> ir.Value:
    matrix = _reserve(builder, name, *weights.shape, smoothing=smoothing_factors(x))
    matrix.write(weights)
    y = matrix.multiply(name, x)
    return y if bias is None else _biased(builder.graph, name, y, bias)


def read_matrix(
    builder: Builder,
    name: str,
    rows: int,
    columns: int,
    *,
    is_table: bool = False,
    is_tied: bool = False,
    smoothing: Floats | None = None,
) -> Matrix:
    """A table is only looked up, unless it is tied to the head.

    It is read in pieces, since an embedding or a head can be many times the size of a layer.
    """
    pieces = builder.checkpoint.pieces(f"{name}.weight", rows, columns, rows=rows_in_a_piece(columns))
    matrix = _reserve(builder, name, rows, columns, is_table=is_table, is_tied=is_tied, smoothing=smoothing)
    for piece in pieces:
        matrix.write(piece)
    return matrix


def to_floats(name: str, weights: Floats, precision: str) -> NDArray[Any]:
    if precision == "fp16" and max(weights.max(), -weights.min()) > np.finfo(np.float16).max:
        raise ModelError(f"{name} has weights too large for fp16: choose another precision")
    return weights.astype(FLOAT_TYPES[precision], copy=False)


def _biased(graph: GraphWriter, name: str, y: ir.Value, bias: Floats) -> ir.Value:
    return graph.op(f"{name}/biased", "Add", y, graph.weight(f"{name}.bias", bias))


def _reserve(
    builder: Builder,
    name: str,
    outputs: int,
    inputs: int,
    *,
    is_table: bool = False,
    is_tied: bool = False,
    smoothing: Floats | None = None,
) -> "_Float | _Quantized":
    """Whatever the weights are stored as, the activations that go in and come out are float32."""
    graph, shape = builder.graph, (outputs, inputs)
    rotates = inputs % GROUP == 0 and not builder.feeds_routers and (is_tied or not is_table)
    match builder.precision:
        case "fp32" | "fp16" | "bf16":
            return _Float(graph, name, shape, builder.precision, is_table=is_table)
        case "int6" | "int4" if builder.calibration and rotates and not (is_table or name == "lm_head"):
            return _Calibrated(graph, name, shape, builder.calibration)
        case "int4" if not (is_table or name.endswith(_SENSITIVE)):
            return _Quantized(graph, name, shape, to_4_bits)
        case "int4" | "int8" if builder.feeds_routers and not (is_table or name == "lm_head"):
            return _Quantized(graph, name, shape, to_fine_8_bits)
        case "int4" | "int6" | "int8":
            return (
                _Rotated(graph, name, shape, smoothing)
                if rotates
                else _Quantized(graph, name, shape, to_8_bits)
            )
    raise ModelError(
        f"there is no precision {builder.precision}: choose int8, int6, int4, bf16, fp16 or fp32"
    )


class _Float:
    def __init__(
        self, graph: GraphWriter, name: str, shape: tuple[int, int], precision: str, *, is_table: bool
    ) -> None:
        self._graph, self._name = graph, name
        self._precision, self._is_half, self._is_table = precision, precision != "fp32", is_table
        self._has_row_per_output = is_table or self._is_half  # a load packs halves a few rows at a time
        dtype = FLOAT_TYPES[precision]
        self._stream = graph.stream(
            f"{name}.weight", dtype, shape if self._has_row_per_output else shape[::-1]
        )
        self._weights = self._stream.value

    def write(self, rows: Floats) -> None:
        if self._has_row_per_output:
            self._stream.write(to_floats(self._name, rows, self._precision))
        else:
            self._stream.write_columns(rows.T)

    def multiply(self, name: str, x: ir.Value) -> ir.Value:
        weights = self._weights
        if self._has_row_per_output:
            weights = self._graph.op(f"{name}/transposed", "Transpose", weights, perm=[1, 0])
        return self._graph.op(name, "MatMul", x, self._widened(name, weights))

    def look_up(self, name: str, ids: ir.Value) -> ir.Value:
        assert self._is_table
        return self._widened(name, self._graph.op(name, "Gather", self._weights, ids))

    def _widened(self, name: str, value: ir.Value) -> ir.Value:
        """CPUs have no stock fp16 matmul, and ONNX Runtime folds a weight's Cast once, at load."""
        if not self._is_half:
            return value
        return self._graph.op(f"{name}/widened", "Cast", value, to=ir.DataType.FLOAT)


class QuantizedWeights:
    """[..., outputs, inputs], quantised and written some rows at a time."""

    def __init__(
        self, graph: GraphWriter, name: str, shape: tuple[int, ...], quantize: Callable[[Floats], Quantized]
    ) -> None:
        self._quantize = quantize
        row = quantize(np.zeros((1, shape[-1]), np.float32))  # which shows the form of every row
        self.bits, self.group_size = row.bits, row.group_size
        self._streams = [
            graph.stream(f"{name}.{role}", array.dtype, (*shape[:-1], *array.shape[1:]))
            for role, array in row.arrays().items()
        ]
        self.levels, *self.scaling = (stream.value for stream in self._streams)

    def write(self, rows: Floats) -> None:
        for stream, array in zip(self._streams, self._quantize(rows).arrays().values(), strict=True):
            stream.write(array)


class _Quantized(QuantizedWeights):
    def __init__(
        self, graph: GraphWriter, name: str, shape: tuple[int, int], quantize: Callable[[Floats], Quantized]
    ) -> None:
        super().__init__(graph, name, shape, quantize)
        self._graph = graph
        self._outputs, self._inputs = shape

    def multiply(self, name: str, x: ir.Value) -> ir.Value:
        # At accuracy level 4 stock kernels round x to 8 bits. At 0 they are exact, and several times slower.
        return self._graph.op(
            name,
            f"{MICROSOFT}.MatMulNBits",
            *(x, self.levels, *self.scaling),
            K=self._inputs,
            N=self._outputs,
            bits=self.bits,
            block_size=self.group_size,
            accuracy_level=4,
        )

    def look_up(self, name: str, ids: ir.Value) -> ir.Value:
        assert self.bits == 8
        graph = self._graph
        padding = -self._inputs % self.group_size
        table = graph.reshaped(f"{name}.table", self.levels, (self._outputs, self._inputs + padding))
        rows = graph.op(
            name,
            f"{MICROSOFT}.GatherBlockQuantized",
            table,
            ids,
            *self.scaling,
            bits=8,
            block_size=self.group_size,
        )
        if not padding:
            return rows
        bounds = {"starts": 0, "ends": self._inputs, "axes": -1}
        constants = (graph.constant(f"{name}.{role}", [value]) for role, value in bounds.items())
        return graph.op(f"{name}/unpadded", "Slice", rows, *constants)


class _Rotated(_Quantized):
    """For 8-bit arithmetic. The weights are rotated, and so must their inputs be."""

    def __init__(
        self, graph: GraphWriter, name: str, shape: tuple[int, int], smoothing: Floats | None
    ) -> None:
        super().__init__(graph, name, shape, partial(to_rotated, bits=8))
        self._smoothing = smoothing

    def write(self, rows: Floats) -> None:
        super().write(rows if self._smoothing is None else rows * self._smoothing)

    def multiply(self, name: str, x: ir.Value) -> ir.Value:
        if self._smoothing is not None:
            x = smoothed(self._graph, name, x)
        return super().multiply(name, rotated(self._graph, name, x))

    def look_up(self, name: str, ids: ir.Value) -> ir.Value:
        return rotated(self._graph, name, super().look_up(name, ids))


class _Calibrated(_Quantized):
    """Rotated too, but smoothed and rounded as the calibration says."""

    def __init__(
        self, graph: GraphWriter, name: str, shape: tuple[int, int], calibration: Calibration
    ) -> None:
        super().__init__(graph, name, shape, partial(calibration.quantize, name))
        self._calibration = calibration
        self._marks = {SIX_BIT_MARK: "1"} if calibration.bits(name) == 6 else {}

    def multiply(self, name: str, x: ir.Value) -> ir.Value:
        x = self._calibration.smoothed(self._graph, name, x)
        y = super().multiply(name, rotated(self._graph, name, x))
        if node := y.producer():
            node.metadata_props.update(self._marks)
        return y
