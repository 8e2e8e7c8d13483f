"""Idefics3 and SmolVLM see a picture as a grid of square tiles, and then whole in one more."""

import math
from collections.abc import Sequence

from PIL import Image

from lastword.images.files import ImageFile, Size
from lastword.images.processor import ImageProcessor, Layout, check_tile_fits
from lastword.modelfiles.processor_config import ProcessorConfig
from lastword.system.stopping import may_stop
from lastword.text.tokenizer import Tokenizer

_EDGE = "<fake_token_around_image>"
_LONGEST_SIDE = 4096


class Idefics3Processor(ImageProcessor):
    NAMES = ("Idefics3ImageProcessor", "SmolVLMImageProcessor")
    RESAMPLE = Image.Resampling.LANCZOS
    placeholder = slot = image_token = "<image>"
    frame = (2, 1)

    def __init__(self, config: ProcessorConfig, tokenizer: Tokenizer) -> None:
        super().__init__(config, tokenizer)
        size = config.images.section("size")
        self._longest = size.count("longest_edge", 4 * 364)
        if self._longest > _LONGEST_SIDE:
            raise size.error("longest_edge", f"must be {_LONGEST_SIDE} at most")
        self._side = config.images.section("max_image_size").count("longest_edge", 364)
        self._splits = config.images.flag("do_image_splitting", True)
        self._tile_tokens = config.processor.count("image_seq_len", 169)

    @property
    def settings(self) -> Sequence[object]:
        return self._longest, self._side, self._splits, self._tile_tokens

    def limit_tokens(self, most: int) -> None:
        """A square picture has the most tiles."""
        check_tile_fits(self._tile_tokens, most)
        along = max(1, math.isqrt(most // self._tile_tokens - 1))
        self._longest = min(self._longest, along * self._side)

    def layout(self, file: ImageFile) -> Layout:
        size = self._scaled(file.size)
        columns, rows = self._grid(size)
        lines = [
            "".join(f"{_EDGE}<row_{row + 1}_col_{column + 1}><image>" for column in range(columns)) + "\n"
            for row in range(rows)
        ]
        text = "".join(lines) + "\n" * bool(lines) + f"{_EDGE}<global-img><image>{_EDGE}"
        return Layout(size, text, columns * rows + 1, (self._side, self._side), self._tile_tokens)

    def _tiles(self, image: Image.Image) -> Sequence[Image.Image]:
        (columns, rows), side = self._grid(image.size), self._side
        if columns:
            may_stop()
            image = image.resize((columns * side, rows * side), self.resample)
        corners = [(column * side, row * side) for row in range(rows) for column in range(columns)]
        parts = [image.crop((left, top, left + side, top + side)) for left, top in corners]
        return [*parts, image.resize((side, side), self.resample)]

    def _scaled(self, size: Size) -> Size:
        """Up as well as down. The short side is made even."""
        short = _short_side(size, self._longest)
        return _like(size, self._longest, max(1, short + short % 2))

    def _grid(self, size: Size) -> Size:
        """Columns and rows, of which a picture that needs no splitting has none."""
        along = math.ceil(max(size) / self._side)
        if along == 1 or not self._splits:
            return 0, 0
        return _like(size, along, math.ceil(_short_side(size, along * self._side) / self._side))


def _short_side(size: Size, long_side: int) -> int:
    """In floating point and in this order, since transformers' rounding can decide a row of tiles."""
    width, height = size
    return int(long_side / (width / height) if width >= height else long_side * (width / height))


def _like(size: Size, long_side: int, short_side: int) -> Size:
    return (long_side, short_side) if size[0] >= size[1] else (short_side, long_side)
