"""What every family's processor does: it lays a picture out by its size alone, and later cuts its pixels."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from PIL import Image

from lastword.core import limits
from lastword.core.errors import ModelError
from lastword.core.images import Pixels
from lastword.core.lru import Lru
from lastword.images.decoding import decode
from lastword.images.files import ImageFile, Size
from lastword.modelfiles.processor_config import ProcessorConfig
from lastword.system.stopping import may_stop
from lastword.text.tokenizer import Tokenizer

_FILTERS = tuple(range(6))  # Pillow's, by the numbers that the files use
_CACHE_BYTES = limits.PIXEL_BYTES_PER_REQUEST + (1 << 20)  # so that all of a conversation's pictures stay


@dataclass(frozen=True)
class Layout:
    size: Size
    """What the picture is first resized to."""
    text: str
    """What takes the place of the template's `slot`. It has the image token once for each tile."""
    tile_count: int
    tile_size: Size
    tile_tokens: int

    @property
    def pixel_bytes(self) -> int:
        return 3 * self.tile_count * math.prod(self.tile_size)


class Cut(NamedTuple):
    digest: bytes
    pixels: Pixels


class ImageProcessor(ABC):
    NAMES: ClassVar[tuple[str, ...]]
    """The values of `image_processor_type` that it stands for."""
    RESAMPLE: ClassVar[Image.Resampling]

    placeholder: ClassVar[str]
    """What a chat template writes for a picture."""
    slot: ClassVar[str]
    """The control token in that, which a layout's text replaces."""
    image_token: ClassVar[str]
    frame: ClassVar[tuple[int, int]] = (1, 1)
    """How many of a picture's tokens come before its first tile, and how many after its last."""

    def __init__(self, config: ProcessorConfig, tokenizer: Tokenizer) -> None:
        config.images.require("do_resize", True)
        self.resample = Image.Resampling(config.images.choice("resample", _FILTERS, self.RESAMPLE))
        _control_id(self.slot, tokenizer)
        self.image_id = _control_id(self.image_token, tokenizer)
        self._cuts = Lru[Sequence[Cut]](_CACHE_BYTES, lambda cuts: sum(cut.pixels.nbytes for cut in cuts))

    @property
    @abstractmethod
    def settings(self) -> Sequence[object]:
        """With `resample`, all that decides a picture's tokens and pixels, for the fingerprint."""

    @abstractmethod
    def limit_tokens(self, most: int) -> None:
        """Bounds the tokens of a picture's tiles. Only for a processor that has yet to cut any."""

    @abstractmethod
    def layout(self, file: ImageFile) -> Layout: ...

    def cut(self, file: ImageFile, scope: str) -> Sequence[Cut]:
        """Pixels are shared only within a `scope`, or a quick answer would tell what another has sent."""

        def make() -> Sequence[Cut]:
            layout = self.layout(file)
            return [*map(_as_cut, self._tiles(decode(file, layout.size, self.resample)))]

        return self._cuts.get(hashlib.sha256(file.data).hexdigest() + scope, make)

    def _tiles(self, image: Image.Image) -> Sequence[Image.Image]:
        return [image]


def check_tile_fits(tile_tokens: int, most: int) -> None:
    if most < tile_tokens:
        raise ModelError(f"max_image_tokens must be at least {tile_tokens}, the least that this model takes")


def _as_cut(tile: Image.Image) -> Cut:
    may_stop()
    data = tile.tobytes()
    digest = hashlib.sha256(b"%d %d " % tile.size)
    digest.update(data)
    return Cut(digest.digest(), np.frombuffer(data, np.uint8).reshape(tile.height, tile.width, 3))


def _control_id(token: str, tokenizer: Tokenizer) -> int:
    """Any other kind of token could be spelt by a message."""
    if (token_id := tokenizer.token_id(token)) is None or not tokenizer.is_control(token_id):
        raise ModelError(f"the model sees images, but its tokenizer has no special token {token}")
    return token_id
