"""The pieces that a decoder's layers are made of, each read from the checkpoint and added to the graph."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from lastword.convert.architecture import Architecture
from lastword.convert.graph_writer import MICROSOFT, GraphWriter
from lastword.convert.layers.linear import Matrix, write_matrix
from lastword.convert.sources.checkpoint import Checkpoint

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Blocks:
    graph: GraphWriter
    checkpoint: Checkpoint
    model: Architecture
    precision: str

    def read_linear(self, name: str, outputs: int, inputs: int, has_bias: bool) -> list[Floats]:
        """A linear layer's weights, and its bias if it has one."""
        weights = self.checkpoint.read(f"{name}.weight", outputs, inputs)
        return [weights, self.checkpoint.read(f"{name}.bias", outputs)] if has_bias else [weights]

    def read_gain(self, name: str, size: int) -> Floats:
        return self.checkpoint.read(f"{name}.weight", size) + np.float32(self.model.gain_offset)

    def linear(self, name: str, x: ir.Value, weights: Floats, bias: Floats | None = None) -> ir.Value:
        graph = self.graph
        y = write_matrix(graph, name, weights, self.precision).multiply(name, x)
        return y if bias is None else graph.op(f"{name}/biased", "Add", y, graph.weight(f"{name}.bias", bias))

    def vocabulary_matrix(self, name: str, *, is_table: bool) -> Matrix:
        weights = self.checkpoint.read(f"{name}.weight", self.model.vocabulary, self.model.width)
        return write_matrix(self.graph, name, weights, self.precision, is_table=is_table)

    def norm(self, name: str, x: ir.Value) -> ir.Value:
        epsilon = self.model.norm_epsilon
        return self.graph.op(name, "SimplifiedLayerNormalization", x, self._gain(name), epsilon=epsilon)

    def add_and_norm(self, name: str, stream: ir.Value, update: ir.Value | None) -> tuple[ir.Value, ir.Value]:
        """Gives the residual stream with the update added, and its RMS norm."""
        if update is None:
            return stream, self.norm(name, stream)
        normed, mean, deviation, total = self.graph.node(
            name,
            f"{MICROSOFT}.SkipSimplifiedLayerNormalization",
            *(stream, update, self._gain(name)),
            epsilon=self.model.norm_epsilon,
            output_count=4,
        ).outputs
        mean.name = deviation.name = ""
        return total, normed

    def mlp(self, name: str, x: ir.Value) -> ir.Value:
        graph, model = self.graph, self.model

        def project(part: str, x: ir.Value, inputs: int, outputs: int) -> ir.Value:
            layer = f"{name}.{part}_proj"
            return self.linear(layer, x, *self.read_linear(layer, outputs, inputs, model.mlp_bias))

        if model.fused_checkpoint:
            both = self.checkpoint.read(f"{name}.gate_up_proj.weight", 2 * model.mlp_width, model.width)
            gate = self.linear(f"{name}.gate_proj", x, both[: model.mlp_width])
            up = self.linear(f"{name}.up_proj", x, both[model.mlp_width :])
        else:
            gate, up = (project(part, x, model.width, model.mlp_width) for part in ("gate", "up"))
        gated = graph.op(f"{name}.gated", "Mul", self._activation(name, gate), up)
        return project("down", gated, model.mlp_width, model.width)

    def _activation(self, name: str, gate: ir.Value) -> ir.Value:
        graph = self.graph
        if self.model.gelu_gate:
            return graph.op(f"{name}.gelu", "Gelu", gate, approximate="tanh")
        return graph.op(f"{name}.silu", "Mul", gate, graph.op(f"{name}.sigmoid", "Sigmoid", gate))

    def _gain(self, name: str) -> ir.Value:
        return self.graph.weight(f"{name}.weight", self.read_gain(name, self.model.width))
