"""Qwen3: each head of Q and K is normed before it is rotated. The windows are Qwen2's."""

from dataclasses import dataclass

from lastword.convert.families import qwen2
from lastword.convert.layers.attention import Attention, KVCache
from lastword.convert.layers.builder import Builder
from lastword.convert.layers.decoder import Decoder
from lastword.convert.layers.mlp import GatedMLP, silu
from lastword.convert.layers.norms import ResidualStream, RMSNorm
from lastword.modelfiles.settings import Settings

MODEL_TYPES = ("qwen3",)


@dataclass(frozen=True)
class Config(qwen2.Config):
    attention_bias: bool


def read_config(settings: Settings) -> Config:
    common = qwen2.read_config(settings.with_defaults(head_dim=128))
    return Config(**vars(common), attention_bias=settings.flag("attention_bias", False))


def build(builder: Builder, config: Config) -> None:
    model = Decoder(builder, config)
    attention = Attention(model, config.heads, config.rope)
    mlp = GatedMLP(builder, config.width, config.mlp_width, silu)
    norm = RMSNorm(builder, config.width, config.norm_epsilon)

    stream = ResidualStream(model.embed("model.embed_tokens"), norm)
    for index in builder.layers:
        layer = f"model.layers.{index}"
        x = stream.normed(f"{layer}.input_layernorm")
        qkv = attention.normed_qkv(f"{layer}.self_attn", x, norm, bias=config.attention_bias)
        x = attention.attend(f"{layer}.self_attn", qkv, KVCache(index, config.windows[index]))
        stream.add(attention.output(f"{layer}.self_attn", x, bias=config.attention_bias))
        x = stream.normed(f"{layer}.post_attention_layernorm")
        stream.add(mlp(f"{layer}.mlp", x))
    model.output_logits(stream.normed("model.norm"))
