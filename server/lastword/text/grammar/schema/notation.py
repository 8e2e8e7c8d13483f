"""Ways other than JSON in which models write a call's arguments, for both the grammar and the reader."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from lastword.core.lru import Lru
from lastword.text.grammar.lark import ANYTHING, all_of, either
from lastword.text.grammar.schema.parser import read_schema
from lastword.text.grammar.schema.shapes import Demand, Shape, Shapes

Types = frozenset[str]
"""JSON's, and those of an array's first item after a `[`."""

PYTHON_WORDS = {"None": "null", "True": "true", "False": "false"}
"""Every notation takes both, since templates print values with Python."""

_INTEGER = "-?(0|[1-9][0-9]*)"
_SCALARS = {
    "null": "null|None",
    "boolean": "true|false|True|False",
    "integer": _INTEGER,
    "number": rf"{_INTEGER}(\.[0-9]+)?([eE][-+]?[0-9]+)?",
}
_FIRST_CHARACTERS = {
    "null": "nN",
    "boolean": "tfTF",
    "integer": "-0-9",
    "number": "-0-9",
    "string": "\"'",
    "array": r"\[",
    "object": "{",
}
# Two characters must tell a container from a string, since llguidance's lexer looks no further ahead.
_CONTAINERS = {
    "array": r"\[[\] \n]?",
    "object": r"""\{[}"' \n]?""",
    **{f"[{name}": rf"\[[{first}]" for name, first in _FIRST_CHARACTERS.items()},
}
_CACHE_BYTES, _MEMORY_PER_PARAMETER = 4 << 20, 400


@dataclass(frozen=True, kw_only=True)
class Notation:
    """The fields are for the arguments themselves. Arrays and objects inside them have JSON's punctuation."""

    opening: str
    before_key: str = ""
    after_key: str
    after_value: str = ""
    """If set, it takes the place of commas, and a string has no quotes. A newline before it is no text."""
    closing: str
    quote: str = ""
    """If set, it encloses strings, which have no escapes, and keys need none. If not, both are Python's."""

    @property
    def is_untyped(self) -> bool:
        return bool(self.after_value)

    @property
    def quotes(self) -> tuple[str, ...]:
        return (self.quote,) if self.quote else ('"', "'")


@dataclass(frozen=True)
class ParameterTypes:
    """An untyped argument has the first of these types that it looks like, and is otherwise a string."""

    listed: Mapping[str, Types]
    unlisted: Types

    def of(self, key: str | None) -> Types:
        return self.unlisted if key is None else self.listed.get(key, self.unlisted)


def reads_as_scalar(text: str, types: Types) -> bool:
    return any(re.fullmatch(_SCALARS[name], text) for name in types & _SCALARS.keys())


def opens_container(text: str, types: Types) -> bool:
    return any(re.fullmatch(_CONTAINERS[name], text[:2]) for name in types & _CONTAINERS.keys())


def read_as_strings(types: Types) -> list[str]:
    """Terminals that a text must all match. Only a start is negated, or a long limit would slow them down."""
    terminals = [f"~/{pattern}/" for name, pattern in _SCALARS.items() if name in types]
    if openings := [f"/{pattern}/" for name, pattern in _CONTAINERS.items() if name in types]:
        short, start = (all_of([f"/(?s:.{count})/", f"~{either(openings)}"]) for count in ("?", "{2}"))
        terminals.append(either([short, f"{start} {ANYTHING}"]))
    return terminals


_known_types = Lru[ParameterTypes](
    _CACHE_BYTES, lambda types: _MEMORY_PER_PARAMETER * (1 + len(types.listed))
)


def parameter_types(schema: str) -> ParameterTypes:
    """Only for a schema that has been translated, and so is known not to take long."""
    return _known_types.get(schema, lambda: types_in((read_schema(json.loads(schema)),), Shapes(math.inf)))


def types_in(arguments: Demand, shapes: Shapes) -> ParameterTypes:
    def types_of(demands: Iterable[Demand]) -> Types:
        return frozenset(name for demand in demands for name in _types(demand, shapes))

    objects = list(filter(shapes.has_object, shapes.of(arguments)))
    keys = {key for shape in objects for key in (*shape.required, *shape.optional)}
    return ParameterTypes(
        {key: types_of(shapes.value_of(shape, key) for shape in objects) for key in keys},
        types_of(value for shape in objects for _, value in shapes.unlisted(shape)),
    )


def _types(demand: Demand, shapes: Shapes) -> Iterator[str]:
    for shape in shapes.of(demand):
        yield from _own_types(shape, shapes)
        if shapes.has_array(shape):
            yield from (f"[{name}" for item in shapes.of(shape.item(0)) for name in _own_types(item, shapes))


def _own_types(shape: Shape, shapes: Shapes) -> list[str]:
    containers = ["array"] * shapes.has_array(shape) + ["object"] * shapes.has_object(shape)
    return [*shapes.scalars(shape).types, *containers]
