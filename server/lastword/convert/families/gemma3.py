"""Gemma 3: Gemma 2's layers, with Q and K norms, and a RoPE of their own for those with a window."""

from dataclasses import dataclass

import onnx_ir as ir

from lastword.convert.families import gemma2
from lastword.convert.layers.attention import Attention, KVCache
from lastword.convert.layers.builder import Builder
from lastword.convert.layers.decoder import DecoderConfig, Windows, read_decoder_config, read_windows
from lastword.convert.layers.rope import Rope, read_rope, rope_section
from lastword.modelfiles.settings import Settings

MODEL_TYPES = ("gemma3_text", "gemma3")


@dataclass(frozen=True)
class Config(DecoderConfig):
    windows: Windows
    local_rope: Rope
    """A RoPE scale leaves this one alone, since a window looks no further in a longer context."""
    attention_scale: float
    attention_bias: bool
    logit_cap: float | None


def read_config(settings: Settings) -> Config:
    if settings.text("model_type") == "gemma3":  # which also sees: convert/towers/ builds that part
        settings = settings.section("text_config")
        settings.forbid("final_logit_softcapping")  # which transformers applies only to a model of text
    settings = settings.with_defaults(
        vocab_size=262_208,
        num_attention_heads=8,
        num_key_value_heads=4,
        head_dim=256,
        max_position_embeddings=131_072,
        rope_theta=1_000_000,
        sliding_window=4096,
        tie_word_embeddings=True,
    )
    settings.require("hidden_activation", "gelu_pytorch_tanh")
    settings.require("use_bidirectional_attention", False)
    settings.forbid("attn_logit_softcapping")

    common = read_decoder_config(settings, rope_section(settings, "full_attention"))
    local_rope = settings.section("rope_parameters").section("sliding_attention")
    local_rope = local_rope.with_defaults(rope_theta=settings.number("rope_local_base_freq", 10_000))
    period = settings.count("sliding_window_pattern", 6)
    return Config(
        **vars(common),
        windows=read_windows(settings, lambda layer: (layer + 1) % period > 0),
        local_rope=read_rope(local_rope, settings, common.heads.size),
        attention_scale=settings.number("query_pre_attn_scalar", 256) ** -0.5,
        attention_bias=settings.flag("attention_bias", False),
        logit_cap=gemma2.read_cap(settings, "final_logit_softcapping"),
    )


def build(builder: Builder, config: Config) -> None:
    builder.checkpoint.skip(r"\b(vision_tower|multi_modal_projector)\.")
    model, bias = gemma2.Gemma(builder, config), config.attention_bias
    full = Attention(model, config.heads, config.rope, scale=config.attention_scale)
    local = Attention(
        model, config.heads, config.local_rope, scale=config.attention_scale, tables="cache_window"
    )

    def attend(name: str, x: ir.Value, cache: KVCache) -> ir.Value:
        attention = local if cache.window else full
        x = attention.attend(name, attention.normed_qkv(name, x, model.norm, bias=bias), cache)
        return attention.output(name, x, bias=bias)

    model.stack(attend, config.windows, config.logit_cap)
