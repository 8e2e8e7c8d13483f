"""Reads a call's arguments, which a grammar has kept well formed, and makes JSON of them.

The JSON is written as the text comes, and never taken back. Nothing here recurses, however deeply a model
nests its values.
"""

import json
from collections.abc import Callable, Sequence

from lastword.core.markup import Kind, ToolCall
from lastword.text.calls.format import Tools
from lastword.text.grammar.schema.notation import (
    PYTHON_WORDS,
    Notation,
    Types,
    opens_container,
    parameter_types,
    reads_as_scalar,
)
from lastword.text.grammar.schema.scalars import spelt
from lastword.text.markup import Scanner, Steps

_CALL = Kind.TOOL_CALL
_ENDS_OF_A_WORD = ",]})\n"
_WORDS = (*PYTHON_WORDS, *PYTHON_WORDS.values())
_IN_A_NUMBER = "+-.0123456789Ee"
_ESCAPED_IN_JSON = ('"', "\\", *map(chr, range(0x20)))
_HEX_DIGITS_AFTER = {"x": 2, "u": 4, "U": 8}
_ESCAPES = dict(zip("\\\"'/bfnrt", "\\\"'/\b\f\n\r\t", strict=True))
_HIGH_SURROGATES = range(0xD800, 0xDC00)


class Arguments:
    def __init__(self, notation: Notation | None, tools: Tools) -> None:
        self._notation = notation
        is_untyped = notation and notation.is_untyped
        self._types = {name: parameter_types(json.dumps(tools[name])) for name in tools if is_untyped}

    def read(self, text: Scanner, name: str) -> Steps[ToolCall]:
        text.begin_arguments(name)
        if self._notation:
            yield from self._translate(text, self._notation, name)
        else:
            yield from read_json_object(text, each=text.write)
        return text.end_arguments()

    def _translate(self, text: Scanner, notation: Notation, name: str) -> Steps[None]:
        written = _JsonWriter(text.write)
        yield from text.past(_CALL, notation.opening)
        written.open("{")
        while not (yield from text.skip(_CALL, notation.closing)):
            yield from text.skip(_CALL, ", ", ",", notation.before_key)
            written.key(key := (yield from _read_key(text, notation, notation.after_key)))
            if notation.is_untyped:
                yield from _read_untyped(text, notation, self._types[name].of(key), written)
            else:
                yield from _read_value(text, notation, written)
        written.close("}")


def read_json_object(
    text: Scanner, depth: int = 0, each: Callable[[str], None] = lambda _: None
) -> Steps[None]:
    """Or the rest of one, at a `depth` of 1. No closing tag can end it, since a string may spell one."""
    is_in_string = False
    while True:
        yield from text.until(_CALL, *('"\\' if is_in_string else '"{}'), each=each)
        each(mark := text.give(_CALL, 1))
        if mark == "\\":
            each((yield from text.take(_CALL)))
        elif mark == '"':
            is_in_string = not is_in_string
        elif not (depth := depth + (1 if mark == "{" else -1)):
            return


class _JsonWriter:
    """Leaves out a repeated key and its value. A grammar forbids that only for keys that a schema lists."""

    def __init__(self, write: Callable[[str], None]) -> None:
        self._write = write
        self._containers: list[set[str] | None] = []
        """For each open object its keys, and for each array None."""
        self._due = ""
        """The comma and the key that go out with the start of the next value."""
        self._has_key = False
        self._repeat_depth = 0

    @property
    def depth(self) -> int:
        return len(self._containers)

    @property
    def wants_key(self) -> bool:
        return self._containers[-1] is not None and not self._has_key

    def open(self, bracket: str) -> None:
        self.add(bracket)
        self._containers.append(set() if bracket == "{" else None)

    def close(self, bracket: str) -> None:
        self._containers.pop()
        self._due = ""
        self.end_value(bracket)

    def key(self, key: str) -> None:
        keys = self._containers[-1]
        assert keys is not None
        if key in keys:
            self._repeat_depth = self._repeat_depth or self.depth
        keys.add(key)
        self._due, self._has_key = f"{self._due}{spelt(key)}: ", True

    def add(self, json: str) -> None:
        self._write("" if self._repeat_depth else self._due + json)
        self._due, self._has_key = "", False

    def add_to_string(self, text: str) -> None:
        self.add(spelt(text)[1:-1])

    def end_value(self, json: str) -> None:
        self.add(json)
        self._due = ", "
        if self._repeat_depth == self.depth:
            self._repeat_depth = 0


