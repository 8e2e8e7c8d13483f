"""Phi-3 and Phi-4: Q, K and V in one tensor, gate and up in another, partial RoPE and a sliding window."""

from dataclasses import dataclass
from functools import partial

import onnx_ir as ir

from lastword.convert.families import llama
from lastword.convert.layers.builder import Builder
from lastword.convert.layers.decoder import DecoderConfig, Windows, read_decoder_config, read_windows
from lastword.convert.layers.linear import read_linear
from lastword.convert.layers.mlp import GatedMLP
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
    model = llama.Llama(builder, config)
    model.stack(model.attention.fused_qkv, partial(_fused_mlp, model.mlp), config.windows)


def _fused_mlp(mlp: GatedMLP, name: str, x: ir.Value) -> ir.Value:
    [both] = read_linear(mlp.builder, f"{name}.gate_up_proj", mlp.width, 2 * mlp.mlp_width)
    return mlp.of_weights(name, x, [both[: mlp.mlp_width]], [both[mlp.mlp_width :]])
