"""Gemma 3 sees a picture stretched to one square."""

from collections.abc import Sequence

from PIL import Image

from lastword.images.files import ImageFile
from lastword.images.processor import ImageProcessor, Layout, check_tile_fits
from lastword.modelfiles.processor_config import ProcessorConfig
from lastword.text.tokenizer import Tokenizer


class Gemma3Processor(ImageProcessor):
    NAMES = ("Gemma3ImageProcessor",)
    RESAMPLE = Image.Resampling.BILINEAR
    placeholder = slot = "<start_of_image>"
    image_token = "<image_soft_token>"

    def __init__(self, config: ProcessorConfig, tokenizer: Tokenizer) -> None:
        super().__init__(config, tokenizer)
        size = config.images.section("size")
        self._size = size.count("width", 224), size.count("height", 224)
        self._token_count = config.processor.count("image_seq_length", 256)

    @property
    def settings(self) -> Sequence[object]:
        return *self._size, self._token_count

    def limit_tokens(self, most: int) -> None:
        check_tile_fits(self._token_count, most)

    def layout(self, file: ImageFile) -> Layout:
        text = f"\n\n{self.slot}{self.image_token}<end_of_image>\n\n"
        return Layout(self._size, text, 1, self._size, self._token_count)
