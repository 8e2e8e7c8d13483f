"""Mistral: Llama's layers, with a sliding window."""

from dataclasses import dataclass

from lastword.convert.families import llama
from lastword.convert.layers.builder import Builder
from lastword.convert.layers.decoder import DecoderConfig, Windows, read_decoder_config, read_windows
from lastword.modelfiles.settings import Settings

MODEL_TYPES = ("mistral",)


@dataclass(frozen=True)
class Config(DecoderConfig):
    windows: Windows


def read_config(settings: Settings) -> Config:
    settings = settings.with_defaults(
        max_position_embeddings=131_072, num_key_value_heads=8, sliding_window=4096
    )
    settings.require("hidden_act", "silu", "swish")
    common = read_decoder_config(settings)
    return Config(**vars(common), windows=read_windows(settings, lambda layer: "sliding_window" in settings))


def build(builder: Builder, config: Config) -> None:
    model = llama.Llama(builder, config)
    model.stack(model.attention.qkv, model.mlp, config.windows)
