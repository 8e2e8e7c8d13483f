"""What a stream needs in order to tell an answer's prose, reasoning and calls apart."""

import enum
from collections.abc import Sequence
from typing import NamedTuple, Protocol


class Kind(enum.Enum):
    PROSE = enum.auto()
    REASONING = enum.auto()
    TOOL_CALL = enum.auto()
    MARKUP = enum.auto()


class CallPiece(NamedTuple):
    place: int
    """Among the answer's calls."""
    name: str
    """Only in a call's first piece."""
    arguments: str


class Piece(NamedTuple):
    """Text, and the part of a call that it stands for, which is spread evenly over its characters.

    So the length of a caller's text says exactly how much it has of the calls, and a resume needs no more.
    """

    kind: Kind
    text: str
    call: CallPiece | None = None

    def part(self, start: int, end: int) -> "Piece":
        if not self.call:
            return Piece(self.kind, self.text[start:end])
        place, name, arguments = self.call
        first, last = (len(arguments) * at // len(self.text) for at in (start, end))
        call = CallPiece(place, "" if start else name, arguments[first:last])
        return Piece(self.kind, self.text[start:end], call if call.name or call.arguments else None)


class ToolCall(NamedTuple):
    name: str
    arguments: str
    """In JSON, whatever the model wrote them in."""


class Splitter(Protocol):
    """Changes none of the text. How that is cut into additions never changes what a character stands for."""

    @property
    def calls(self) -> Sequence[ToolCall]:
        """Those that are whole."""

    def add(self, text: str) -> list[Piece]:
        """Text is held back while it may yet become a tag, or its part of a call is not known."""

    def finish(self) -> list[Piece]:
        """What was held back. It stands for no part of a call."""
