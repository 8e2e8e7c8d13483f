"""SmolLM3: Llama's layers, of which every fourth has no RoPE."""

from dataclasses import dataclass
from functools import partial

from lastword.convert.families import llama
from lastword.convert.layers.builder import Builder
from lastword.convert.layers.decoder import Windows, read_windows
from lastword.modelfiles.settings import Settings

MODEL_TYPES = ("smollm3",)


@dataclass(frozen=True)
class Config(llama.Config):
    unrotated: frozenset[int]
    windows: Windows


def read_config(settings: Settings) -> Config:
    settings = settings.with_defaults(
        max_position_embeddings=32_768, num_key_value_heads=4, rope_theta=2_000_000, tie_word_embeddings=True
    )
    common = llama.read_config(settings)
    unrotated = _unrotated_layers(settings, common.layers)
    slides = settings.flag("use_sliding_window", False) and "sliding_window" in settings
    windows = read_windows(settings, lambda layer: slides and layer in unrotated)
    return Config(**vars(common), unrotated=unrotated, windows=windows)


def _unrotated_layers(settings: Settings, layers: int) -> frozenset[int]:
    if "no_rope_layers" not in settings:
        period = settings.count("no_rope_layer_interval", 4)
        return frozenset(range(period - 1, layers, period))
    rotates = settings.items("no_rope_layers")  # in spite of its name
    if len(rotates) < layers or any(value not in (0, 1) for value in rotates):
        raise settings.error("no_rope_layers", f"must list 0 or 1 for each of {layers} layers")
    return frozenset(layer for layer in range(layers) if not rotates[layer])


def build(builder: Builder, config: Config) -> None:
    model = llama.Llama(builder, config, output_bias=config.attention_bias, mlp_bias=config.mlp_bias)
    qkv = partial(model.attention.qkv, bias=config.attention_bias)
    model.stack(qkv, model.mlp, config.windows, unrotated=config.unrotated)
