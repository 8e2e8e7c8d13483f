"""LFM2 and LFM2.5: most layers mix tokens with a short convolution between two gates. The rest attend."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import onnx_ir as ir

from lastword.convert.layers.attention import Attention, KVCache
from lastword.convert.layers.builder import Builder
from lastword.convert.layers.causal_conv import causal_conv
from lastword.convert.layers.decoder import (
    FULL,
    Decoder,
    DecoderConfig,
    read_decoder_config,
    read_layer_types,
)
from lastword.convert.layers.linear import linear
from lastword.convert.layers.mlp import GatedMLP, silu
from lastword.convert.layers.norms import ResidualStream, RMSNorm
from lastword.modelfiles.settings import Settings

MODEL_TYPES = ("lfm2",)

_CONV = "conv"
_PROJECTIONS = {"w1": "gate_proj", "w3": "up_proj", "w2": "down_proj"}


@dataclass(frozen=True)
class Config(DecoderConfig):
    layer_types: tuple[str, ...]
    taps: int
    conv_bias: bool


def read_config(settings: Settings) -> Config:
    return read_layers(settings.with_values(intermediate_size=_mlp_width(settings)))


def _mlp_width(settings: Settings) -> int:
    width = settings.count("block_ff_dim" if "block_ff_dim" in settings else "intermediate_size")
    if not settings.flag("block_auto_adjust_ff_dim", True):
        return width
    width = int(settings.number("block_ffn_dim_multiplier", 1) * (2 * width // 3))
    return width + -width % settings.count("block_multiple_of", 256)


def read_layers(settings: Settings) -> Config:
    settings = settings.with_defaults(num_key_value_heads=8, max_position_embeddings=128_000, rope_theta=1e6)
    settings = settings.with_values(
        rms_norm_eps=settings.number("norm_eps", 1e-5),
        tie_word_embeddings=settings.flag("tie_embedding", settings.flag("tie_word_embeddings", True)),
    )

    def usual_type(layer: int) -> str:
        return _CONV if "full_attn_idxs" in settings and layer not in settings.ids("full_attn_idxs") else FULL

    kinds = read_layer_types(settings, (FULL, _CONV), usual_type)
    if FULL not in kinds:
        raise settings.error("layer_types", f"must give some layer {FULL}")
    return Config(
        **vars(read_decoder_config(settings)),
        layer_types=tuple(kinds),
        taps=settings.count("conv_L_cache", 3, least=2),
        conv_bias=settings.flag("conv_bias", False),
    )


def build(builder: Builder, config: Config) -> None:
    stack(builder, config, [GatedMLP(builder, config.width, config.mlp_width, silu)] * config.layers)


def stack(builder: Builder, config: Config, mlps: list[Callable[[str, ir.Value], ir.Value]]) -> None:
    builder.checkpoint.rename(lambda name: re.sub(r"\bw[123]\b", lambda part: _PROJECTIONS[part[0]], name))
    model = Decoder(builder, config)
    attention = Attention(model, config.heads, config.rope)
    norm = RMSNorm(builder, config.width, config.norm_epsilon)

    stream = ResidualStream(model.embed("model.embed_tokens"), norm)
    for index in builder.layers:
        layer = f"model.layers.{index}"
        x = stream.normed(f"{layer}.operator_norm")
        if config.layer_types[index] == _CONV:
            stream.add(_gated_conv(builder, config, f"{layer}.conv", x, index))
        else:
            name = f"{layer}.self_attn"
            x = attention.attend(
                name, attention.normed_qkv(name, x, norm, norm_name="layernorm"), KVCache(index)
            )
            stream.add(attention.output(name, x, projection="out_proj"))

        stream.add(mlps[index](f"{layer}.feed_forward", stream.normed(f"{layer}.ffn_norm")))
    model.output_logits(stream.normed("model.embedding_norm"))


def _gated_conv(builder: Builder, config: Config, name: str, x: ir.Value, layer: int) -> ir.Value:
    graph, width, bias = builder.graph, config.width, config.conv_bias
    x = linear(builder, f"{name}.in_proj", x, width, 3 * width, bias=bias)
    gate_in, gate_out, x = graph.node(
        f"{name}/parts", "Split", x, axis=-1, num_outputs=3, output_count=3
    ).outputs
    x = graph.op(f"{name}/gated_in", "Mul", gate_in, x)
    x = causal_conv(builder, f"{name}.conv", x, layer, channels=width, taps=config.taps, bias=bias)
    x = graph.op(f"{name}/gated_out", "Mul", gate_out, x)
    return linear(builder, f"{name}.out_proj", x, width, width, bias=bias)
