"""Pictures travel inside a message's text, so that whatever rearranges messages takes them along.

Each is its model's placeholder between two secret marks, until a template is given the message.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from lastword.core.errors import invalid
from lastword.text.marks import secret_mark

_MARK = secret_mark()


class Slot(NamedTuple):
    token: str
    """The control token that a template writes for a picture, which is the same for all."""
    text: str
    """What stands there in the prompt."""


def marked(placeholder: str) -> str:
    return _MARK + placeholder + _MARK


def placeholder_in(text: str) -> str:
    """Nothing, for a text that has no picture."""
    return text.partition(_MARK)[2].partition(_MARK)[0]


def as_parts(text: str) -> list[dict[str, Any]]:
    """In the shape that transformers gives to templates."""
    pieces = enumerate(text.split(_MARK))
    return [{"type": "image"} if at % 2 else {"type": "text", "text": piece} for at, piece in pieces if piece]


def as_text(text: str, write: Callable[[str], str]) -> str:
    """`write` is given each placeholder."""
    return "".join(write(piece) if at % 2 else piece for at, piece in enumerate(text.split(_MARK)))


def filled(prompt: str, slots: Sequence[Slot]) -> str:
    """Messages cannot spell a control token, so each that is found here was written for a picture."""
    if not slots:
        return prompt
    first, *rest = prompt.split(slots[0].token)
    if len(rest) != len(slots):
        complaint = f"which would show {len(rest)} images in place of {len(slots)}"
        raise invalid("messages", f"do not suit the model's chat template, {complaint}")
    return first + "".join(slot.text + after for slot, after in zip(slots, rest, strict=True))
