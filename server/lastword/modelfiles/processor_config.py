"""Where a model that sees says how its pictures are prepared."""

from pathlib import Path
from typing import NamedTuple

from lastword.modelfiles.settings import Settings

PROCESSOR_FILES = ("processor_config.json", "preprocessor_config.json")


class ProcessorConfig(NamedTuple):
    processor: Settings
    """How a picture is written in a prompt."""
    images: Settings
    """How it is resized and normalised."""


def read_processor_config(folder: Path) -> ProcessorConfig:
    """Since its version 5, transformers saves the second file's settings inside the first."""
    processor, images = (Settings.read(folder / name) for name in PROCESSOR_FILES)
    is_nested = "image_processor" in processor
    return ProcessorConfig(processor, processor.section("image_processor") if is_nested else images)
