"""Linear layers and embeddings: how a weight matrix is stored and applied at each precision."""

from typing import Protocol

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from lastword.convert.graph_writer import MICROSOFT, Floats, GraphWriter
from lastword.convert.layers.builder import Builder
from lastword.convert.quantize import Quantized, to_4_bits, to_8_bits
from lastword.core.errors import ModelError

# At int4 these keep 8 bits, as do tables. On SmolLM2, Q, K and V cost 7% in size and save a third of the KL.
_SENSITIVE = ("lm_head", ".qkv_proj", ".q_proj", ".k_proj", ".v_proj")


class Matrix(Protocol):
    """Weights [outputs, inputs], which have been written to the graph's data file."""

    def multiply(self, name: str, x: ir.Value) -> ir.Value:
        """Takes [..., inputs] to [..., outputs]."""

    def look_up(self, name: str, ids: ir.Value) -> ir.Value:
        """Takes [...] to [..., inputs]. Only for a matrix that was written as a table."""


def linear(
    builder: Builder, name: str, x: ir.Value, inputs: int, outputs: int, *, bias: bool = False
) -> ir.Value:
    return write_linear(builder, name, x, *read_linear(builder, name, inputs, outputs, bias=bias))


def read_linear(
    builder: Builder, name: str, inputs: int, outputs: int, *, bias: bool = False
) -> list[Floats]:
    """The weights [outputs, inputs] and any bias, for a layer that joins, splits or pads them."""
    weights = builder.checkpoint.read(f"{name}.weight", outputs, inputs)
    return [weights, builder.checkpoint.read(f"{name}.bias", outputs)] if bias else [weights]


def write_linear(
    builder: Builder, name: str, x: ir.Value, weights: Floats, bias: Floats | None = None
) -> ir.Value:
    graph = builder.graph
    y = _write_matrix(graph, name, weights, builder.precision, is_table=False).multiply(name, x)
    return y if bias is None else graph.op(f"{name}/biased", "Add", y, graph.weight(f"{name}.bias", bias))


def read_matrix(builder: Builder, name: str, rows: int, columns: int, *, is_table: bool = False) -> Matrix:
    weights = builder.checkpoint.read(f"{name}.weight", rows, columns)
    return _write_matrix(builder.graph, name, weights, builder.precision, is_table)


def _write_matrix(graph: GraphWriter, name: str, weights: Floats, precision: str, is_table: bool) -> Matrix:
    """Whatever the weights are stored as, the activations that go in and come out are float32."""
    inputs = weights.shape[1]
    match precision:
        case "fp32":
            return _Float(graph, name, weights, is_table)
        case "fp16":
            return _Float(graph, name, _to_halves(name, weights), is_table)
        case "int4" if not (is_table or name.endswith(_SENSITIVE)):
            return _Quantized(graph, name, inputs, to_4_bits(weights))
        case "int4" | "int8":
            return _Quantized(graph, name, inputs, to_8_bits(weights))
    raise ModelError(f"there is no precision {precision}: choose int8, int4, fp16 or fp32")


def _to_halves(name: str, weights: Floats) -> NDArray[np.float16]:
    if max(weights.max(), -weights.min()) > np.finfo(np.float16).max:
        raise ModelError(f"{name} has weights too large for fp16: choose another precision")
    return weights.astype(np.float16)


class _Float:
    def __init__(self, graph: GraphWriter, name: str, weights: NDArray[np.floating], is_table: bool) -> None:
        self._graph = graph
        self._is_table = is_table
        self._is_half = weights.dtype == np.float16
        self._has_row_per_output = is_table or self._is_half  # a load packs halves a few rows at a time
        self._weights = graph.weight(f"{name}.weight", weights if self._has_row_per_output else weights.T)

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


class _Quantized:
    def __init__(self, graph: GraphWriter, name: str, inputs: int, weights: Quantized) -> None:
        self._graph = graph
        self._outputs, self._inputs = len(weights.levels), inputs
        self._bits, self._group_size = weights.bits, weights.group_size
        self._levels = graph.weight(f"{name}.levels", weights.levels)
        self._scaling = [graph.weight(f"{name}.scales", weights.scales)]
        if weights.zero_points is not None:
            self._scaling.append(graph.weight(f"{name}.zero_points", weights.zero_points))

    def multiply(self, name: str, x: ir.Value) -> ir.Value:
        # At accuracy level 4 stock kernels round x to 8 bits. At 0 they are exact, and several times slower.
        return self._graph.op(
            name,
            f"{MICROSOFT}.MatMulNBits",
            *(x, self._levels, *self._scaling),
            K=self._inputs,
            N=self._outputs,
            bits=self._bits,
            block_size=self._group_size,
            accuracy_level=4,
        )

    def look_up(self, name: str, ids: ir.Value) -> ir.Value:
        assert self._bits == 8
        graph = self._graph
        padding = -self._inputs % self._group_size
        table = graph.reshaped(f"{name}.table", self._levels, (self._outputs, self._inputs + padding))
        rows = graph.op(
            name,
            f"{MICROSOFT}.GatherBlockQuantized",
            table,
            ids,
            *self._scaling,
            bits=8,
            block_size=self._group_size,
        )
        if not padding:
            return rows
        bounds = {"starts": 0, "ends": self._inputs, "axes": -1}
        constants = (graph.constant(f"{name}.{role}", [value]) for role, value in bounds.items())
        return graph.op(f"{name}/unpadded", "Slice", rows, *constants)
