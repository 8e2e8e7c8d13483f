"""A request's pictures. Their headers decide the prompt, and only those that stay in it are decoded."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from lastword.core import limits
from lastword.core.errors import Reason, Refusal, invalid
from lastword.core.images import Tile
from lastword.images.files import ImageFile, read_header
from lastword.images.processor import ImageProcessor, Layout
from lastword.requests.model import Generator, Model
from lastword.v1 import inference_pb2 as pb


@dataclass(frozen=True)
class Picture:
    file: ImageFile
    layout: Layout
    processor: ImageProcessor

    @property
    def text(self) -> str:
        """All that it is in a prompt, with one image token for each tile."""
        return self.processor.placeholder.replace(self.processor.slot, self.layout.text)


@dataclass(frozen=True)
class Placed:
    picture: Picture
    starts: tuple[int, ...]
    """Of its tiles, in the prompt."""

    @property
    def span(self) -> range:
        """All of its tokens, of which a prompt keeps all or none."""
        before, after = self.picture.processor.frame
        return range(self.starts[0] - before, self.starts[-1] + self.picture.layout.tile_tokens + after)

    def moved(self, distance: int) -> "Placed":
        return Placed(self.picture, tuple(start + distance for start in self.starts))


def processor_of(model: Model) -> ImageProcessor | None:
    return model.image_processor if isinstance(model, Generator) else None


def check_image_count(field: str, count: int, model: Model) -> None:
    if processor_of(model) and count > limits.IMAGES:
        raise invalid(field, f"may hold at most {limits.IMAGES} images, not {count:,}")


def read_picture(field: str, image: pb.Image, model: Model) -> Picture:
    if (processor := processor_of(model)) is None:
        message = f"{field} is an image, but {model.name} cannot see: that takes a vision model, on the CPU"
        raise Refusal(Reason.UNSUPPORTED_BY_MODEL, message, field=field)
    file = read_header(field, image.data)
    return Picture(file, processor.layout(file), processor)


def widened(token_ids: Sequence[int], pictures: Sequence[Picture]) -> tuple[list[int], list[Placed]]:
    """From one image token for each tile, and no other, to as many as each tile has."""
    wide: list[int] = []
    placed, done = [], 0
    for picture in pictures:
        starts, image_id = [], picture.processor.image_id
        for _ in range(picture.layout.tile_count):
            found = token_ids.index(image_id, done)
            wide += token_ids[done:found]
            starts.append(len(wide))
            wide += [image_id] * picture.layout.tile_tokens
            done = found + 1
        placed.append(Placed(picture, tuple(starts)))
    return [*wide, *token_ids[done:]], placed


def decoded(pictures: Sequence[Placed], scope: str, hold_pixels: Callable[[int], None]) -> tuple[Tile, ...]:
    """`hold_pixels` gets their bytes first, and may refuse."""
    size = 0
    for picture in (each.picture for each in pictures):
        if (size := size + picture.layout.pixel_bytes) > limits.PIXEL_BYTES_PER_REQUEST:
            most = f"{limits.PIXEL_BYTES_PER_REQUEST >> 20} MiB"
            raise invalid(picture.file.field, f"is one too many: resized, a prompt's images may take {most}")
    if size:
        hold_pixels(size)
    return tuple(
        Tile(*cut, start, each.picture.layout.tile_tokens)
        for each in pictures
        for cut, start in zip(each.picture.processor.cut(each.picture.file, scope), each.starts, strict=True)
    )
