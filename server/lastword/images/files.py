"""What can be known of a picture without decoding it, which is enough to refuse most bad ones."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from PIL import (
    ExifTags,
    GifImagePlugin,
    Image,
    JpegImagePlugin,
    PngImagePlugin,
    UnidentifiedImageError,
    WebPImagePlugin,
)

from lastword.core import limits
from lastword.core.errors import Refusal, first_line, invalid
from lastword.system.stopping import may_stop

Size = tuple[int, int]
"""Width and height, in pixels."""

# Only these are tried, since some of Pillow's other readers run programs.
_FORMATS = (
    JpegImagePlugin.JpegImageFile.format,
    PngImagePlugin.PngImageFile.format,
    WebPImagePlugin.WebPImageFile.format,
    GifImagePlugin.GifImageFile.format,
)
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
"""By EXIF's orientation."""
_SIDEWAYS = {turn for orientation, turn in _TURNS.items() if orientation > 4}
_START_OF_SCAN, _END_OF_JPEG = b"\xff\xda", b"\xff\xd9"
_SCANS = 256  # encoders write about ten, and each may be a pass over the whole picture
_SIZE_LIMIT = f"scale it down to {limits.IMAGE_PIXELS:,} pixels, and {limits.IMAGE_SIDE:,} on a side"

warnings.filterwarnings("ignore", module=r"PIL\.")  # they are about callers' files, and not for our log


@dataclass(frozen=True)
class ImageFile:
    field: str
    """Its name in a refusal."""
    data: bytes
    stored_size: Size
    turn: Image.Transpose | None
    """What sets it upright."""

    @property
    def size(self) -> Size:
        """Upright."""
        return self.turned(self.stored_size)

    def turned(self, size: Size) -> Size:
        return size[::-1] if self.turn in _SIDEWAYS else size


def read_header(field: str, data: bytes) -> ImageFile:
    with opened(field, data) as (image, stream):
        width, height = image.size
        if width * height > limits.IMAGE_PIXELS or max(width, height) > limits.IMAGE_SIDE:
            raise invalid(field, f"is {width:,} by {height:,} pixels: {_SIZE_LIMIT}")
        if isinstance(image, WebPImagePlugin.WebPImageFile) and width * height > limits.WEBP_PIXELS:
            remedy = f"scale it down to {limits.WEBP_PIXELS:,} pixels, or convert it to JPEG or PNG"
            raise invalid(field, f"is a WebP of {width:,} by {height:,} pixels: {remedy}")
        if isinstance(image, JpegImagePlugin.JpegImageFile):
            _check_scans(data, stream.tell())
        file = ImageFile(field, data, image.size, _turn(image))
        image.verify()
        return file


@contextmanager
def opened(field: str, data: bytes) -> Iterator[tuple[Image.Image, io.BytesIO]]:
    """Whatever goes wrong in the block is blamed on the file."""
    try:
        with Image.open(stream := _Stoppable(data), formats=_FORMATS) as image:
            yield image, stream
    except (Refusal, MemoryError):
        raise
    except UnidentifiedImageError:
        raise invalid(field, _what_else(data)) from None
    except Image.DecompressionBombError:
        raise invalid(field, f"has too many pixels: {_SIZE_LIMIT}") from None
    except Exception as error:  # Pillow's readers raise nothing narrower
        raise invalid(field, f"is damaged: {first_line(error)}") from None


class _Stoppable(io.BytesIO):
    """Pillow decodes a file as it reads it, so each read is a place to stop."""

    def read(self, size: int | None = -1) -> bytes:
        may_stop()
        return super().read(size)


def _what_else(data: bytes) -> str:
    if not data:
        return "is empty"
    if data.startswith((b"\x89PNG", b"\xff\xd8", b"GIF8")) or data[8:12] == b"WEBP":
        return "is damaged: its header cannot be read"
    likely = " but a video, HEIC or AVIF" if data[4:8] == b"ftyp" else ""
    return f"is not a PNG, JPEG, WebP or GIF file{likely}: convert it to one of those"


def _check_scans(data: bytes, start: int) -> None:
    """From the first scan on, since a thumbnail may come before it. A video may follow the end."""
    if (end := data.find(_END_OF_JPEG, start)) < 0:
        raise ValueError("the file is cut short")
    if data.count(_START_OF_SCAN, start, end) > _SCANS:
        raise ValueError(f"it has over {_SCANS} scans")


def _turn(image: Image.Image) -> Image.Transpose | None:
    """A picture whose EXIF is damaged is still a picture."""
    with suppress(Exception):
        # PNG's own method would decode the picture, to look for tags after it.
        return _TURNS.get(Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1))
    return None
