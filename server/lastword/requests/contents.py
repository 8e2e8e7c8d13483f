"""What each message holds, as one text in which its pictures are marked."""

from collections.abc import Sequence
from typing import NamedTuple

from lastword.core.errors import Reason, Refusal, invalid
from lastword.requests.model import Model
from lastword.requests.pictures import Picture, check_image_count, read_picture
from lastword.system.stopping import may_stop
from lastword.text import picture_marks
from lastword.v1 import inference_pb2 as pb


class Content(NamedTuple):
    text: str
    pictures: Sequence[Picture] = ()


def read_contents(messages: Sequence[pb.Message], model: Model) -> dict[int, Content]:
    """By index, for the messages that come in parts."""
    in_parts = {index: message for index, message in enumerate(messages) if message.parts}
    check_image_count("messages", sum(map(_image_count, in_parts.values())), model)
    return {index: _read(f"messages[{index}]", message, model) for index, message in in_parts.items()}


def text_of(message: pb.Message) -> str:
    return message.content or "".join(part.text for part in message.parts)


def _image_count(message: pb.Message) -> int:
    count = 0
    for part in message.parts:
        may_stop()
        count += part.HasField("image")
    return count


def _read(field: str, message: pb.Message, model: Model) -> Content:
    if message.content:
        raise invalid(f"{field}.parts", "cannot be set together with content: set one")
    texts, pictures = [], []
    for index, part in enumerate(message.parts):
        may_stop()
        if part.HasField("text"):
            texts.append(part.text)
            continue
        if not part.HasField("image"):
            raise invalid(f"{field}.parts[{index}]", "needs text or image")
        try:
            pictures.append(read_picture(f"{field}.parts[{index}].image", part.image, model))
            texts.append(picture_marks.marked(pictures[-1].processor.placeholder))
        except Refusal as refusal:
            if message.role != "tool":
                raise
            texts.append("\n" * bool(texts) + _left_out(refusal) + "\n" * (index + 1 < len(message.parts)))
    return Content("".join(texts), pictures)


def _left_out(refusal: Refusal) -> str:
    """A caller can take back its own image, but a tool's would stay in the history and refuse every turn."""
    if refusal.reason is Reason.UNSUPPORTED_BY_MODEL:
        return "[The image here is left out, since you can read only text.]"
    return f"[The image here is left out, since it{str(refusal).removeprefix(refusal.field or '')}.]"
