"""Decodes a picture as a viewer would show it: upright, in 8-bit RGB, on white, and its first frame only."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
from PIL import Image

from lastword.images.files import ImageFile, Size, opened
from lastword.system import malloc
from lastword.system.stopping import may_stop

_SECONDS_PER_PIXEL = 2e-8
_LARGE_PIXELS = 4 << 20
_HUGE_PIXELS = 24 << 20
_BAND_PIXELS = 1 << 20
_FROM_THE_END = (
    Image.Transpose.ROTATE_180,
    Image.Transpose.FLIP_TOP_BOTTOM,
    Image.Transpose.TRANSVERSE,
    Image.Transpose.ROTATE_90,
)
"""After these turns, the top row is the file's last row or column."""
_POLL_SECONDS = 0.02

# A pixel takes up to 16 bytes while it is decoded. The memory is the process's, and so is this lock.
_one_large_picture = threading.Lock()

# glibc gives back only blocks of over 32 MiB at once. Smaller ones would stay with each thread that decodes.
Image.core.set_block_size(64 << 20)  # type: ignore[attr-defined]


def decode(file: ImageFile, size: Size, resample: Image.Resampling) -> Image.Image:
    """At `size`. Only one copy of a huge picture is ever whole."""
    pixel_count = math.prod(file.size)
    may_stop(_SECONDS_PER_PIXEL * (pixel_count + math.prod(size)))
    with _alone() if pixel_count > _LARGE_PIXELS else nullcontext():
        image = _loaded(file, size)
        is_huge = math.prod(image.size) > _HUGE_PIXELS
        image = _resized_across(image, file, size[0], resample) if is_huge else _upright(image, file)
        may_stop()
        return image.resize(size, resample)


def _resized_across(
    stored: Image.Image, file: ImageFile, width: int, resample: Image.Resampling
) -> Image.Image:
    """In bands. Pillow too goes across first, but for tall pictures, which may so be rounded otherwise."""
    old_width, height = file.turned(stored.size)
    resized, rows = Image.new("RGB", (width, height)), _BAND_PIXELS // old_width
    for top in range(0, height, rows):
        bottom = min(top + rows, height)
        start, end = (height - bottom, height - top) if file.turn in _FROM_THE_END else (top, bottom)
        band = _upright(stored.crop((*file.turned((0, start)), *file.turned((old_width, end)))), file)
        resized.paste(band.resize((width, band.height), resample), (0, top))
    return resized


def _upright(stored: Image.Image, file: ImageFile) -> Image.Image:
    image = _in_rgb(stored)
    return image if file.turn is None else image.transpose(file.turn)


@contextmanager
def _alone() -> Iterator[None]:
    while not _one_large_picture.acquire(timeout=_POLL_SECONDS):
        may_stop()
    try:
        malloc.trim()  # or what other threads have freed would add to its peak
        yield
    finally:
        _one_large_picture.release()


def _loaded(file: ImageFile, wanted: Size) -> Image.Image:
    with opened(file.field, file.data) as (image, _):
        if math.prod(image.size) > _HUGE_PIXELS:  # a JPEG can be decoded at half its width and height
            (width, height), (least_width, least_height) = image.size, file.turned(wanted)
            image.draft(None, (max(width // 2, least_width), max(height // 2, least_height)))
        image.load()
        return image


def _in_rgb(image: Image.Image) -> Image.Image:
    may_stop()
    if image.mode == "I;16":
        image = _in_8_bits(image)
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    image = image if image.mode == "RGBA" else image.convert("RGBA")
    page = Image.new("RGB", image.size, "white")
    page.paste(image, mask=image)
    return page


def _in_8_bits(grey: Image.Image) -> Image.Image:
    """Pillow would clip the levels at 255, and so turn nearly all of them white."""
    levels = np.asarray(grey)  # [height, width]
    scaled = (levels >> 8).astype(np.uint8)
    if "transparency" in grey.info:
        scaled[levels == grey.info["transparency"]] = 255
    return Image.fromarray(scaled)
