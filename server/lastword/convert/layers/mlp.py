"""The gated MLP, and its activations."""

from collections.abc import Callable
from dataclasses import dataclass

import onnx_ir as ir

from lastword.convert.graph_writer import GraphWriter
from lastword.convert.layers.builder import Builder
from lastword.convert.layers.linear import linear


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
        gate = linear(self.builder, f"{name}.gate_proj", x, self.width, self.mlp_width, bias=self.bias)
        up = linear(self.builder, f"{name}.up_proj", x, self.width, self.mlp_width, bias=self.bias)
        return self.down(name, gate, up)

    def down(self, name: str, gate: ir.Value, up: ir.Value) -> ir.Value:
        graph = self.builder.graph
        gated = graph.op(f"{name}.gated", "Mul", self.activation(graph, name, gate), up)
        return linear(self.builder, f"{name}.down_proj", gated, self.mlp_width, self.width, bias=self.bias)
