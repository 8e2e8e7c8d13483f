"""Qwen3-VL's mixtures of experts. The language model alone is a Qwen3 mixture with no windows."""

from lastword.convert.families import qwen3_moe
from lastword.convert.layers.builder import Builder
from lastword.convert.layers.decoder import text_half
from lastword.convert.layers.rope import for_text_alone, rope_section
from lastword.modelfiles.settings import Settings

MODEL_TYPES = ("qwen3_vl_moe", "qwen3_vl_moe_text")

Config = qwen3_moe.Config


def read_config(settings: Settings) -> Config:
    if settings.text("model_type") == "qwen3_vl_moe":
        settings = text_half(settings)
    settings = settings.with_defaults(
        intermediate_size=5632,
        max_position_embeddings=128_000,
        moe_intermediate_size=1408,
        num_experts=60,
        num_experts_per_tok=4,
        num_key_value_heads=16,
        rope_theta=500_000,
        tie_word_embeddings=True,
    ).with_values(norm_topk_prob=True, use_sliding_window=False)
    return qwen3_moe.read_config(settings, for_text_alone(rope_section(settings)))


def build(builder: Builder, config: Config) -> None:
    builder.checkpoint.skip(r"\bvisual\.")
    qwen3_moe.build(builder, config)
