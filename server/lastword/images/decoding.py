"""Decodes a picture as a viewer would show it: upright, in 8-bit RGB, on white, and its first frame only."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
from PIL import Image

from lastword.images.files import ImageFile, Size, opened
from lastword.system.stopping import may_stop

_SECONDS_PER_PIXEL = 2e-8
_LARGE_PIXELS = 4 << 20
_HUGE_PIXELS = 24 << 20
_POLL_SECONDS = 0.02

# A pixel takes up to 16 bytes while it is decoded. The memory is the process's, and so is this lock.
_one_large_picture = threading.Lock()


def decode(file: ImageFile, size: Size, resample: Image.Resampling) -> Image.Image:
    """At `size`. Each step lets go of the picture before it, so there are never more than two."""
    pixel_count = math.prod(file.size)
    may_stop(_SECONDS_PER_PIXEL * (pixel_count + math.prod(size)))
    with _alone() if pixel_count > _LARGE_PIXELS else nullcontext():
        image = _in_rgb(_loaded(file, size))
        if file.turn is not None:
            may_stop()
            image = image.transpose(file.turn)
        may_stop()
        return image.resize(size, resample)


@contextmanager
def _alone() -> Iterator[None]:
    while not _one_large_picture.acquire(timeout=_POLL_SECONDS):
        may_stop()
    try:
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
