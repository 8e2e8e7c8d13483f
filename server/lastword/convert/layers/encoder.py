"""What all encoders share: the usual part of config.json, the graph's inputs and outputs, and unpadding.

The names are the ecosystem's. `input_ids`, `attention_mask` and any `token_type_ids` are [batch, tokens]. An
encoder gives `last_hidden_state` [batch, tokens, width], and a cross-encoder `logits` [batch, 1].

Inside, the activations are [real tokens of the whole batch, width]. Only attention sees padding, so texts
of different lengths share the matmuls, which are most of the work, and waste none of them.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import onnx_ir as ir

from lastword.convert.graph_writer import MICROSOFT, Floats
from lastword.convert.layers.builder import Builder
from lastword.modelfiles.model_config import check_buildable
from lastword.modelfiles.settings import Settings

_TOKENS = ("batch_size", "sequence_length")


@dataclass(frozen=True)
class EncoderConfig:
    is_cross_encoder: bool
    vocabulary: int
    positions: int
    layers: int
    width: int
    heads: int
    mlp_width: int


def read_encoder_config(settings: Settings) -> EncoderConfig:
    for name in ("is_decoder", "is_causal", "add_cross_attention"):
        settings.require(name, False)
    check_buildable(settings)
    width, heads = settings.count("hidden_size"), settings.count("num_attention_heads")
    if width % heads:
        raise settings.error("num_attention_heads", "must divide hidden_size")
    return EncoderConfig(
        is_cross_encoder=is_cross_encoder(settings),
        vocabulary=settings.count("vocab_size"),
        positions=settings.count("max_position_embeddings"),
        layers=settings.count("num_hidden_layers"),
        width=width,
        heads=heads,
        mlp_width=settings.count("intermediate_size"),
    )


def has_head(settings: Settings, *heads: str) -> bool:
    names = settings.raw("architectures")
    return isinstance(names, list) and any(str(name).endswith(heads) for name in names)


def is_cross_encoder(settings: Settings) -> bool:
    return has_head(settings, "ForSequenceClassification")


class Encoder:
    def __init__(self, builder: Builder, config: EncoderConfig) -> None:
        self.builder, self.config, graph = builder, config, builder.graph
        self.ids, mask = self.input("input_ids"), self.input("attention_mask")
        self._mask = graph.op("mask", "Cast", mask, to=ir.DataType.INT32)
        self._places = graph.op("places", "Transpose", graph.op("real", "NonZero", mask))  # [real tokens, 2]
        flat = graph.op("flat_mask", "Reshape", mask, graph.constant("flat", [-1]))
        counts = graph.op("real_so_far", "CumSum", flat, graph.constant("flat_axis", 0))
        rows = graph.op("flat_rows", "Sub", counts, graph.constant("one", 1))
        # Padding repeats the token before it, so not even a NaN can cross from one text to another.
        self._rows = graph.op("rows", "Reshape", rows, graph.op("mask_shape", "Shape", mask))

    def input(self, name: str) -> ir.Value:
        return self.builder.graph.input(name, ir.DataType.INT64, _TOKENS)

    def unpad(self, name: str, x: ir.Value) -> ir.Value:
        """Takes [batch, tokens, ...] to [real tokens, ...]."""
        return self.builder.graph.op(f"{name}/packed", "GatherND", x, self._places)

    def pad(self, name: str, x: ir.Value) -> ir.Value:
        return self.builder.graph.op(f"{name}/padded", "Gather", x, self._rows)

    def attend(self, name: str, qkv: Iterable[ir.Value], biases: Floats) -> ir.Value:
        """Bidirectional attention, from and to padded values. It adds the biases of Q, K and V."""
        graph = self.builder.graph
        inputs = (*qkv, graph.weight(f"{name}.bias", biases), self._mask)
        return graph.op(name, f"{MICROSOFT}.MultiHeadAttention", *inputs, num_heads=self.config.heads)

    def output_states(self, states: ir.Value) -> None:
        self.builder.graph.output(states, "last_hidden_state", (*_TOKENS, self.config.width))

    def output_score(self, score: ir.Value) -> None:
        self.builder.graph.output(score, "logits", (_TOKENS[0], 1))
