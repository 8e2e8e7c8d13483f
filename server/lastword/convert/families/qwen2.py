"""Qwen2 and Qwen2.5: biases on Q, K and V, and a window on the later layers if it is turned on."""

from dataclasses import dataclass

from lastword.convert.layers.attention import Attention, KVCache
from lastword.convert.layers.builder import Builder
from lastword.convert.layers.decoder import Decoder, DecoderConfig, Windows, read_decoder_config, read_windows
from lastword.convert.layers.mlp import GatedMLP, silu
from lastword.convert.layers.norms import ResidualStream, RMSNorm
from lastword.modelfiles.settings import Settings

MODEL_TYPES = ("qwen2",)


@dataclass(frozen=True)
class Config(DecoderConfig):
    windows: Windows


def read_config(settings: Settings) -> Config:
    settings = settings.with_defaults(
        max_position_embeddings=32_768, num_key_value_heads=32, sliding_window=4096
    )
    settings.require("hidden_act", "silu", "swish")
    common = read_decoder_config(settings)
    if not (settings.flag("use_sliding_window", False) and "sliding_window" in settings):
        return Config(**vars(common), windows=(None,) * common.layers)
    first = settings.count("max_window_layers", 28, least=0)
    return Config(**vars(common), windows=read_windows(settings, lambda layer: layer >= first))


def build(builder: Builder, config: Config) -> None:
    model = Decoder(builder, config)
    attention = Attention(model, config.heads, config.rope)
    mlp = GatedMLP(builder, config.width, config.mlp_width, silu)
    norm = RMSNorm(builder, config.width, config.norm_epsilon)

    stream = ResidualStream(model.embed("model.embed_tokens"), norm)
    for index in builder.layers:
        layer = f"model.layers.{index}"
        x = stream.normed(f"{layer}.input_layernorm")
        qkv = attention.qkv(f"{layer}.self_attn", x, bias=True)
        x = attention.attend(f"{layer}.self_attn", qkv, KVCache(index, config.windows[index]))
        stream.add(attention.output(f"{layer}.self_attn", x))
        x = stream.normed(f"{layer}.post_attention_layernorm")
        stream.add(mlp(f"{layer}.mlp", x))
    model.output_logits(stream.normed("model.norm"))
