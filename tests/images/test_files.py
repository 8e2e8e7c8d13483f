"""Pictures as people have them come out as a viewer shows them, and bad ones are refused by their headers."""

import io
import random
import threading

import numpy as np
import pytest
from PIL import Image, ImageFile, ImageOps, PngImagePlugin

from lastword.core.errors import Reason, Refusal
from lastword.images import decoding
from lastword.images.files import read_header
from lastword.system.stopping import Stopped, Watch
from tests.support.pictures import drawn, noise, png, png_claiming, saved

PICTURE = drawn()
GREY = PICTURE.convert("L")


def shown(data, size=None):
    file = read_header("it", data)
    return np.asarray(decoding.decode(file, size or file.size, Image.Resampling.BILINEAR)).astype(int)


def with_clear_page(image):
    """What is under a clear pixel is often black."""
    pixels = np.array(image.convert("RGBA"))
    pixels[(pixels == 255).all(axis=-1)] = 0
    return Image.fromarray(pixels)


def in_16_bits(levels):
    return Image.fromarray(np.asarray(levels).astype(np.uint16) * 257)


LATER_FRAME = {"save_all": True, "append_images": [drawn("blue")]}
SAME_PICTURE = {
    "png": (png(), PICTURE),
    "palette": (saved(PICTURE.quantize()), PICTURE),
    "transparent": (saved(with_clear_page(PICTURE)), PICTURE),
    "transparent palette": (saved(with_clear_page(PICTURE).quantize()), PICTURE),
    "a transparent colour": (saved(PICTURE, transparency=(255, 0, 0)), drawn("white")),
    "grey": (saved(GREY), GREY),
    "transparent grey": (saved(with_clear_page(PICTURE).convert("LA")), GREY),
    "1 bit": (saved(drawn("black").convert("1")), drawn("black")),
    "16 bits": (saved(in_16_bits(GREY)), GREY),
    "16 bits, transparent": (saved(in_16_bits(GREY), transparency=76 * 257), drawn("white")),
    "animated png": (saved(PICTURE, **LATER_FRAME), PICTURE),
    "jpeg": (saved(PICTURE, "JPEG", quality=100, subsampling=0), PICTURE),
    "progressive": (saved(PICTURE, "JPEG", quality=100, subsampling=0, progressive=True), PICTURE),
    "grey jpeg": (saved(GREY, "JPEG", quality=100), GREY),
    "cmyk": (saved(PICTURE.convert("CMYK"), "JPEG", quality=100), PICTURE),
    "with a depth map": (saved(PICTURE, "MPO", quality=100, subsampling=0, **LATER_FRAME), PICTURE),
    "with a video": (saved(PICTURE, "JPEG", quality=100, subsampling=0) + b"\xff\xda" * 999, PICTURE),
    "damaged exif": (saved(PICTURE, exif=b"Exif\0\0nonsense"), PICTURE),
    "webp": (saved(PICTURE, "WEBP", lossless=True), PICTURE),
    "transparent webp": (saved(with_clear_page(PICTURE), "WEBP", lossless=True), PICTURE),
    "animated webp": (saved(PICTURE, "WEBP", lossless=True, **LATER_FRAME), PICTURE),
    "animated gif": (saved(PICTURE, "GIF", **LATER_FRAME), PICTURE),
    "transparent gif": (saved(with_clear_page(PICTURE), "GIF"), PICTURE),
}


@pytest.mark.parametrize("name", SAME_PICTURE)
def test_every_way_of_saving_a_picture_gives_that_picture(name):
    data, expected = SAME_PICTURE[name]
    np.testing.assert_allclose(shown(data), np.asarray(expected.convert("RGB")), atol=4)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 10))
def test_a_picture_is_set_upright_as_its_exif_says(kind, orientation):
    data = saved(PICTURE, kind, orientation)
    np.testing.assert_array_equal(shown(data), ImageOps.exif_transpose(Image.open(io.BytesIO(data))))


@pytest.mark.parametrize("resample", [Image.Resampling(number) for number in range(6)])
def test_a_huge_picture_goes_in_bands_and_has_the_same_pixels(monkeypatch, resample):
    files = [saved(noise((61, 47), bands=4), "PNG", orientation) for orientation in range(1, 9)]
    files += [data for data, _ in SAME_PICTURE.values()]

    def all_decoded():
        sizes = (25, 33), (40, 90), (100, 70)
        return [decoding.decode(read_header("it", data), size, resample) for data in files for size in sizes]

    whole = all_decoded()
    monkeypatch.setattr(decoding, "_HUGE_PIXELS", 0)
    monkeypatch.setattr(decoding, "_BAND_PIXELS", 500)
    assert [image.tobytes() for image in all_decoded()] == [image.tobytes() for image in whole]


