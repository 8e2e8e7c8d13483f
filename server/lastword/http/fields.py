"""Reads a request's JSON. A wrong type is refused by its path, null means unset, and nothing is coerced.

Ranges are checked by the service. What no route reads is ignored, and can be listed for the log.
"""

import json
import re
import sys
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeVar

from lastword.core import limits
from lastword.core.errors import Refusal, invalid, quoted
from lastword.core.limits import check_bytes, check_count
from lastword.http.body import Json
from lastword.system.stopping import may_stop

_Kind = TypeVar("_Kind")

OFF: Container[object] = (False, "", [], {})
"""The values that turn most features off. False equals 0."""

_INT32 = range(-(2**31), 2**31)
_ENTRIES = limits.MESSAGES
_ECHO_BYTES = 2 * limits.TOOL_BYTES
_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False)
_INDEX = re.compile(r"\[\d+]")
_END_OF_STEP = re.compile(r"[.\[]|$")
_SURROGATE = re.compile("[\ud800-\udfff]")
_KINDS = {
    bool: "a boolean",
    int: "a number",
    float: "a number",
    str: "a string",
    list: "a list",
    dict: "an object",
    type(None): "null",
}


@dataclass
class _Family:
    """What one request's objects share. It leads back to none, or a body would last until a collection."""

    unread: list[tuple[str, Json]] = field(default_factory=list)
    """With each object's prefix."""
    their_names: dict[str, str] = field(default_factory=dict)
    image_paths: list[str] = field(default_factory=list)


class Value:
    """A value that is there, and its path."""

    def __init__(self, raw: Any, path: str, family: _Family) -> None:
        may_stop()
        self.raw = raw
        self.path = path
        self._family = family

    def text(self) -> str:
        return _whole_characters(self._of_kind(str, "a string"))

    def flag(self) -> bool:
        return self._of_kind(bool, "true or false")

    def number(self) -> float:
        if type(self.raw) not in (int, float):
            self.expected("a number")
        if not abs(self.raw) <= sys.float_info.max:
            self.refuse("must be finite")
        return float(self.raw)

    def integer(self, allowed: range = _INT32) -> int:
        """Takes 3.0 too, as JavaScript and sliders may send it."""
        if not self.number().is_integer() or int(self.raw) not in allowed:
            self.refuse(f"must be an integer from {allowed[0]:,} to {allowed[-1]:,}")
        return int(self.raw)

    def one_of(self, *choices: str) -> str:
        if (text := self.text()) not in choices:
            self.refuse(f"must be {' or '.join(choices)}, not {quoted(text)}")
        return text

    def json_text(self) -> str:
        """An object as it was written, for a schema or a template's variables."""
        self._of_kind(dict, "an object")
        return self.any_json()

    def any_json(self) -> str:
        try:
            # Unlike `dumps`, this lets other threads run.
            text = "".join(_ENCODER.iterencode(self.raw))
        except ValueError:
            self.refuse("holds a number that is not finite")
        return _whole_characters(text)

    def items(self) -> Iterator["Value"]:
        check_count(self.path, self._of_kind(list, "a list"), _ENTRIES)
        listed = enumerate(self.raw)
        return (Value(item, f"{self.path}[{index}]", self._family) for index, item in listed)

    @property
    def is_plain_ids(self) -> bool:
        """A list that needs no reading item by item, and so may be as long as a prompt."""
        return isinstance(self.raw, list) and all(type(item) is int and item in _INT32 for item in self.raw)

    def integers(self) -> list[int]:
        return self.raw if self.is_plain_ids else [item.integer() for item in self.items()]

    def one_or_more(self) -> Iterator["Value"]:
        return self.items() if isinstance(self.raw, list) else iter([self])

    def entries(self) -> Iterator[tuple["Value", "Value"]]:
        """For an object whose keys are the caller's text, which must stay out of paths and so of the log."""
        check_count(self.path, self._of_kind(dict, "an object"), _ENTRIES)
        for index, entry in enumerate(self.raw.items()):
            key, value = (Value(part, f"{self.path}[{index}]", self._family) for part in entry)
            yield key, value

    def fields(self) -> "Fields":
        return Fields(self._of_kind(dict, "an object"), f"{self.path}.", self._family)

    def standing_for(self, raw: Any) -> "Value":
        return Value(raw, self.path, self._family)

    def note_image(self) -> None:
        self._family.image_paths.append(self.path)

    def expected(self, kind: str) -> NoReturn:
        self.refuse(f"must be {kind}, not {_KINDS[type(self.raw)]}")

    def refuse(self, complaint: str) -> NoReturn:
        raise invalid(self.path, complaint) from None

    def _of_kind(self, kind: type[_Kind], wanted: str) -> _Kind:
        if not isinstance(self.raw, kind):
            self.expected(wanted)
        return self.raw


