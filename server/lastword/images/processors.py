"""Finds the processor that a version's files name."""

from pathlib import Path

from lastword.images.gemma3 import Gemma3Processor
from lastword.images.idefics3 import Idefics3Processor
from lastword.images.processor import ImageProcessor
from lastword.images.qwen import QwenProcessor
from lastword.modelfiles.processor_config import read_processor_config
from lastword.text.tokenizer import Tokenizer

_KINDS: tuple[type[ImageProcessor], ...] = (Idefics3Processor, Gemma3Processor, QwenProcessor)
_BY_NAME = {name: kind for kind in _KINDS for name in kind.NAMES}


def read_image_processor(folder: Path, tokenizer: Tokenizer) -> ImageProcessor:
    config = read_processor_config(folder)
    # The endings say only which library transformers resized with.
    name = config.images.text("image_processor_type").removesuffix("Fast").removesuffix("Pil")
    if name not in _BY_NAME:
        raise config.images.error("image_processor_type", f"lastword implements only {', '.join(_BY_NAME)}")
    return _BY_NAME[name](config, tokenizer)
