"""Follows an answer's text as it streams, for a reader that knows the model's format.

A reader is a generator, written as if all of the text were there. It takes the text by the scanner's steps,
and each step yields for as long as it lacks the text to decide. So no way of cutting the text changes a kind.

Inside a call's arguments, what is taken is held until the reader writes the JSON that it stands for, and the
two go out as one piece. So no way of cutting the text changes which characters carry which JSON, either.
"""

import functools
import re
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import TypeVar

from lastword.core.markup import CallPiece, Kind, Piece, ToolCall

LEAD = r"[ \t\r\n]{0,8}"
"""What may come before a thought or a call that opens an answer. Unbounded, it might be all that came."""

_Result = TypeVar("_Result")
Steps = Generator[None, None, _Result]
Reader = Callable[["Scanner"], Steps[None]]

_LEAD = re.compile(LEAD)


@dataclass
class _OpenCall:
    name: str
    arguments: list[str] = field(default_factory=list)
    held: list[str] = field(default_factory=list)


class Scanner:
    """A Splitter. A step's `kind` is that of the text that it takes, or still holds when the answer ends."""

    def __init__(self, read: Reader = lambda text: text.rest(Kind.PROSE)) -> None:
        self.calls: list[ToolCall] = []
        self._text, self._at = "", 0
        self._kind = Kind.PROSE
        self._pieces: list[Piece] = []
        self._call: _OpenCall | None = None
        self._steps = read(self)

    def add(self, text: str) -> list[Piece]:
        self._text, self._at = self._text[self._at :] + text, 0
        next(self._steps)
        pieces, self._pieces = self._pieces, []
        return pieces

    def finish(self) -> list[Piece]:
        self.give(self._kind, len(self._text) - self._at)
        if self._call:
            self.write("")
        return self.add("")

    def give(self, kind: Kind, length: int) -> str:
        """Takes text that has come."""
        text = self._text[self._at : self._at + length]
        self._at += length
        if self._call:
            self._call.held.append(text)
        elif text:
            self._pieces.append(Piece(kind, text))
        return text

    def begin_arguments(self, name: str) -> None:
        self._call = _OpenCall(name)

    def write(self, arguments: str) -> None:
        """The JSON for all that has been taken since the last. There can be none for no text."""
        call = self._call
        assert call is not None
        text, call.held = "".join(call.held), []
        if arguments:
            assert text
            piece = CallPiece(len(self.calls), "" if call.arguments else call.name, arguments)
            self._pieces.append(Piece(Kind.TOOL_CALL, text, piece))
            call.arguments.append(arguments)
        elif text:
            self._pieces.append(Piece(Kind.TOOL_CALL, text))

    def end_arguments(self) -> ToolCall:
        """The reader adds it to `calls`, once the rest of the call has come."""
        call, self._call = self._call, None
        assert call is not None
        return ToolCall(call.name, "".join(call.arguments))

    def peek(self, kind: Kind, length: int = 1) -> Steps[str]:
        while len(self._text) < self._at + length:
            yield from self._wait(kind)
        return self._text[self._at : self._at + length]

    def take(self, kind: Kind, length: int = 1) -> Steps[str]:
        yield from self.peek(kind, length)
        return self.give(kind, length)

    def ahead(self, kind: Kind, *tags: str, after_lead: bool = False) -> Steps[str]:
        """The first of `tags` that comes next, with any lead, or else nothing. It is not taken."""
        for tag in tags:
            while True:
                start = lead.end() if after_lead and (lead := _LEAD.match(self._text, self._at)) else self._at
                if self._text.startswith(tag, start):
                    return self._text[self._at : start] + tag
                if not tag.startswith(self._text[start : start + len(tag)]):
                    break
                yield from self._wait(kind)
        return ""

    def skip(self, kind: Kind, *tags: str) -> Steps[str]:
        """Takes the first of `tags` that comes next, if one does."""
        return self.give(kind, len((yield from self.ahead(kind, *tags))))

    def until(self, kind: Kind, *tags: str, each: Callable[[str], None] | None = None) -> Steps[str]:
        """Takes all that comes before one of `tags`, and shows it to `each` as it comes."""
        pattern, texts = _tag_or_its_start(tags), []
        while True:
            found = pattern.search(self._text, self._at)
            texts.append(self.give(kind, (found.start() if found else len(self._text)) - self._at))
            if each:
                each(texts[-1])
            if found and self._text.startswith(tags, self._at):
                return "".join(texts)
            yield from self._wait(kind)

    def run_of(self, kind: Kind, characters: str) -> Steps[str]:
        run = []
        while (yield from self.peek(kind)) in characters:
            run.append(self.give(kind, 1))
        return "".join(run)

    def past(self, kind: Kind, tag: str) -> Steps[str]:
        """As `until`, and takes the tag too."""
        text = yield from self.until(kind, tag)
        self.give(kind, len(tag))
        return text

    def rest(self, kind: Kind) -> Steps[None]:
        """Never returns, as no reader may."""
        while True:
            self.give(kind, len(self._text) - self._at)
            yield

    def _wait(self, kind: Kind) -> Steps[None]:
        self._kind = kind
        yield


@functools.cache
def _tag_or_its_start(tags: tuple[str, ...]) -> re.Pattern[str]:
    starts = {re.escape(tag[:length]) + r"\Z" for tag in tags for length in range(1, len(tag))}
    return re.compile("|".join([*map(re.escape, tags), *starts]))


def with_newlines(*tags: str) -> list[str]:
    """The newlines that lead to a tag are markup too."""
    return ["\n" * count + tag for tag in tags for count in (2, 1, 0)]
