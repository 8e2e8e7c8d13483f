"""Follows an answer's text as it streams, for a reader that knows the model's format.

A reader is a generator, written as if all of the text were there. It takes the text by the scanner's steps,
and each step yields for as long as it lacks the text to decide. So no way of cutting the text changes a kind.
"""

import re
from collections.abc import Callable, Generator
from typing import TypeVar

from lastword.core.markup import Kind, Piece, ToolCall
from lastword.text.answer import start_of_partial_match

LEAD = r"[ \t\r\n]{0,8}"
"""What may come before a thought or a call that opens an answer. Unbounded, it might be all that came."""

_Result = TypeVar("_Result")
Steps = Generator[None, None, _Result]
Reader = Callable[["Scanner"], Steps[None]]

_LEAD = re.compile(LEAD)


class Scanner:
    """A Splitter. A step's `kind` is that of the text that it takes, or still holds when the answer ends."""

    def __init__(self, read: Reader = lambda text: text.rest(Kind.PROSE)) -> None:
        self.calls: list[ToolCall] = []
        self._text, self._at = "", 0
        self._kind = Kind.PROSE
        self._pieces: list[Piece] = []
        self._steps = read(self)

    def add(self, text: str) -> list[Piece]:
        self._text, self._at = self._text[self._at :] + text, 0
        next(self._steps)
        pieces, self._pieces = self._pieces, []
        return pieces

    def finish(self) -> list[Piece]:
        self.give(self._kind, len(self._text) - self._at)
        return self.add("")

    def give(self, kind: Kind, length: int) -> str:
        """Takes text that has come."""
        text = self._text[self._at : self._at + length]
        self._at += length
        if self._pieces and self._pieces[-1][0] is kind:
            self._pieces[-1] = (kind, self._pieces[-1][1] + text)
        elif text:
            self._pieces.append((kind, text))
        return text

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

    def until(self, kind: Kind, *tags: str) -> Steps[str]:
        """Takes all that comes before one of `tags`."""
        pattern, texts = re.compile("|".join(map(re.escape, tags))), []
        while not (match := pattern.search(self._text, self._at)):
            held = self._text[self._at :]
            texts.append(self.give(kind, min(start_of_partial_match(held, tag) for tag in tags)))
            yield from self._wait(kind)
        return "".join(texts) + self.give(kind, match.start() - self._at)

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


def with_newlines(*tags: str) -> list[str]:
    """The newlines that lead to a tag are markup too."""
    return ["\n" * count + tag for tag in tags for count in (2, 1, 0)]
