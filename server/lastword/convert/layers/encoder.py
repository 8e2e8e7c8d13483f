"""What all encoders share: the usual part of config.json, the graph's inputs, and unpadding.

The names are the ecosystem's. `input_ids`, `attention_mask` and any `token_type_ids` are [batch, tokens], and
`EncoderOutput` lists the outputs.

Inside, the activations are [real tokens of the whole batch, width]. Only attention sees padding, so texts
of different lengths share the matmuls, which are most of the work, and waste none of them.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import onnx_ir as ir

from lastword.convert.graph_writer import MICROSOFT, Floats, GraphWriter
from lastword.convert.layers.builder import Builder
from lastword.convert.layers.decoder import Heads
from lastword.convert.layers.linear import read_matrix
from lastword.convert.layers.mlp import gelu_tanh, silu
from lastword.modelfiles.encoder_output import EncoderOutput, count_labels
from lastword.modelfiles.model_config import check_buildable
from lastword.modelfiles.settings import Settings

TOKENS = ("batch_size", "sequence_length")

Activation = Callable[[GraphWriter, str, ir.Value], ir.Value]


def gelu(graph: GraphWriter, name: str, x: ir.Value) -> ir.Value:
    return graph.op(f"{name}.gelu", "Gelu", x)


def relu(graph: GraphWriter, name: str, x: ir.Value) -> ir.Value:
    return graph.op(f"{name}.relu", "Relu", x)


def tanh(graph: GraphWriter, name: str, x: ir.Value) -> ir.Value:
    return graph.op(name, "Tanh", x)


_ACTIVATIONS = {
    "gelu": gelu,
    "gelu_new": gelu_tanh,
    "gelu_pytorch_tanh": gelu_tanh,
    "relu": relu,
    "silu": silu,
    "swish": silu,
}


@dataclass(frozen=True)
class EncoderConfig:
    output: EncoderOutput
    """`pull` sets it, from more files than config.json."""
    labels: int
    vocabulary: int
    positions: int
    layers: int
    width: int
    heads: int
    mlp_width: int

    @property
    def equal_heads(self) -> Heads:
        """They share the width, and each has its own keys."""
        return Heads(self.heads, self.heads, self.width // self.heads)


def read_encoder_config(settings: Settings) -> EncoderConfig:
    for name in ("is_decoder", "is_causal", "add_cross_attention"):
        settings.require(name, False)
    check_buildable(settings)
    width, heads = settings.count("hidden_size"), settings.count("num_attention_heads")
    if width % heads:
        raise settings.error("num_attention_heads", "must divide hidden_size")
    settings.require("head_dim", width // heads)
    return EncoderConfig(
        output=EncoderOutput.STATES,
        labels=count_labels(settings),
        vocabulary=settings.count("vocab_size"),
        positions=settings.count("max_position_embeddings"),
        layers=settings.count("num_hidden_layers"),
        width=width,
        heads=heads,
        mlp_width=settings.count("intermediate_size"),
    )


def read_activation(settings: Settings, name: str, default: str = "gelu") -> Activation:
    return _ACTIVATIONS[settings.choice(name, tuple(_ACTIVATIONS), default)]


def with_aliases(settings: Settings, **aliases: str) -> Settings:
    """For a family that has names of its own for the usual settings."""
    return settings.with_values(
        **{name: settings.count(own) for name, own in aliases.items() if own in settings}
    )


def renamed(parts: Mapping[str, str]) -> Callable[[str], str]:
    """For a family whose tensors are another's, but for these parts of their names."""
    pattern = re.compile(rf"\b({'|'.join(map(re.escape, parts))})\b")
    return lambda name: pattern.sub(lambda found: parts[found[0]], name)


class Encoder:
    def __init__(self, builder: Builder, config: EncoderConfig) -> None:
        self.builder, self.config, graph = builder, config, builder.graph
        self.ids, mask = self.input("input_ids"), self.input("attention_mask")
        self.mask = graph.op("mask", "Cast", mask, to=ir.DataType.INT32)
        self._places = graph.op("places", "Transpose", graph.op("real", "NonZero", mask))  # [real tokens, 2]
        flat = graph.op("flat_mask", "Reshape", mask, graph.constant("flat", [-1]))
        counts = graph.op("real_so_far", "CumSum", flat, graph.constant("flat_axis", 0))
        rows = graph.op("flat_rows", "Sub", counts, graph.constant("one", 1))
        # Padding repeats the token before it, so not even a NaN can cross from one text to another.
        self._rows = graph.op("rows", "Reshape", rows, graph.op("mask_shape", "Shape", mask))

    def input(self, name: str) -> ir.Value:
        return self.builder.graph.input(name, ir.DataType.INT64, TOKENS)

    def unpad(self, name: str, x: ir.Value) -> ir.Value:
        """Takes [batch, tokens, ...] to [real tokens, ...]."""
        return self.builder.graph.op(f"{name}/packed", "GatherND", x, self._places)

    def pad(self, name: str, x: ir.Value) -> ir.Value:
        return self.builder.graph.op(f"{name}/padded", "Gather", x, self._rows)

    def embed_words(self, name: str) -> ir.Value:
        ids, config = self.unpad("ids", self.ids), self.config
        return read_matrix(self.builder, name, config.vocabulary, config.width, is_table=True).look_up(
            name, ids
        )

    def embed_exactly(self, name: str, rows: int, ids: ir.Value) -> ir.Value:
        """For a small table, such as that of positions."""
        return read_matrix(self.builder.exact, name, rows, self.config.width, is_table=True).look_up(
            name, ids
        )

    def attend(self, name: str, qkv: Iterable[ir.Value], biases: Floats) -> ir.Value:
        """Plain bidirectional attention, from and to padded values. It adds the biases of Q, K and V."""
        graph = self.builder.graph
        inputs = (*qkv, graph.weight(f"{name}.bias", biases), self.mask)
        return graph.op(name, f"{MICROSOFT}.MultiHeadAttention", *inputs, num_heads=self.config.heads)
