"""Per-layer embeddings: each layer takes in a small vector of its own for the token.

Their table may be larger than all of the layers together, but a token reads only one row of it.
"""

from dataclasses import dataclass, replace

import onnx_ir as ir

from lastword.convert.layers.decoder import Decoder
from lastword.convert.layers.linear import linear, read_matrix
from lastword.convert.layers.mlp import gelu_tanh
from lastword.convert.layers.norms import RMSNorm


@dataclass(frozen=True)
class LayerTable:
    rows: int
    width: int
    """Of one layer's part of a row."""


class LayerEmbeddings:
    def __init__(self, model: Decoder, table: LayerTable, norm: RMSNorm, embedded: ir.Value) -> None:
        """A layer's vector is its part of the token's row, plus a projection of `embedded`, over root 2."""
        self._builder, self._norm, self._width = model.builder, norm, table.width
        builder, graph, layers = model.builder, model.builder.graph, model.config.layers

        name = "model.embed_tokens_per_layer"
        row = read_matrix(builder, name, table.rows, layers * table.width, is_table=True).look_up(
            name, model.ids
        )
        row = model.scaled(f"{name}/scaled", row, (table.width / 2) ** 0.5)

        x = linear(builder, "model.per_layer_model_projection", embedded, norm.size, layers * table.width)
        # transformers divides this by the root of the model's width, which is to enlarge the norm's epsilon.
        name, norm = "model.per_layer_projection_norm", replace(norm, epsilon=norm.epsilon * norm.size)
        x = norm.of_parts(name, x, layers, norm.read_gain(name, table.width) * 0.5**0.5)

        name = "model.per_layer_inputs"
        x = graph.op(f"{name}/joined", "Add", x, row)
        self._vectors = graph.node(name, "Split", x, axis=-1, num_outputs=layers, output_count=layers).outputs

    def update(self, layer: str, index: int, x: ir.Value) -> ir.Value:
        """What the layer adds to the stream, x, which gates its vector."""
        builder, name = self._builder, f"{layer}.per_layer_input_gate"
        gate = gelu_tanh(builder.graph, name, linear(builder, name, x, self._norm.size, self._width))
        x = builder.graph.op(f"{name}.gated", "Mul", gate, self._vectors[index])
        x = linear(builder, f"{layer}.per_layer_projection", x, self._width, self._norm.size)
        return self._norm(f"{layer}.post_per_layer_input_norm", x)
