"""RMSNorm and LayerNorm, and the residual stream of a pre-norm model."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from lastword.convert.graph_writer import MICROSOFT, Floats
from lastword.convert.layers.builder import Builder
from lastword.convert.layers.smoothing import note_gain


@dataclass(frozen=True)
class RMSNorm:
    builder: Builder
    size: int
    epsilon: float
    gain_offset: float = 0.0
    has_gain: bool = True

    def __call__(self, name: str, x: ir.Value) -> ir.Value:
        graph, gain = self.builder.graph, self.read_gain(name, self.size)
        inputs = (x, graph.weight(f"{name}.weight", gain))
        return note_gain(graph.op(name, "SimplifiedLayerNormalization", *inputs, epsilon=self.epsilon), gain)

    def of_sum(self, name: str, x: ir.Value, y: ir.Value) -> tuple[ir.Value, ir.Value]:
        """Gives x + y and its norm, from one node."""
        graph, gain = self.builder.graph, self.read_gain(name, self.size)
        normed, mean, deviation, total = graph.node(
            name,
            f"{MICROSOFT}.SkipSimplifiedLayerNormalization",
            *(x, y, graph.weight(f"{name}.weight", gain)),
            epsilon=self.epsilon,
            output_count=4,
        ).outputs
        mean.name = deviation.name = ""
        return total, note_gain(normed, gain)

    def of_parts(self, name: str, x: ir.Value, parts: int, gain: Floats) -> ir.Value:
        """Norms each of x's parts alone, such as its heads."""
        graph = self.builder.graph
        split = graph.op(f"{name}/split", "Reshape", x, graph.constant(f"{name}.split", [0, -1, len(gain)]))
        inputs = (split, graph.weight(f"{name}.weight", gain))
        normed = graph.op(name, "SimplifiedLayerNormalization", *inputs, epsilon=self.epsilon)
        joined_shape = graph.constant(f"{name}.joined", [0, -1, parts * len(gain)])
        return graph.op(f"{name}/joined", "Reshape", normed, joined_shape)

    def read_gain(self, name: str, size: int) -> Floats:
        if not self.has_gain:
            return np.ones(size, np.float32)
        return self.builder.checkpoint.read(f"{name}.weight", size) + np.float32(self.gain_offset)


class ResidualStream:
    """An update waits for the next norm, whose node adds it."""

    def __init__(self, start: ir.Value, norm: RMSNorm) -> None:
        self._terms = [start]
        self._norm = norm

    def add(self, update: ir.Value) -> None:
        self._terms.append(update)

    def normed(self, name: str) -> ir.Value:
        if len(self._terms) == 1:
            return self._norm(name, *self._terms)
        total, normed = self._norm.of_sum(name, *self._terms)
        self._terms = [total]
        return normed

    def total(self, name: str) -> ir.Value:
        """The stream as it stands, for a layer that reads it with no norm."""
        if len(self._terms) > 1:
            self._terms = [self._norm.builder.graph.op(name, "Add", *self._terms)]
        return self._terms[0]


def layer_norm_of_sum(builder: Builder, name: str, *terms: ir.Value, size: int, epsilon: float) -> ir.Value:
    roles = ("gamma", "beta") if f"{name}.gamma" in builder.checkpoint else ("weight", "bias")
    scale, shift = (builder.copy_weight(f"{name}.{role}", size) for role in roles)
    # On the CPU, SkipLayerNormalization is several times slower than its parts.
    x = builder.graph.op(f"{name}/sum", "Sum", *terms)
    return builder.graph.op(name, "LayerNormalization", x, scale, shift, epsilon=epsilon)