def _read_untyped(text: Scanner, notation: Notation, types: Types, written: _JsonWriter) -> Steps[None]:
    """A value that may be a string or a scalar is held for only as long as it looks like both."""
    if opens_container((yield from text.peek(_CALL, 2)), types):
        yield from _read_value(text, notation, written)
        yield from text.past(_CALL, notation.after_value)
        return
    ends, start = ("\n" + notation.after_value, notation.after_value), (yield from text.skip(_CALL, *_WORDS))
    if not start and reads_as_scalar("0", types):
        start = yield from text.run_of(_CALL, _IN_A_NUMBER)
    if reads_as_scalar(start, types) and (yield from text.skip(_CALL, *ends)):
        written.end_value(PYTHON_WORDS.get(start, start))
    else:
        written.add(spelt(start)[:-1])
        yield from _read_string(text, ends, written.add_to_string, has_escapes=False)
        written.end_value('"')


def _read_value(text: Scanner, notation: Notation, written: _JsonWriter) -> Steps[None]:
    depth = written.depth
    while True:
        yield from text.run_of(_CALL, ", ")
        if bracket := (yield from text.skip(_CALL, "]", "}")):
            written.close(bracket)
        elif written.wants_key:
            written.key((yield from _read_key(text, notation, ":")))
        elif bracket := (yield from text.skip(_CALL, "[", "{")):
            written.open(bracket)
        elif quote := (yield from text.skip(_CALL, *notation.quotes)):
            written.add('"')
            yield from _read_string(text, [quote], written.add_to_string, has_escapes=not notation.quote)
            written.end_value('"')
        else:
            word = (yield from text.take(_CALL)) + (yield from text.until(_CALL, *_ENDS_OF_A_WORD))
            written.end_value(PYTHON_WORDS.get(word, word))
        if written.depth == depth:
            return


def _read_key(text: Scanner, notation: Notation, end: str) -> Steps[str]:
    if not (quote := (yield from text.skip(_CALL, *notation.quotes))):
        return (yield from text.past(_CALL, end))
    parts: list[str] = []
    yield from _read_string(text, [quote], parts.append, has_escapes=not notation.quote)
    yield from text.past(_CALL, end)
    return "".join(parts)


def _read_string(
    text: Scanner, ends: Sequence[str], each: Callable[[str], None], *, has_escapes: bool
) -> Steps[None]:
    """The rest of one, and its end. What is not the same in JSON goes to `each` a character at a time."""
    while True:
        yield from text.until(_CALL, *ends, *_ESCAPED_IN_JSON, each=each)
        if (yield from text.skip(_CALL, *ends)):
            return
        character = text.give(_CALL, 1)
        each((yield from _read_escape(text)) if has_escapes and character == "\\" else character)


def _read_escape(text: Scanner) -> Steps[str]:
    """One that means nothing keeps its backslash, as in Python."""
    letter = yield from text.take(_CALL)
    if letter not in _HEX_DIGITS_AFTER:
        return _ESCAPES.get(letter, "\\" + letter)
    digits = yield from text.take(_CALL, _HEX_DIGITS_AFTER[letter])
    if int(digits, 16) not in _HIGH_SURROGATES:
        return chr(int(digits, 16))
    low = yield from text.take(_CALL, len(r"\udc00"))
    return str(json.loads(rf'"\u{digits}{low}"'))
