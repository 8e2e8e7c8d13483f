"""Gemma 3: local and global layers, each kind with its own RoPE, Q and K norms, four norms a layer, GeGLU."""

from dataclasses import dataclass

from lastword.convert.layers.attention import Attention, KVCache
from lastword.convert.layers.builder import Builder
from lastword.convert.layers.decoder import Decoder, DecoderConfig, Windows, read_decoder_config, read_windows
from lastword.convert.layers.mlp import GatedMLP, gelu_tanh
from lastword.convert.layers.norms import ResidualStream, RMSNorm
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


def read_config(settings: Settings) -> Config:
    if settings.text("model_type") == "gemma3":  # which also sees images: we build its language model alone
        settings = settings.section("text_config")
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
    settings.forbid("attn_logit_softcapping", "final_logit_softcapping")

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
    )


def build(builder: Builder, config: Config) -> None:
    builder.checkpoint.skip(r"\b(vision_tower|multi_modal_projector)\.")
    graph, model = builder.graph, Decoder(builder, config)
    full = Attention(model, config.heads, config.rope, scale=config.attention_scale)
    local = Attention(
        model, config.heads, config.local_rope, scale=config.attention_scale, tables="cache_window"
    )
    mlp = GatedMLP(builder, config.width, config.mlp_width, gelu_tanh)
    norm = RMSNorm(builder, config.width, config.norm_epsilon, gain_offset=1.0)

    x = model.embed("model.embed_tokens")
    x = graph.op("model.embed_tokens/scaled", "Mul", x, graph.constant("embedding_scale", config.width**0.5))
    stream = ResidualStream(x, norm)
    for index in builder.layers:
        layer, window = f"model.layers.{index}", config.windows[index]
        attention = local if window else full
        x = stream.normed(f"{layer}.input_layernorm")
        qkv = attention.normed_qkv(f"{layer}.self_attn", x, norm, bias=config.attention_bias)
        x = attention.attend(f"{layer}.self_attn", qkv, KVCache(index, window))
        x = attention.output(f"{layer}.self_attn", x, bias=config.attention_bias)
        stream.add(norm(f"{layer}.post_attention_layernorm", x))
        x = mlp(f"{layer}.mlp", stream.normed(f"{layer}.pre_feedforward_layernorm"))
        stream.add(norm(f"{layer}.post_feedforward_layernorm", x))
    model.output_logits(stream.normed("model.norm"))
