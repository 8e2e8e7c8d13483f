"""What all decoders share: the usual part of config.json, the graph's inputs, the embedding and the head.

The graph has the form that ONNX Runtime's own tools use, so that they can run it too. Inputs: `input_ids`
[batch, new] and `attention_mask` [batch, past + new]. Output: `logits` [batch, new, vocabulary]. A layer with
state adds the inputs and outputs that carry it.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import onnx_ir as ir

from lastword.convert.layers.builder import Builder
from lastword.convert.layers.linear import Matrix, read_matrix
from lastword.convert.layers.rope import Rope, RopeChange, read_rope, rope_section, rotary_size
from lastword.core.errors import ModelError
from lastword.modelfiles.model_config import check_buildable
from lastword.modelfiles.settings import Settings

_MOST_POSITIONS = 1 << 24  # above this, float32 cannot tell one position from the next
# A model that was saved without its head, or with an image encoder, has its layers under another prefix.
_BODY = re.compile(r"^(model\.|language_model\.)*(?=embed_tokens|per_layer_|layers\.|(embedding_)?norm\.)")
_TOKENS = ("batch_size", "sequence_length")

FULL, SLIDING = "full_attention", "sliding_attention"

Windows = tuple[int | None, ...]
"""How many tokens each layer sees, the current one included. None means all."""


@dataclass(frozen=True)
class Heads:
    queries: int
    kv: int
    size: int


@dataclass(frozen=True)
class DecoderConfig:
    vocabulary: int
    layers: int
    width: int
    mlp_width: int
    heads: Heads
    positions: int
    norm_epsilon: float
    tied_head: bool
    rope: Rope

    def __post_init__(self) -> None:
        if self.positions > _MOST_POSITIONS:
            raise ModelError(
                f"{self.positions:,} positions are more than float32 can count: "
                "lower max_position_embeddings in config.json, or the RoPE scale"
            )

    def with_rope(self, change: RopeChange) -> Self:
        return replace(self, rope=self.rope.changed(change), positions=int(self.positions * change.scale))


def read_decoder_config(
    settings: Settings, rope: Settings | None = None, *, partial_rotary: bool = False
) -> DecoderConfig:
    """`rope` is the section that describes the rotary embedding, if not the usual one."""
    rope = rope or rope_section(settings)
    settings.require("rope_interleaved", False)
    check_buildable(settings)

    width, queries = settings.count("hidden_size"), settings.count("num_attention_heads")
    kv = settings.count("num_key_value_heads", queries)
    head_size = settings.count("head_dim", width // queries)
    if queries % kv:
        raise settings.error("num_key_value_heads", "must divide num_attention_heads")
    rotation = read_rope(rope, settings, rotary_size(rope, settings, head_size, partial_rotary))
    return DecoderConfig(
        vocabulary=settings.count("vocab_size"),
        layers=settings.count("num_hidden_layers"),
        width=width,
        mlp_width=settings.count("intermediate_size"),
        heads=Heads(queries, kv, head_size),
        positions=max(settings.count("max_position_embeddings"), rotation.reach),
        norm_epsilon=settings.number("rms_norm_eps", 1e-6),
        tied_head=settings.flag("tie_word_embeddings", False),
        rope=rotation,
    )


def text_half(settings: Settings) -> Settings:
    """The decoder's settings, in a model that also sees images. The outer ones say if the head is tied."""
    check_buildable(settings)
    text = settings.section("text_config")
    if "tie_word_embeddings" in settings:
        return text.with_values(tie_word_embeddings=settings.flag("tie_word_embeddings", False))
    return text


def read_layer_types(settings: Settings, kinds: tuple[str, ...], usual: Callable[[int], str]) -> list[str]:
    """`usual` is asked about each layer where config.json has no `layer_types`."""
    layers = settings.count("num_hidden_layers")
    if "layer_types" in settings:
        return settings.choices("layer_types", kinds, length=layers)
    return [usual(layer) for layer in range(layers)]


def read_windows(settings: Settings, usually_slides: Callable[[int], bool]) -> Windows:
    kinds = read_layer_types(settings, (FULL, SLIDING), lambda at: SLIDING if usually_slides(at) else FULL)
    return tuple(settings.count("sliding_window") if kind == SLIDING else None for kind in kinds)


class Decoder:
    _tied_head: Matrix | None

    def __init__(self, builder: Builder, config: DecoderConfig) -> None:
        self.builder, self.config, graph = builder, config, builder.graph
        builder.checkpoint.rename(lambda name: _BODY.sub("model.", name).removeprefix("language_model."))
        builder.checkpoint.skip(r"lm_head\.weight$|rotary_emb\.inv_freq$")  # these may repeat other values
        self.ids = graph.input("input_ids", ir.DataType.INT64, _TOKENS)
        mask = graph.input("attention_mask", ir.DataType.INT64, ("batch_size", "total_sequence_length"))

        one = graph.constant("one", 1)
        counts = graph.op("mask/counts", "ReduceSum", mask, graph.constant("token_axis", [1]), keepdims=0)
        last = graph.op("mask/last", "Sub", counts, one)
        self.total_length = graph.op("mask/total", "Gather", graph.op("mask/shape", "Shape", mask), one)
        self.attention_lengths = (
            graph.op("seqlens_k", "Cast", last, to=ir.DataType.INT32),
            graph.op("total_length", "Cast", self.total_length, to=ir.DataType.INT32),
        )

    def embed(self, name: str, *, scale: float = 1.0) -> ir.Value:
        graph, config = self.builder.graph, self.config
        is_tied = config.tied_head and not self.builder.checkpoint.has_own_head()
        table = read_matrix(
            self.builder, name, config.vocabulary, config.width, is_table=True, is_tied=is_tied
        )
        self._tied_head = table if is_tied else None
        x = table.look_up(name, self.ids)
        if scale == 1:
            return x
        return graph.op(f"{name}/scaled", "Mul", x, graph.constant("embedding_scale", scale))

    def output_logits(self, x: ir.Value, *, scale: float = 1.0, cap: float | None = None) -> None:
        """With a soft cap they are cap * tanh(logits / cap)."""
        builder, config = self.builder, self.config
        head = self._tied_head or read_matrix(builder, "lm_head", config.vocabulary, config.width)
        x = self.scaled("lm_head/scaled", head.multiply("lm_head", x), scale / (cap or 1))
        if cap:
            x = self.scaled("lm_head/capped", builder.graph.op("lm_head/tanh", "Tanh", x), cap)
        builder.graph.output(x, "logits", (*_TOKENS, config.vocabulary))

    def scaled(self, name: str, x: ir.Value, factor: float) -> ir.Value:
        graph = self.builder.graph
        return x if factor == 1 else graph.op(name, "Mul", x, graph.constant(f"{name}.factor", factor))
