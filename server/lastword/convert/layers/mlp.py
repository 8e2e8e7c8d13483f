"""The gated MLP, and its activations."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from lastword.convert.graph_writer import Floats, GraphWriter
from lastword.convert.layers.builder import Builder
from lastword.convert.layers.linear import FLOAT_TYPES, read_linear, write_linear
from lastword.convert.layers.smoothing import smoothing_factors
from lastword.kernels.packing import PANEL

_MASSIVE = 8  # times the median neuron. In SmolLM2 the massive ones are at 15 to 60, and most layers end at 3


def silu(graph: GraphWriter, name: str, x: ir.Value) -> ir.Value:
    return graph.op(f"{name}.silu", "Mul", x, graph.op(f"{name}.sigmoid", "Sigmoid", x))


def gelu_tanh(graph: GraphWriter, name: str, x: ir.Value) -> ir.Value:
    return graph.op(f"{name}.gelu", "Gelu", x, approximate="tanh")


@dataclass(frozen=True)
class GatedMLP:
    builder: Builder
    width: int
    mlp_width: int
    activation: Callable[[GraphWriter, str, ir.Value], ir.Value]
    bias: bool = False

    def __call__(self, name: str, x: ir.Value) -> ir.Value:
        gate, up = (
            read_linear(self.builder, f"{name}.{part}_proj", self.width, self.mlp_width, bias=self.bias)
            for part in ("gate", "up")
        )
        return self.of_weights(name, x, gate, up)

    def of_weights(self, name: str, x: ir.Value, gate: list[Floats], up: list[Floats]) -> ir.Value:
        """`gate` and `up` are as `read_linear` gives them, and may be changed."""
        builder = self.builder
        down = read_linear(builder, f"{name}.down_proj", self.mlp_width, self.width, bias=self.bias)
        if builder.precision in FLOAT_TYPES or not (massive := _massive_neurons(x, gate[0], up[0])):
            return self._write(builder, name, x, gate, up, down)
        apart = [_take_out(array, massive) for array in gate], [_take_out(array, massive) for array in up]
        halves, columns = replace(builder, precision="fp16"), _take_out(down[0].T, massive).T
        few = self._write(halves, f"{name}.massive", x, *apart, [columns])
        return builder.graph.op(f"{name}/whole", "Add", self._write(builder, name, x, gate, up, down), few)

    def _write(self, builder: Builder, name: str, x: ir.Value, *parts: list[Floats]) -> ir.Value:
        gate = write_linear(builder, f"{name}.gate_proj", x, *parts[0])
        up = write_linear(builder, f"{name}.up_proj", x, *parts[1])
        gated = builder.graph.op(f"{name}.gated", "Mul", self.activation(builder.graph, name, gate), up)
        return write_linear(builder, f"{name}.down_proj", gated, *parts[2])


def _massive_neurons(x: ir.Value, gate: Floats, up: Floats) -> list[int]:
    """The neurons with the largest weights, if some stand far out. They are not to be quantised.

    In a few layers, such neurons add thousands to the first token's hidden state, which makes it an attention
    sink. Later ones take that away again, and what they leave is mostly the rounding error of both.
    """
    factors = smoothing_factors(x)
    gains = np.ones(gate.shape[1], np.float32) if factors is None else factors**4
    sizes = np.prod([np.sqrt(np.einsum("ni,ni,i->n", rows, rows, gains)) for rows in (gate, up)], axis=0)
    if sizes.max() <= _MASSIVE * np.median(sizes):
        return []
    return sorted(map(int, np.argsort(sizes, kind="stable")[-PANEL:]))


def _take_out(array: Floats, rows: list[int]) -> Floats:
    taken = array[rows]
    array[rows] = 0
    return taken
