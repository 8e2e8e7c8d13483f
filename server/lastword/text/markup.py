"""Tells an answer's prose, reasoning and calls apart as its text streams, and changes none of it.

Text that may yet become a tag is held back. How the text is cut into additions never changes a kind.
"""

import enum
import re
from collections.abc import Callable

from lastword.core.requests import Markup, Thinking
from lastword.text.answer import earliest_match, start_of_partial_match

THOUGHT, END_OF_THOUGHT = "<think>", "</think>"
CALL, END_OF_CALL = "<tool_call>", "</tool_call>"
PYTHON_TAG = "<|python_tag|>"
TAGS = (THOUGHT, END_OF_THOUGHT, CALL, END_OF_CALL, PYTHON_TAG)
LEAD = r"[ \t\r\n]{0,8}"
"""What may come before a thought or a call that opens an answer. Unbounded, it might be all that came."""


class Kind(enum.Enum):
    PROSE = enum.auto()
    REASONING = enum.auto()
    TOOL_CALL = enum.auto()
    MARKUP = enum.auto()


Piece = tuple[Kind, str]
_State = Callable[["Splitter"], "_State | None"]
"""Takes what it can of the held text. Gives the next state, or None to wait for more text."""


class Splitter:
    def __init__(self, markup: Markup) -> None:
        self.calls: list[str] = []
        """The JSON of each call that is whole."""
        self._markup = markup
        self._state: _State = {
            Thinking.NEVER: Splitter._before_answer,
            Thinking.OPTIONAL: Splitter._before_thought,
            Thinking.OPEN: Splitter._in_thought,
        }[markup.thinking]
        self._held = ""
        self._pieces: list[Piece] = []
        self._call = _JsonObject()

    def add(self, text: str) -> list[Piece]:
        self._held += text
        while self._held and (state := self._state(self)):
            self._state = state
        pieces, self._pieces = self._pieces, []
        return pieces

    def finish(self) -> list[Piece]:
        """What was held back, and will now never be a tag."""
        kinds: dict[_State, Kind] = {
            Splitter._in_thought: Kind.REASONING,
            Splitter._after_thought: Kind.MARKUP,
        }
        self._give(kinds.get(self._state, Kind.PROSE), len(self._held))
        return self.add("")

    def _before_thought(self) -> _State | None:
        if (text := _after_lead(self._held)).startswith(THOUGHT):
            self._give(Kind.MARKUP, len(self._held) - len(text) + len(THOUGHT))
            return Splitter._before_first_thought
        return None if THOUGHT.startswith(text) else Splitter._before_answer

    def _before_first_thought(self) -> _State:
        self._give(Kind.MARKUP, self._held.startswith("\n"))
        return Splitter._in_thought

    def _in_thought(self) -> _State | None:
        return Splitter._after_thought if self._until(END_OF_THOUGHT, Kind.REASONING) else None

    def _after_thought(self) -> _State | None:
        if self._held == "\n":
            return None
        self._give(Kind.MARKUP, 2 if self._held.startswith("\n\n") else self._held.startswith("\n"))
        return Splitter._before_answer

    def _before_answer(self) -> _State | None:
        starts, text = self._markup.call_starts, _after_lead(self._held)
        if text.startswith(starts):
            return Splitter._between_calls
        return None if any(start.startswith(text) for start in starts) else Splitter._in_prose

    def _in_prose(self) -> _State | None:
        if self._markup.call_tag:
            return Splitter._between_calls if self._until(self._markup.call_tag, Kind.PROSE) else None
        self._give(Kind.PROSE, len(self._held))
        return None

    def _between_calls(self) -> _State | None:
        """A grammar sees to it that only tags and calls follow the first call."""
        tags, brace, _ = self._held.partition("{")
        self._give(Kind.MARKUP, len(tags))
        return Splitter._in_call if brace else None

    def _in_call(self) -> _State | None:
        self._give(Kind.TOOL_CALL, self._call.add(self._held))
        if not self._call.is_whole:
            return None
        self.calls.append(self._call.text)
        self._call = _JsonObject()
        return Splitter._between_calls

    def _until(self, tag: str, kind: Kind) -> bool:
        """Gives the text before `tag`, and then the tag with the newlines that lead to it, if it has come."""
        spellings = (f"\n\n{tag}", f"\n{tag}", tag)
        if match := earliest_match(self._held, spellings):
            self._give(kind, match[0])
            self._give(Kind.MARKUP, len(match[1]))
            return True
        self._give(kind, min(start_of_partial_match(self._held, spelling) for spelling in spellings))
        return False

    def _give(self, kind: Kind, length: int) -> None:
        if length:
            self._pieces.append((kind, self._held[:length]))
            self._held = self._held[length:]


def _after_lead(text: str) -> str:
    return re.sub(f"^{LEAD}", "", text)


class _JsonObject:
    """Finds where an object ends. A closing tag cannot say, since a string may spell one."""

    def __init__(self) -> None:
        self.text = ""
        self.is_whole = False
        self._depth = 0
        self._in_string = self._is_escaped = False

    def add(self, text: str) -> int:
        """Gives how much of `text` belongs to the object."""
        for index, character in enumerate(text):
            if self._is_escaped:
                self._is_escaped = False
            elif character == "\\":
                self._is_escaped = True
            elif character == '"':
                self._in_string = not self._in_string
            elif character in "{}" and not self._in_string:
                self._depth += 1 if character == "{" else -1
                if not self._depth:
                    self.is_whole, text = True, text[: index + 1]
                    break
        self.text += text
        return len(text)