def _whole_characters(text: str) -> str:
    """JavaScript cuts text between the halves of a pair, and an agent would send that half in every turn."""
    return text if text.isascii() else _SURROGATE.sub("\N{REPLACEMENT CHARACTER}", text)


class Fields:
    """The body, or an object in it."""

    def __init__(self, given: Json, prefix: str = "", family: _Family | None = None) -> None:
        self._unread = dict(given)
        self._prefix = prefix
        self._family = family or _Family()
        self._family.unread.append((prefix, self._unread))

    @property
    def image_paths(self) -> list[str]:
        """Of the whole request."""
        return self._family.image_paths

    def take(self, *names: str, becomes: str | None = None) -> Value | None:
        """The first of these names that is set. `becomes` is what the service calls it."""
        found = [(name, raw) for name in names if (raw := self._unread.pop(name, None)) is not None]
        if not found:
            return None
        value = Value(found[0][1], self._prefix + found[0][0], self._family)
        if becomes:
            self.rename(becomes, value.path)
        return value

    def peek(self, name: str) -> object:
        """For a field whose type decides how the request is read."""
        return self._unread.get(name)

    def rename(self, ours: str, theirs: str) -> None:
        self._family.their_names[ours] = theirs

    def need(self, *names: str, becomes: str | None = None) -> Value:
        if value := self.take(*names, becomes=becomes):
            return value
        raise invalid(self._prefix + names[0], "is missing")

    def text(self, *names: str, becomes: str | None = None) -> str:
        """The first that is not empty, since clients in Go send "" for whatever is unset."""
        given = [value for name in names if (value := self.take(name)) and value.text()]
        if given and becomes:
            self.rename(becomes, given[0].path)
        return given[0].text() if given else ""

    def flag(self, name: str, *, default: bool = False) -> bool:
        return value.flag() if (value := self.take(name)) else default

    def items(self, name: str, *, becomes: str | None = None) -> Iterator[Value]:
        return value.items() if (value := self.take(name, becomes=becomes)) else iter(())

    def inner(self, name: str) -> "Fields":
        value = self.take(name)
        return value.fields() if value else Fields({}, f"{self._prefix}{name}.", self._family)

    def copy_of(self, name: str, default: object) -> Any:
        """A field that a reply repeats, in a stream on the event loop. It is still to be read."""
        if (raw := self._unread.get(name)) is None:
            return default
        text = Value({name: raw}, self._prefix + name, self._family).json_text()
        if not isinstance(raw, str):
            check_bytes(self._prefix + name, len(text.encode()), _ECHO_BYTES)
        return raw

    def skip(self, *names: str) -> None:
        """For fields that change nothing, so that ignoring them is no news."""
        self.take(*names)

    def leave_out(self, kind: str) -> None:
        """For an object of a type that we pass over whole. The log names the type, and not its fields."""
        self._unread.clear()
        self._unread[f"type={kind}"] = True

    def forbid(self, name: str, remedy: str, neutral: Container[object] = OFF) -> None:
        """For fields that cannot be ignored without giving another answer than was asked for."""
        if (value := self.take(name)) and value.raw not in neutral:
            value.refuse(f"is not supported: {remedy}")

    def ignored(self) -> Iterator[str]:
        for prefix, unread in self._family.unread:
            names = (name for name, raw in unread.items() if raw is not None)
            yield from (_INDEX.sub("[]", prefix) + name for name in names)

    def in_their_words(self, refusal: Refusal) -> Refusal:
        """Has a refusal from the service name the field that the caller wrote."""
        path = refusal.field or ""
        for step in reversed([*_END_OF_STEP.finditer(path)]):
            ours = path[: step.start()]
            if (theirs := self._family.their_names.get(ours)) and str(refusal).startswith(ours):
                return refusal.reworded(theirs + str(refusal)[len(ours) :], theirs + path[len(ours) :])
        return refusal
