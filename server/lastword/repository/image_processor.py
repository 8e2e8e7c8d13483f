"""Pairs a version's image processor with its vision tower, which take their sizes from different files."""

import math
from pathlib import Path

from lastword.core.errors import ModelError
from lastword.images.files import ImageFile
from lastword.images.processor import ImageProcessor
from lastword.images.processors import read_image_processor
from lastword.modelfiles.processor_config import PROCESSOR_FILES
from lastword.runtime.vision.tower import GraphTower
from lastword.text.tokenizer import Tokenizer

_SAMPLE = ImageFile("", b"", (640, 480), None)


def processor_for(tower: GraphTower, folder: Path, tokenizer: Tokenizer) -> ImageProcessor:
    """If they disagreed, the version would load and then fail on every picture."""
    processor, config = read_image_processor(folder, tokenizer), tower.config
    layout = processor.layout(_SAMPLE)
    tokens = math.prod(side // config.patch_size for side in layout.tile_size) / config.merge_size**2
    if tokens != layout.tile_tokens:
        width, height = layout.tile_size
        raise ModelError(
            f"the image processor gives {width} by {height} pixels {layout.tile_tokens} tokens, and the "
            f"vision tower gives them {tokens:g}: correct the model's {' or '.join(PROCESSOR_FILES)}"
        )
    return processor
