"""Qwen2 and Qwen2.5: biases on Q, K and V, and a window on the later layers if it is turned on."""

from dataclasses import dataclass
from functools import partial

from lastword.convert.families import llama
from lastword.convert.layers.builder import Builder
from lastword.convert.layers.decoder import DecoderConfig, Windows, read_decoder_config, read_windows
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
    model = llama.Llama(builder, config)
    model.stack(partial(model.attention.qkv, bias=True), model.mlp, config.windows)
