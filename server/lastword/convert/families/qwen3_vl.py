"""Qwen3-VL's decoder, which is a Qwen3 with no windows. convert/towers/qwen3_vl.py builds the rest."""

from lastword.convert.families import qwen3
from lastword.convert.layers.builder import Builder
from lastword.convert.layers.decoder import read_decoder_config, text_half
from lastword.convert.layers.rope import for_text_alone, rope_section
from lastword.modelfiles.settings import Settings

MODEL_TYPES = ("qwen3_vl", "qwen3_vl_text")

Config = qwen3.Config


def read_config(settings: Settings) -> Config:
    if settings.text("model_type") == "qwen3_vl":
        settings = text_half(settings)
    settings = settings.with_defaults(
        head_dim=128, max_position_embeddings=128_000, num_key_value_heads=32, rope_theta=500_000
    )
    settings.require("hidden_act", "silu", "swish")
    common = read_decoder_config(settings, for_text_alone(rope_section(settings)))
    bias = settings.flag("attention_bias", False)
    return Config(**vars(common), windows=(None,) * common.layers, attention_bias=bias)


def build(builder: Builder, config: Config) -> None:
    builder.checkpoint.skip(r"\bvisual\.")
    qwen3.build(builder, config)
