"""BERT: learned positions and token types, and post-norm layers of bidirectional attention and a GELU MLP."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from lastword.convert.graph_writer import MICROSOFT
from lastword.convert.layers.builder import Builder
from lastword.convert.layers.encoder import (
    Activation,
    Encoder,
    EncoderConfig,
    gelu,
    read_activation,
    read_encoder_config,
    tanh,
)
from lastword.convert.layers.encoder_heads import EncoderHeads
from lastword.convert.layers.linear import linear
from lastword.convert.layers.mlp import gelu_tanh
from lastword.convert.layers.norms import layer_norm_of_sum
from lastword.modelfiles.encoder_output import EncoderOutput
from lastword.modelfiles.settings import Settings

MODEL_TYPES = ("bert",)

_WITH_BIAS: dict[Activation, str] = {gelu: "BiasGelu", gelu_tanh: "FastGelu"}


@dataclass(frozen=True)
class Config(EncoderConfig):
    token_types: int
    activation: Activation
    norm_epsilon: float


@dataclass(frozen=True)
class HeadLayout:
    """The tensors and activations of a family's heads."""

    pooler: str
    classifier: str
    transform: str
    """The masked-LM head's dense layer, which its norm and its decoder follow."""
    transform_norm: str
    decoder: str
    transform_activation: Activation
    pooler_activation: Activation = tanh


def read_config(settings: Settings) -> Config:
    settings.require("position_embedding_type", "absolute")
    settings.forbid("auto_map")
    return Config(
        **vars(read_encoder_config(settings)),
        token_types=settings.count("type_vocab_size", 2),
        activation=read_activation(settings, "hidden_act"),
        norm_epsilon=settings.number("layer_norm_eps", 1e-12),
    )


def build(builder: Builder, config: Config) -> None:
    model = Bert(builder, config, "bert.")
    states = model.encode(model.count_positions(), model.unpad("types", model.input("token_type_ids")))
    layout = HeadLayout(
        pooler=f"{model.prefix}pooler.dense",
        classifier="classifier",
        transform="cls.predictions.transform.dense",
        transform_norm="cls.predictions.transform.LayerNorm",
        decoder="cls.predictions.decoder",
        transform_activation=config.activation,
    )
    model.output(states, layout)


class Bert(Encoder):
    """The layers and heads, which BERT's relatives share."""

    config: Config

    def __init__(self, builder: Builder, config: Config, *prefixes: str) -> None:
        super().__init__(builder, config)
        # A checkpoint that was saved with a head keeps the encoder under its family's name.
        words = "embeddings.word_embeddings"
        self.prefix = next((name for name in prefixes if f"{name}{words}.weight" in builder.checkpoint), "")
        self.words = f"{self.prefix}{words}"
        builder.checkpoint.skip(".")  # it may hold the heads of other tasks, under any name

    def count_positions(self) -> ir.Value:
        graph, one = self.builder.graph, ir.tensor(np.ones(1, np.int64))
        ones = graph.op("ones", "ConstantOfShape", graph.op("shape", "Shape", self.ids), value=one)
        positions = graph.op("positions", "CumSum", ones, graph.constant("token_axis", 1), exclusive=1)
        return self.unpad("positions", positions)

    def encode(self, positions: ir.Value, types: ir.Value | None) -> ir.Value:
        """Gives the last hidden states."""
        x = self.embed(positions, types)
        for index in self.builder.layers:
            layer = f"{self.prefix}encoder.layer.{index}"
            attended = self.self_attention(f"{layer}.attention", x)
            x = self._mlp(layer, self._add(f"{layer}.attention.output", attended, self.config.width, x))
        return x

    def embed(self, positions: ir.Value | None, types: ir.Value | None) -> ir.Value:
        name, config, terms = f"{self.prefix}embeddings", self.config, [self.embed_words(self.words)]
        if types:
            terms.append(self.embed_exactly(f"{name}.token_type_embeddings", config.token_types, types))
        if positions:
            terms.append(self.embed_exactly(f"{name}.position_embeddings", config.positions, positions))
        return self.norm(f"{name}.LayerNorm", *terms)

    def self_attention(self, name: str, x: ir.Value) -> ir.Value:
        builder, width = self.builder, self.config.width
        parts = [f"{name}.self.{part}" for part in ("query", "key", "value")]
        biases = np.concatenate([builder.checkpoint.read(f"{part}.bias", width) for part in parts])
        qkv = [self.pad(part, linear(builder, part, x, width, width)) for part in parts]
        return self.unpad(name, self.attend(f"{name}.self", qkv, biases))

    def norm(self, name: str, *terms: ir.Value) -> ir.Value:
        size, epsilon = self.config.width, self.config.norm_epsilon
        return layer_norm_of_sum(self.builder, name, *terms, size=size, epsilon=epsilon)

    def output(self, states: ir.Value, layout: HeadLayout) -> None:
        heads, builder, width = EncoderHeads(self), self.builder, self.config.width
        match self.config.output:
            case EncoderOutput.STATES:
                heads.output_states(states)
            case EncoderOutput.TEXT_LOGITS:
                pooled = heads.pool(layout.pooler, states, layout.pooler_activation)
                heads.output_text_logits(layout.classifier, pooled)
            case EncoderOutput.TOKEN_LOGITS:
                heads.output_token_logits("classifier", states)
            case EncoderOutput.VOCABULARY_LOGITS:
                x = linear(builder, layout.transform, states, width, width, bias=True)
                x = layout.transform_activation(builder.graph, layout.transform, x)
                heads.output_vocabulary_logits(
                    layout.decoder, self.words, self.norm(layout.transform_norm, x)
                )

    def _mlp(self, name: str, x: ir.Value) -> ir.Value:
        builder, config, dense = self.builder, self.config, f"{name}.intermediate.dense"
        fused = _WITH_BIAS.get(config.activation)
        up = linear(builder, dense, x, config.width, config.mlp_width, bias=not fused)
        if fused:
            bias = builder.copy_weight(f"{dense}.bias", config.mlp_width)
            hidden = builder.graph.op(f"{name}.intermediate", f"{MICROSOFT}.{fused}", up, bias)
        else:
            hidden = config.activation(builder.graph, dense, up)
        return self._add(f"{name}.output", hidden, config.mlp_width, x)

    def _add(self, name: str, update: ir.Value, inputs: int, residual: ir.Value) -> ir.Value:
        x = linear(self.builder, f"{name}.dense", update, inputs, self.config.width)
        bias = self.builder.copy_weight(f"{name}.dense.bias", self.config.width)
        return self.norm(
            f"{name}.LayerNorm", self.builder.graph.op(f"{name}/biased", "Add", x, bias), residual
        )
