"""BERT: learned positions and token types, and post-norm layers of bidirectional attention and a GELU MLP."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from lastword.convert.graph_writer import MICROSOFT
from lastword.convert.layers.builder import Builder
from lastword.convert.layers.encoder import Encoder, EncoderConfig, read_encoder_config
from lastword.convert.layers.linear import linear, read_matrix
from lastword.convert.layers.norms import layer_norm_of_sum
from lastword.modelfiles.settings import Settings

MODEL_TYPES = ("bert",)

# Each adds the bias as well.
_ACTIVATIONS = {"gelu": "BiasGelu", "gelu_new": "FastGelu", "gelu_pytorch_tanh": "FastGelu"}


@dataclass(frozen=True)
class Config(EncoderConfig):
    token_types: int
    activation: str
    norm_epsilon: float


def read_config(settings: Settings) -> Config:
    settings.require("position_embedding_type", "absolute")
    settings.forbid("auto_map")
    return Config(
        **vars(read_encoder_config(settings)),
        token_types=settings.count("type_vocab_size", 2),
        activation=_ACTIVATIONS[settings.choice("hidden_act", tuple(_ACTIVATIONS), "gelu")],
        norm_epsilon=settings.number("layer_norm_eps", 1e-12),
    )


def build(builder: Builder, config: Config) -> None:
    graph, model = builder.graph, Bert(builder, config, "bert.")
    one = ir.tensor(np.ones(1, np.int64))
    ones = graph.op("ones", "ConstantOfShape", graph.op("shape", "Shape", model.ids), value=one)
    positions = graph.op("positions", "CumSum", ones, graph.constant("token_axis", 1), exclusive=1)
    positions = model.unpad("positions", positions)
    states = model.encode(positions, model.unpad("types", model.input("token_type_ids")))
    if config.is_cross_encoder:
        model.output_score(model.classify(states, f"{model.prefix}pooler.dense", "classifier"))
    else:
        model.output_states(states)


class Bert(Encoder):
    """The layers, which BERT's relatives share."""

    config: Config

    def __init__(self, builder: Builder, config: Config, prefix: str) -> None:
        super().__init__(builder, config)
        # A checkpoint that was saved with a head keeps the encoder under its family's name.
        self.prefix = prefix if f"{prefix}embeddings.word_embeddings.weight" in builder.checkpoint else ""
        builder.checkpoint.skip(".")  # it may hold the heads of other tasks, under any name

    def encode(self, positions: ir.Value, types: ir.Value) -> ir.Value:
        """Gives the last hidden states, padded."""
        x = self._embed(f"{self.prefix}embeddings", positions, types)
        for index in self.builder.layers:
            layer = f"{self.prefix}encoder.layer.{index}"
            x = self._mlp(layer, self._attention(f"{layer}.attention", x))
        return self.pad("states", x)

    def classify(self, states: ir.Value, pooler: str, classifier: str) -> ir.Value:
        """Always fp32: the head is small, and every score goes through it."""
        builder, graph, width = self.builder, self.builder.graph, self.config.width

        def dense(name: str, x: ir.Value, outputs: int) -> ir.Value:
            weights = builder.copy_weight(f"{name}.weight", outputs, width)
            return graph.op(name, "Gemm", x, weights, builder.copy_weight(f"{name}.bias", outputs), transB=1)

        first = graph.op("first_token", "Gather", states, graph.constant("first", 0), axis=1)
        return dense(classifier, graph.op("pooled", "Tanh", dense(pooler, first, width)), 1)

    def _embed(self, name: str, positions: ir.Value, types: ir.Value) -> ir.Value:
        config, exact = self.config, self.builder.exact

        def look_up(builder: Builder, table: str, rows: int, ids: ir.Value) -> ir.Value:
            table = f"{name}.{table}_embeddings"
            return read_matrix(builder, table, rows, config.width, is_table=True).look_up(table, ids)

        words = look_up(self.builder, "word", config.vocabulary, self.unpad("ids", self.ids))
        types = look_up(exact, "token_type", config.token_types, types)
        return self._norm(name, words, types, look_up(exact, "position", config.positions, positions))

    def _attention(self, name: str, x: ir.Value) -> ir.Value:
        builder, width = self.builder, self.config.width
        parts = [f"{name}.self.{part}" for part in ("query", "key", "value")]
        biases = np.concatenate([builder.checkpoint.read(f"{part}.bias", width) for part in parts])
        qkv = [self.pad(part, linear(builder, part, x, width, width)) for part in parts]
        attended = self.unpad(name, self.attend(f"{name}.self", qkv, biases))
        return self._output(f"{name}.output", attended, width, residual=x)

    def _mlp(self, name: str, x: ir.Value) -> ir.Value:
        builder, config, dense = self.builder, self.config, f"{name}.intermediate.dense"
        up = linear(builder, dense, x, config.width, config.mlp_width)
        bias = builder.copy_weight(f"{dense}.bias", config.mlp_width)
        hidden = builder.graph.op(f"{name}.intermediate", f"{MICROSOFT}.{config.activation}", up, bias)
        return self._output(f"{name}.output", hidden, config.mlp_width, residual=x)

    def _output(self, name: str, x: ir.Value, inputs: int, *, residual: ir.Value) -> ir.Value:
        builder, width = self.builder, self.config.width
        x = linear(builder, f"{name}.dense", x, inputs, width)
        x = builder.graph.op(f"{name}/biased", "Add", x, builder.copy_weight(f"{name}.dense.bias", width))
        return self._norm(name, x, residual)

    def _norm(self, name: str, *terms: ir.Value) -> ir.Value:
        size, epsilon = self.config.width, self.config.norm_epsilon
        return layer_norm_of_sum(self.builder, f"{name}.LayerNorm", *terms, size=size, epsilon=epsilon)
