"""Reads a call's arguments, which a grammar has kept well formed, and makes JSON of them.

The JSON is only ever added to, and nothing here recurses, however deeply a model nests its values.
"""

import json
import re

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
_NOT_AS_IN_JSON = {"\\x": "\\u00", "\\'": "'", '"': '\\"'}


class Arguments:
    def __init__(self, notation: Notation | None, tools: Tools) -> None:
        self._notation = notation
        is_untyped = notation and notation.is_untyped
        self._types = {name: parameter_types(json.dumps(tools[name])) for name in tools if is_untyped}

    def read(self, text: Scanner, name: str) -> Steps[ToolCall]:
        """JSON stays exactly as the model wrote it."""
        if not (notation := self._notation):
            return ToolCall(name, (yield from read_json_object(text)))
        written = _JsonWriter()
        written.open("{")
        yield from text.skip(_CALL, notation.opening)
        while not (yield from text.skip(_CALL, notation.closing)):
            yield from text.skip(_CALL, ", ", ",", notation.before_key)
            written.key(key := (yield from _read_key(text, notation, notation.after_key)))
            if notation.is_untyped:
                yield from _read_untyped(text, notation, self._types[name].of(key), written)
            else:
                yield from _read_value(text, notation, written)
        written.close("}")
        return ToolCall(name, "".join(written.pieces))


def read_json_object(text: Scanner, depth: int = 0) -> Steps[str]:
    """Or the rest of one, at a `depth` of 1. No closing tag can end it, since a string may spell one."""
    pieces = []
    while True:
        pieces += [(yield from text.until(_CALL, *'{}"')), mark := text.give(_CALL, 1)]
        if mark == '"':
            pieces += [(yield from _read_escaped(text, mark)), mark]
        elif not (depth := depth + (1 if mark == "{" else -1)):
            return "".join(pieces)


class _JsonWriter:
    """Leaves out a repeated key and its value. A grammar forbids that only for keys that a schema lists."""

    def __init__(self) -> None:
        self.pieces: list[str] = []
        self._containers: list[set[str] | None] = []
        """For each open object its keys, and for each array None."""
        self._separator = ""
        self._has_key = False
        self._repeat_depth = 0

    @property
    def depth(self) -> int:
        return len(self._containers)

    @property
    def wants_key(self) -> bool:
        return self._containers[-1] is not None and not self._has_key

    def open(self, bracket: str) -> None:
        self._write(self._separator + bracket, then="")
        self._containers.append(set() if bracket == "{" else None)

    def close(self, bracket: str) -> None:
        self._containers.pop()
        self._separator = ""
        self.scalar(bracket)

    def key(self, key: str) -> None:
        keys = self._containers[-1]
        assert keys is not None
        if key in keys:
            self._repeat_depth = self._repeat_depth or self.depth
        keys.add(key)
        self._write(self._separator + spelt(key), then=": ")
        self._has_key = True

    def scalar(self, text: str) -> None:
        self._write(self._separator + text, then=", ")
        if self._repeat_depth == self.depth:
            self._repeat_depth = 0

    def _write(self, text: str, then: str) -> None:
        if not self._repeat_depth:
            self.pieces.append(text)
        self._separator, self._has_key = then, False


def _read_untyped(text: Scanner, notation: Notation, types: Types, written: _JsonWriter) -> Steps[None]:
    if opens_container((yield from text.peek(_CALL, 2)), types):
        yield from _read_value(text, notation, written)
        yield from text.past(_CALL, notation.after_value)
    else:
        value = (yield from text.past(_CALL, notation.after_value)).removesuffix("\n")
        written.scalar(PYTHON_WORDS.get(value, value) if reads_as_scalar(value, types) else spelt(value))


def _read_value(text: Scanner, notation: Notation, written: _JsonWriter) -> Steps[None]:
    depth = written.depth
    while True:
        if (yield from text.skip(_CALL, ",", " ")):
            continue
        if bracket := (yield from text.skip(_CALL, "]", "}")):
            written.close(bracket)
        elif written.wants_key:
            written.key((yield from _read_key(text, notation, ":")))
        elif bracket := (yield from text.skip(_CALL, "[", "{")):
            written.open(bracket)
        elif (string := (yield from _read_string(text, notation))) is not None:
            written.scalar(spelt(string))
        else:
            word = yield from text.until(_CALL, *_ENDS_OF_A_WORD)
            written.scalar(PYTHON_WORDS.get(word, word))
        if written.depth == depth:
            return


def _read_key(text: Scanner, notation: Notation, end: str) -> Steps[str]:
    quoted = yield from _read_string(text, notation)
    bare = yield from text.past(_CALL, end)
    return bare if quoted is None else quoted


def _read_string(text: Scanner, notation: Notation) -> Steps[str | None]:
    """Takes nothing, unless a quote comes next."""
    if not (quote := (yield from text.skip(_CALL, *notation.quotes))):
        return None
    if notation.quote:
        return (yield from text.past(_CALL, quote))
    escaped = yield from _read_escaped(text, quote)
    as_json = re.sub(r'(?s)\\U.{8}|\\.|"', lambda found: _as_in_json(found[0]), escaped)
    return str(json.loads(f'"{as_json}"', strict=False))


def _as_in_json(escape: str) -> str:
    """One that means nothing keeps its backslash, as in Python."""
    if escape.startswith("\\U"):
        return chr(int(escape[2:], 16))
    return _NOT_AS_IN_JSON.get(escape, escape if escape[-1] in '\\"/bfnrtu' else "\\" + escape)


def _read_escaped(text: Scanner, quote: str) -> Steps[str]:
    """The rest of a string, as it is written. The quote that ends it is taken too."""
    pieces = [(yield from text.until(_CALL, quote, "\\"))]
    while not (yield from text.skip(_CALL, quote)):
        pieces += [(yield from text.take(_CALL, 2)), (yield from text.until(_CALL, quote, "\\"))]
    return "".join(pieces)