def test_a_huge_jpeg_is_decoded_at_half_its_size_but_never_below_what_is_wanted(monkeypatch):
    data = saved(drawn(size=(640, 480)), "JPEG", 6)
    small, large = shown(data, (120, 160)), shown(data, (300, 400))
    monkeypatch.setattr(decoding, "_HUGE_PIXELS", 1000)
    assert 0 < np.abs(shown(data, (120, 160)) - small).mean() < 1
    np.testing.assert_array_equal(shown(data, (300, 400)), large)


NOISY = {kind: saved(noise((64, 64)), kind) for kind in ("PNG", "JPEG", "WEBP", "GIF")}
PROGRESSIVE = saved(PICTURE, "JPEG", progressive=True)
LAST_SCAN = PROGRESSIVE[PROGRESSIVE.rindex(b"\xff\xda") : -2]
BAD = {
    "empty": (b"", "is empty"),
    "text": (b"https://example.com/cat.png", "is not a PNG, JPEG, WebP or GIF file:"),
    "tiff": (saved(PICTURE, "TIFF"), "is not a PNG"),
    "postscript": (saved(PICTURE, "EPS"), "is not a PNG"),
    "heic": (b"\0\0\0\x18ftypheic" + bytes(99), "HEIC"),
    "half a header": (png()[:20], "is damaged"),
    "half a png": (NOISY["PNG"][:3000], "is damaged"),
    "half a jpeg": (NOISY["JPEG"][:2000], "is damaged: the file is cut short"),
    "half a webp": (NOISY["WEBP"][:1000], "is damaged"),
    "a changed byte": (NOISY["PNG"][:99] + b"?" + NOISY["PNG"][100:], "is damaged"),
    "endless scans": (PROGRESSIVE[:-2] + LAST_SCAN * 300 + PROGRESSIVE[-2:], "over 256 scans"),
    "too large": (png_claiming(9000, 8000), "is 9,000 by 8,000 pixels: scale it down to 67,108,864"),
    "too large a webp": (saved(Image.new("1", (4097, 4096)), "WEBP", lossless=True, method=0), "16,777,216"),
    "far too large": (png_claiming(30_000, 30_000), "has too many pixels"),
    "too long": (png_claiming(1, 40_000), "32,768 on a side"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_is_refused_before_it_is_decoded(monkeypatch, name):
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda _: pytest.fail("it was decoded"))
    data, complaint = BAD[name]
    with pytest.raises(Refusal, match=f"^it .*{complaint.removeprefix('is ')}") as refused:
        read_header("it", data)
    assert (refused.value.reason, refused.value.field) == (Reason.INVALID_FIELD, "it")


def test_the_largest_photos_of_phones_are_within_the_limit():
    assert read_header("it", png_claiming(9248, 6936)).size == (9248, 6936)


@pytest.mark.parametrize("kind", NOISY)
def test_whatever_damage_a_file_has_it_is_shown_or_refused(kind):
    chance, outcomes = random.Random(0), set()
    for _ in range(60):
        data = bytearray(NOISY[kind])
        data[chance.randrange(chance.choice([40, len(data)]))] = chance.randrange(256)
        try:
            outcomes.add(shown(bytes(data[: chance.choice([None, 900])]), (8, 8)).shape)
        except Refusal as refusal:
            outcomes.add(refusal.reason)
    assert Reason.INVALID_FIELD in outcomes <= {Reason.INVALID_FIELD, (8, 8, 3)}


def test_decoding_stops_in_the_middle_of_a_file(monkeypatch):
    file, watch, reads = read_header("it", saved(noise((400, 400)))), Watch(), []

    def load_read(image, size, read=PngImagePlugin.PngImageFile.load_read):
        reads.append(size)
        watch.stop()
        return read(image, size)

    monkeypatch.setattr("PIL.PngImagePlugin.PngImageFile.load_read", load_read)
    with pytest.raises(Stopped):
        watch.run(lambda: decoding.decode(file, (8, 8), Image.Resampling.BILINEAR))
    assert len(reads) == 1


def test_a_large_picture_waits_for_another_and_can_be_stopped_meanwhile():
    file, watch = read_header("it", png_claiming(3000, 3000)), Watch()
    threading.Timer(0.05, watch.stop).start()
    with decoding._alone(), pytest.raises(Stopped):
        watch.run(lambda: decoding.decode(file, (8, 8), Image.Resampling.BILINEAR))
