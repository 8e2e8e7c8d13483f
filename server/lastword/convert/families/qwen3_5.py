"""Qwen3.5, 3.6 and 3.8, without their head for drafts. convert/towers/qwen3_vl.py builds their tower.

Three layers in four are a gated delta net, and the fourth is attention with a gate on its result. A norm's
gain is stored less 1, but for the delta net's own.
"""

from collections.abc import Callable
from dataclasses import dataclass

import onnx_ir as ir

from lastword.convert.layers.attention import Attention, KVCache
from lastword.convert.layers.builder import Builder
from lastword.convert.layers.decoder import (
    FULL,
    Decoder,
    DecoderConfig,
    read_decoder_config,
    read_layer_types,
    text_half,
)
from lastword.convert.layers.delta_net import DeltaHeads, GatedDeltaNet, read_delta_heads
from lastword.convert.layers.mlp import GatedMLP, silu
from lastword.convert.layers.norms import ResidualStream, RMSNorm
from lastword.convert.layers.rope import for_text_alone, rope_section
from lastword.modelfiles.settings import Settings

MODEL_TYPES = ("qwen3_5", "qwen3_5_text")

_LINEAR = "linear_attention"


@dataclass(frozen=True)
class Config(DecoderConfig):
    layer_types: tuple[str, ...]
    delta_heads: DeltaHeads
    attention_bias: bool


def read_config(settings: Settings) -> Config:
    return read_text_config(text_settings(settings).with_defaults(num_key_value_heads=4))


def text_settings(settings: Settings) -> Settings:
    if "text_config" not in settings:
        return settings
    return text_half(settings.with_defaults(tie_word_embeddings=False))


def read_text_config(text: Settings) -> Config:
    text = text.with_defaults(head_dim=256, partial_rotary_factor=0.25, max_position_embeddings=32768)
    text.require("hidden_act", "silu", "swish")
    text.require("attn_output_gate", True)
    text.require("output_gate_type", "silu", "swish")  # the delta net's
    interval = text.count("full_attention_interval", 4)
    kinds = read_layer_types(text, (FULL, _LINEAR), lambda at: _LINEAR if (at + 1) % interval else FULL)
    if FULL not in kinds:
        raise text.error("layer_types", f"must give some layer {FULL}")
    return Config(
        **vars(read_decoder_config(text, for_text_alone(rope_section(text)), partial_rotary=True)),
        layer_types=tuple(kinds),
        delta_heads=read_delta_heads(text),
        attention_bias=text.flag("attention_bias", False),
    )


def build(builder: Builder, config: Config) -> None:
    stack(builder, config, GatedMLP(builder, config.width, config.mlp_width, silu))


def stack(builder: Builder, config: Config, mlp: Callable[[str, ir.Value], ir.Value]) -> None:
    builder.checkpoint.skip(r"(^|\.)(visual|mtp)\.")
    model = Decoder(builder, config)
    attention = Attention(model, config.heads, config.rope)
    delta_net = GatedDeltaNet(builder, config.width, config.delta_heads, config.norm_epsilon)
    norm = RMSNorm(builder, config.width, config.norm_epsilon, gain_offset=1.0)

    stream = ResidualStream(model.embed("model.embed_tokens"), norm)
    for index in builder.layers:
        layer = f"model.layers.{index}"
        x = stream.normed(f"{layer}.input_layernorm")
        if config.layer_types[index] == _LINEAR:
            stream.add(delta_net(f"{layer}.linear_attn", x, index))
        else:
            stream.add(
                attention.gated(f"{layer}.self_attn", x, norm, KVCache(index), bias=config.attention_bias)
            )

        stream.add(mlp(f"{layer}.mlp", stream.normed(f"{layer}.post_attention_layernorm")))
    model.output_logits(stream.normed("model.norm"))
