"""Llama and SmolLM2: pre-norm layers of grouped-query attention and a SwiGLU MLP."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial

import onnx_ir as ir

from lastword.convert.layers.attention import Attention, KVCache
from lastword.convert.layers.builder import Builder
from lastword.convert.layers.decoder import Decoder, DecoderConfig, Windows, read_decoder_config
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
    model = Llama(builder, config, output_bias=config.attention_bias, mlp_bias=config.mlp_bias)
    model.stack(partial(model.attention.qkv, bias=config.attention_bias), model.mlp, (None,) * config.layers)


class Llama(Decoder):
    """The layers, which Llama's relatives share."""

    def __init__(
        self,
        builder: Builder,
        config: DecoderConfig,
        *,
        output_bias: bool = False,
        mlp_bias: bool = False,
        attention_scale: float | None = None,
        sinks: bool = False,
    ) -> None:
        super().__init__(builder, config)
        self.attention = Attention(self, config.heads, config.rope, scale=attention_scale, sinks=sinks)
        self.mlp = GatedMLP(builder, config.width, config.mlp_width, silu, bias=mlp_bias)
        self.norm = RMSNorm(builder, config.width, config.norm_epsilon)
        self._output_bias = output_bias

    def stack(
        self,
        qkv: Callable[[str, ir.Value], list[ir.Value]],
        mlp: Callable[[str, ir.Value], ir.Value],
        windows: Windows,
        *,
        unrotated: Collection[int] = (),
        embedding_scale: float = 1.0,
        logit_scale: float = 1.0,
    ) -> None:
        """From the embedding to the logits. `qkv` and `mlp` get their name in the checkpoint and an input."""
        stream = ResidualStream(self.embed("model.embed_tokens", scale=embedding_scale), self.norm)
        for index in self.builder.layers:
            layer = f"model.layers.{index}"
            name, x = f"{layer}.self_attn", stream.normed(f"{layer}.input_layernorm")
            cache = KVCache(index, windows[index])
            x = self.attention.attend(name, qkv(name, x), cache, rotate=index not in unrotated)
            stream.add(self.attention.output(name, x, bias=self._output_bias))

            x = stream.normed(f"{layer}.post_attention_layernorm")
            stream.add(mlp(f"{layer}.mlp", x))
        self.output_logits(stream.normed("model.norm"), scale=logit_scale)
