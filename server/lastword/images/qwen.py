"""Qwen3-VL and Qwen3.5 see a picture whole, at about its own size, with a token for each square of it."""

import math
from collections.abc import Sequence

from PIL import Image

from lastword.core.errors import invalid
from lastword.images.files import ImageFile, Size
from lastword.images.processor import ImageProcessor, Layout
from lastword.modelfiles.processor_config import ProcessorConfig
from lastword.text.tokenizer import Tokenizer

_MOST_TOKENS = 4096  # the tower's work grows with their square, and the models' files allow 16,384
_MOST_OBLONG = 200


class QwenProcessor(ImageProcessor):
    NAMES = ("Qwen2VLImageProcessor",)
    RESAMPLE = Image.Resampling.BICUBIC
    placeholder = "<|vision_start|><|image_pad|><|vision_end|>"
    slot = image_token = "<|image_pad|>"

    def __init__(self, config: ProcessorConfig, tokenizer: Tokenizer) -> None:
        super().__init__(config, tokenizer)
        given, size = config.images, config.images.section("size")
        self._square = given.count("patch_size", 14) * given.count("merge_size", 2)
        self._allowed_pixels = given.count("max_pixels", size.count("longest_edge", 1280 * 28**2))
        self._least_pixels = given.count("min_pixels", size.count("shortest_edge", 56**2))
        self.limit_tokens(_MOST_TOKENS)

    @property
    def settings(self) -> Sequence[object]:
        return self._square, self._least_pixels, self._most_pixels

    def limit_tokens(self, most: int) -> None:
        self._most_pixels = min(self._allowed_pixels, most * self._square**2)
        self._least_pixels = min(self._least_pixels, self._most_pixels)

    def layout(self, file: ImageFile) -> Layout:
        if max(file.size) > _MOST_OBLONG * min(file.size):
            complaint = f"is over {_MOST_OBLONG} times as long as it is wide, which this model cannot see"
            raise invalid(file.field, f"{complaint}: crop or pad it")
        columns, rows = self._grid(file.size)
        size = columns * self._square, rows * self._square
        return Layout(size, self.image_token, 1, size, columns * rows)

    def _grid(self, size: Size) -> Size:
        """The nearest whole squares, unless those are too many or too few."""
        square, area = self._square, math.prod(size)
        columns, rows = (round(side / square) for side in size)
        if columns * rows * square**2 > self._most_pixels:
            excess = math.sqrt(area / self._most_pixels)
            columns, rows = (max(1, math.floor(side / excess / square)) for side in size)
        elif columns * rows * square**2 < self._least_pixels:
            lack = math.sqrt(self._least_pixels / area)
            columns, rows = (math.ceil(side * lack / square) for side in size)
        return columns, rows
