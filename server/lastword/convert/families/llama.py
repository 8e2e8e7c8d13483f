"""Llama and SmolLM2: pre-norm layers of grouped-query attention and a SwiGLU MLP."""

from dataclasses import dataclass

from lastword.convert.layers.attention import Attention, KVCache
from lastword.convert.layers.builder import Builder
from lastword.convert.layers.decoder import Decoder, DecoderConfig, read_decoder_config
from lastword.convert.layers.mlp import GatedMLP, silu
from lastword.convert.layers.norms import ResidualStream, RMSNorm
from lastword.modelfiles.settings import Settings

MODEL_TYPES = ("llama",)


@dataclass(frozen=True)
class Config(DecoderConfig):
    attention_bias: bool
    mlp_bias: bool


def read_config(settings: Settings) -> Config:
    settings.require("hidden_act", "silu", "swish")
    return Config(
        **vars(read_decoder_config(settings.with_defaults(max_position_embeddings=2048))),
        attention_bias=settings.flag("attention_bias", False),
        mlp_bias=settings.flag("mlp_bias", False),
    )


def build(builder: Builder, config: Config) -> None:
    model = Decoder(builder, config)
    attention = Attention(model, config.heads, config.rope)
    mlp = GatedMLP(builder, config.width, config.mlp_width, silu, bias=config.mlp_bias)
    norm = RMSNorm(builder, config.width, config.norm_epsilon)

    stream = ResidualStream(model.embed("model.embed_tokens"), norm)
    for index in builder.layers:
        layer = f"model.layers.{index}"
        x = stream.normed(f"{layer}.input_layernorm")
        qkv = attention.qkv(f"{layer}.self_attn", x, bias=config.attention_bias)
        x = attention.attend(f"{layer}.self_attn", qkv, KVCache(index))
        stream.add(attention.output(f"{layer}.self_attn", x, bias=config.attention_bias))
        x = stream.normed(f"{layer}.post_attention_layernorm")
        stream.add(mlp(f"{layer}.mlp", x))
    model.output_logits(stream.normed("model.norm"))
