"""Gemma 2: a window on every other layer, four norms a layer, GeGLU, and soft caps on scores and logits."""

from collections.abc import Callable
from dataclasses import dataclass

import onnx_ir as ir

from lastword.convert.layers.attention import Attention, KVCache
from lastword.convert.layers.builder import Builder
from lastword.convert.layers.decoder import Decoder, DecoderConfig, Windows, read_decoder_config, read_windows
from lastword.convert.layers.mlp import GatedMLP, gelu_tanh
from lastword.convert.layers.norms import ResidualStream, RMSNorm
from lastword.modelfiles.settings import Settings

MODEL_TYPES = ("gemma2",)


@dataclass(frozen=True)
class Config(DecoderConfig):
    windows: Windows
    attention_scale: float
    attention_bias: bool
    score_cap: float | None
    logit_cap: float | None


def read_config(settings: Settings) -> Config:
    settings = settings.with_defaults(
        vocab_size=256_000,
        num_attention_heads=8,
        num_key_value_heads=4,
        head_dim=256,
        max_position_embeddings=8192,
        sliding_window=4096,
        tie_word_embeddings=True,
        attn_logit_softcapping=50,
        final_logit_softcapping=30,
    )
    settings.require("hidden_activation", "gelu_pytorch_tanh")
    settings.require("use_bidirectional_attention", False)
    return Config(
        **vars(read_decoder_config(settings)),
        windows=read_windows(settings, lambda layer: layer % 2 == 0),
        attention_scale=settings.number("query_pre_attn_scalar", 256) ** -0.5,
        attention_bias=settings.flag("attention_bias", False),
        score_cap=read_cap(settings, "attn_logit_softcapping"),
        logit_cap=read_cap(settings, "final_logit_softcapping"),
    )


def read_cap(settings: Settings, name: str) -> float | None:
    return settings.number(name) if name in settings else None


def build(builder: Builder, config: Config) -> None:
    model, bias = Gemma(builder, config), config.attention_bias
    attention = Attention(
        model, config.heads, config.rope, scale=config.attention_scale, score_cap=config.score_cap
    )

    def attend(name: str, x: ir.Value, cache: KVCache) -> ir.Value:
        x = attention.attend(name, attention.qkv(name, x, bias=bias), cache)
        return attention.output(name, x, bias=bias)

    model.stack(attend, config.windows, config.logit_cap)


class Gemma(Decoder):
    """The layers, which Gemma 3 shares."""

    def __init__(self, builder: Builder, config: DecoderConfig) -> None:
        super().__init__(builder, config)
        self.mlp = GatedMLP(builder, config.width, config.mlp_width, gelu_tanh)
        self.norm = RMSNorm(builder, config.width, config.norm_epsilon, gain_offset=1.0)

    def stack(
        self, attend: Callable[[str, ir.Value, KVCache], ir.Value], windows: Windows, logit_cap: float | None
    ) -> None:
        stream = ResidualStream(self.embed("model.embed_tokens", scale=self.config.width**0.5), self.norm)
        for index in self.builder.layers:
            layer = f"model.layers.{index}"
            x = stream.normed(f"{layer}.input_layernorm")
            x = attend(f"{layer}.self_attn", x, KVCache(index, windows[index]))
            stream.add(self.norm(f"{layer}.post_attention_layernorm", x))

            x = self.mlp(f"{layer}.mlp", stream.normed(f"{layer}.pre_feedforward_layernorm"))
            stream.add(self.norm(f"{layer}.post_feedforward_layernorm", x))
        self.output_logits(stream.normed("model.norm"), cap=logit_cap)
