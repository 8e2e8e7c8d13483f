"""OLMo 3: norms after attention and the MLP, Q and K normed across heads, and mostly windows."""

from dataclasses import dataclass

from lastword.convert.layers.attention import Attention, KVCache
from lastword.convert.layers.builder import Builder
from lastword.convert.layers.decoder import (
    FULL,
    SLIDING,
    Decoder,
    DecoderConfig,
    Windows,
    read_decoder_config,
    read_windows,
)
from lastword.convert.layers.mlp import GatedMLP, silu
from lastword.convert.layers.norms import ResidualStream, RMSNorm
from lastword.convert.layers.rope import Rope, read_rope, rope_section
from lastword.modelfiles.settings import Settings

MODEL_TYPES = ("olmo3",)


@dataclass(frozen=True)
class Config(DecoderConfig):
    windows: Windows
    local_rope: Rope
    """YaRN and a RoPE scale leave this one alone."""
    attention_bias: bool


def read_config(settings: Settings) -> Config:
    settings = settings.with_defaults(
        max_position_embeddings=2048, rms_norm_eps=1e-5, rope_theta=500_000, sliding_window=4096
    )
    settings.require("hidden_act", "silu", "swish")
    ropes = settings.section("rope_parameters")
    if "rope_theta" in ropes:  # transformers 5 at first wrote only the section of the layers with no window
        sections = {FULL: settings.raw("rope_parameters"), SLIDING: {"rope_theta": ropes.raw("rope_theta")}}
        settings = settings.with_values(rope_parameters=sections)
    common = read_decoder_config(settings, rope_section(settings, FULL))
    local_rope = settings.section("rope_parameters").section(SLIDING)
    return Config(
        **vars(common),
        windows=read_windows(settings, lambda layer: (layer + 1) % 4 > 0),
        local_rope=read_rope(local_rope, settings, common.heads.size),
        attention_bias=settings.flag("attention_bias", False),
    )


def build(builder: Builder, config: Config) -> None:
    model, bias = Decoder(builder, config), config.attention_bias
    full = Attention(model, config.heads, config.rope)
    local = Attention(model, config.heads, config.local_rope, tables="cache_window")
    mlp = GatedMLP(builder, config.width, config.mlp_width, silu)
    norm = RMSNorm(builder, config.width, config.norm_epsilon)

    stream = ResidualStream(model.embed("model.embed_tokens"), norm)
    for index in builder.layers:
        layer, window = f"model.layers.{index}", config.windows[index]
        attention = local if window else full
        name, x = f"{layer}.self_attn", stream.total(f"{layer}/input")
        q, k, v = (attention.project(name, part, x, bias=bias) for part in "qkv")
        q, k = (
            attention.norm_across_heads(name, "q", q, norm),
            attention.norm_across_heads(name, "k", k, norm),
        )
        x = attention.attend(name, [q, k, v], KVCache(index, window))
        stream.add(norm(f"{layer}.post_attention_layernorm", attention.output(name, x, bias=bias)))

        x = mlp(f"{layer}.mlp", stream.total(f"{layer}/attended"))
        stream.add(norm(f"{layer}.post_feedforward_layernorm", x))
    model.output_logits(stream.normed("model.norm"))
