"""A family is a file here, found by config.json's `model_type`. llama.py is the one to read first."""

import importlib
import pkgutil
from typing import Protocol, TypeVar

from lastword.convert.layers.builder import Builder
from lastword.convert.layers.decoder import DecoderConfig
from lastword.convert.layers.encoder import EncoderConfig
from lastword.modelfiles.settings import Settings

AnyConfig = TypeVar("AnyConfig", DecoderConfig, EncoderConfig)


class Family(Protocol[AnyConfig]):
    """What each file defines."""

    MODEL_TYPES: tuple[str, ...]
    Config: type[AnyConfig]

    def read_config(self, settings: Settings) -> AnyConfig:
        """Refuses what `build` does not implement. Defaults are transformers', since its files omit them."""

    def build(self, builder: Builder, config: AnyConfig) -> None:
        """Composes the layers, and gives each its state. Every tensor must be read or skipped."""


def find_encoder_family(settings: Settings) -> Family[EncoderConfig] | None:
    """A decoder that is told to look both ways is another family, under the same `model_type`."""
    model_type = settings.raw("model_type")
    is_turned = settings.raw("use_bidirectional_attention") is True
    return find_family(f"bidirectional {model_type}" if is_turned else model_type, EncoderConfig)


def find_family(model_type: object, kind: type[AnyConfig]) -> Family[AnyConfig] | None:
    for file in pkgutil.iter_modules(__path__):
        family: Family[AnyConfig] = importlib.import_module(f"{__name__}.{file.name}")
        if model_type in family.MODEL_TYPES and issubclass(family.Config, kind):
            return family
    return None
