"""Phi-3 and Phi-4: Q, K and V in one tensor, gate and up in another, partial RoPE and a sliding window."""

from dataclasses import dataclass

import onnx_ir as ir

from lastword.convert.layers.attention import Attention, KVCache
from lastword.convert.layers.builder import Builder
from lastword.convert.layers.decoder import Decoder, DecoderConfig, Windows, read_decoder_config, read_windows
from lastword.convert.layers.linear import read_linear, write_linear
from lastword.convert.layers.mlp import GatedMLP, silu
from lastword.convert.layers.norms import ResidualStream, RMSNorm
from lastword.convert.layers.rope import rope_section
from lastword.modelfiles.settings import Settings

MODEL_TYPES = ("phi3",)


@dataclass(frozen=True)
class Config(DecoderConfig):
    windows: Windows


def read_config(settings: Settings) -> Config:
    settings = settings.with_defaults(
        max_position_embeddings=4096, original_max_position_embeddings=4096, rms_norm_eps=1e-5
    )
    settings.require("hidden_act", "silu", "swish")
    rope = rope_section(settings)
    if rope.text("rope_type", rope.text("type", "default")) in ("su", "yarn"):
        rope = rope.with_values(rope_type="longrope")  # which the first releases called so
    common = read_decoder_config(settings, rope, partial_rotary=True)
    return Config(**vars(common), windows=read_windows(settings, lambda layer: "sliding_window" in settings))


def build(builder: Builder, config: Config) -> None:
    model = Decoder(builder, config)
    attention = Attention(model, config.heads, config.rope)
    mlp = GatedMLP(builder, config.width, config.mlp_width, silu)
    norm = RMSNorm(builder, config.width, config.norm_epsilon)

    stream = ResidualStream(model.embed("model.embed_tokens"), norm)
    for index in builder.layers:
        layer = f"model.layers.{index}"
        x = stream.normed(f"{layer}.input_layernorm")
        qkv = attention.fused_qkv(f"{layer}.self_attn", x)
        x = attention.attend(f"{layer}.self_attn", qkv, KVCache(index, config.windows[index]))
        stream.add(attention.output(f"{layer}.self_attn", x))
        x = stream.normed(f"{layer}.post_attention_layernorm")
        stream.add(_fused_mlp(mlp, f"{layer}.mlp", x))
    model.output_logits(stream.normed("model.norm"))


def _fused_mlp(mlp: GatedMLP, name: str, x: ir.Value) -> ir.Value:
    [both] = read_linear(mlp.builder, f"{name}.gate_up_proj", mlp.width, 2 * mlp.mlp_width)
    gate = write_linear(mlp.builder, f"{name}.gate_proj", x, both[: mlp.mlp_width])
    up = write_linear(mlp.builder, f"{name}.up_proj", x, both[mlp.mlp_width :])
    return mlp.down(name, gate, up)
