"""What a stream needs in order to tell an answer's prose, reasoning and calls apart."""

import enum
from collections.abc import Sequence
from typing import NamedTuple, Protocol


class Kind(enum.Enum):
    PROSE = enum.auto()
    REASONING = enum.auto()
    TOOL_CALL = enum.auto()
    MARKUP = enum.auto()


Piece = tuple[Kind, str]


class ToolCall(NamedTuple):
    name: str
    arguments: str
    """In JSON, whatever the model wrote them in."""


class Splitter(Protocol):
    """Changes none of the text. How that is cut into additions never changes a kind or a call."""

    @property
    def calls(self) -> Sequence[ToolCall]:
        """Those that are whole."""

    def add(self, text: str) -> list[Piece]:
        """Text that may yet become a tag is held back."""

    def finish(self) -> list[Piece]:
        """What was held back, and will now never be a tag."""
