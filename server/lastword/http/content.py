"""What a message holds: texts, and images, which come in base64. Nothing that a caller names is fetched."""

import binascii
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any

from lastword.core.errors import Refusal
from lastword.http.fields import Fields, Value
from lastword.v1 import inference_pb2 as pb

Piece = str | bytes
"""A text, or an image's file."""

_IMAGES = ("image", "image_url", "input_image")
_OTHER_MEDIA = ("file", "input_file", "input_audio", "document")
_DATA_URL = re.compile(r"data:[^,]{0,200};base64,", re.IGNORECASE)
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_STORED = "this server stores nothing, so send the file's bytes in base64"
_NOT_INLINE = "must be a file's bytes in base64, bare or as a data: URL: this server fetches nothing"


def read_image(given: Value) -> bytes:
    """The `base64` command breaks lines, and some libraries leave out the padding."""
    text = given.text()
    text = text[prefix.end() :] if (prefix := _DATA_URL.match(text)) else text
    digits = text.encode().translate(_FROM_URL_SAFE, b" \r\n").rstrip(b"=")
    try:
        data = binascii.a2b_base64(digits + b"=" * (-len(digits) % 4), strict_mode=True)
    except binascii.Error:
        given.refuse(_NOT_INLINE)
    given.note_image()
    return data


def read_media(part: Fields, kind: Value, *, is_result: bool) -> Piece:
    """A caller can take back its own part, but a tool's would stay in the history and refuse every turn."""
    try:
        if kind.text() not in _IMAGES:
            kind.refuse("must be that of a text or an image: this server reads nothing else")
        return read_image(_source_of(part, "source" if kind.raw == "image" else "image_url"))
    except Refusal:
        if is_result and kind.raw in _IMAGES + _OTHER_MEDIA:
            return f"[The {kind.raw} here is left out, since you cannot read it.]"
        raise


def name_images(fields: Fields, proto: pb.GenerateRequest) -> None:
    """For the service's refusals. The images are in the order in which they were read."""
    ours = (
        f"messages[{index}].parts[{place}].image"
        for index, message in enumerate(proto.messages)
        for place, part in enumerate(message.parts)
        if part.HasField("image")
    )
    for our_name, their_name in zip(ours, fields.image_paths, strict=True):
        fields.rename(our_name, their_name)


def message_of(pieces: Iterable[Piece], **others: Any) -> pb.Message:
    """Texts that are neighbours become one, with a line for each."""
    parts: list[pb.MessagePart] = []
    pieces = [piece for piece in pieces if piece != ""]
    if len(texts := texts_in(pieces)) == len(pieces):
        return pb.Message(content=lines(texts), **others)
    for is_text, run in itertools.groupby(pieces, lambda piece: isinstance(piece, str)):
        if is_text:
            parts.append(pb.MessagePart(text=lines(texts_in(run))))
        else:
            parts += (pb.MessagePart(image=pb.Image(data=data)) for data in run if isinstance(data, bytes))
    return pb.Message(parts=parts, **others)


def pieces_of(message: pb.Message) -> Iterator[Piece]:
    yield message.content
    yield from (part.image.data if part.HasField("image") else part.text for part in message.parts)


def texts_in(pieces: Iterable[Piece]) -> list[str]:
    return [piece for piece in pieces if isinstance(piece, str)]


def lines(texts: Iterable[str]) -> str:
    return "\n".join(filter(None, texts))


def _source_of(part: Fields, name: str) -> Value:
    """In a chat it is `image_url.url`, in a Response `image_url`, and for Anthropic `source.data`."""
    part.skip("detail")
    part.forbid("file_id", _STORED)
    source = part.need(name, "image_url", "source")
    if not isinstance(source.raw, dict):
        return source
    (inner := source.fields()).skip("type", "media_type", "detail")
    inner.forbid("file_id", _STORED)
    return inner.need("data" if name == "source" else "url", "data", "url")
