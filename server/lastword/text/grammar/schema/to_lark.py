"""Translates a JSON schema into Lark. llguidance's own translation fixes the order of an object's keys.

A context-free grammar cannot remember which keys have come. This one counts them, the required ones and the
rest, which is enough since `unique_keys` lets none come twice.
"""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from lastword.text.grammar.lark import TranslationError, any_of, either, repeated
from lastword.text.grammar.schema.parser import read_schema
from lastword.text.grammar.schema.scalars import Scalars, spellings, spelt
from lastword.text.grammar.schema.shapes import Demand, Shape, Shapes

_PREAMBLE = (
    '%llguidance {"ignore_once": true}',  # as in a JSON grammar, so that the scalars' terminals mix with ours
    # JSON stays on one line, since a model that may write white space may never write anything else.
    "COMMA: /, ?/",
    "COLON: /: ?/",
)
_REQUIRED, _OTHERS = "[0:32]", "[32:64]"  # the bits of a rule's parameter in which each sort is counted
_EARLY_KEYS = 16


@dataclass
class Keys:
    """Gathers what `unique_keys` must know of the objects."""

    listed: set[str] = field(default_factory=set)
    has_patterns: bool = False


class Writer:
    def __init__(self, name: str, keys: Keys, shapes: Shapes) -> None:
        self._name = name
        self._keys = keys
        self._shapes = shapes
        self._lines = [*_PREAMBLE]
        self._values: dict[Demand, str] = {}
        self._unwritten: list[Demand] = []
        self._terminals: dict[str, str] = {}
        self._parts: dict[str, str] = {}

    def grammars(self, document: Any) -> list[dict[str, Any]]:
        """The grammar of this name, and those that it uses."""
        lark = self._lark((read_schema(document),))
        scalars = (
            {"name": part, "json_schema": json.loads(schema) | {"x-guidance": {"whitespace_flexible": False}}}
            for schema, part in self._parts.items()
        )
        return [{"name": self._name, "lark_grammar": lark}, *scalars]

    def _lark(self, root: Demand) -> str:
        if not self._shapes.is_possible(root):
            raise TranslationError("Unsatisfiable schema: no value matches it")
        self._lines.append(f"start: {self._start(root)}")
        while self._unwritten:
            demand = self._unwritten.pop()
            options = [option for shape in self._shapes.of(demand) for option in self._options(shape)]
            self._lines.append(f"{self._values[demand]}: {self._choice(options)}")
        return "\n".join(self._lines)

    def _start(self, root: Demand) -> str:
        return self._value(root)

    def _choice(self, options: Sequence[str]) -> str:
        return either(dict.fromkeys(options))

    def _value(self, demand: Demand) -> str:
        if demand not in self._values:
            self._values[demand] = f"value_{len(self._values)}"
            self._unwritten.append(demand)
        return self._values[demand]

    def _terminal(self, expression: str) -> str:
        if expression not in self._terminals:
            self._terminals[expression] = f"TEXT_{len(self._terminals)}"
            self._lines.append(f"{self._terminals[expression]}: {expression}")
        return self._terminals[expression]

    def _part(self, schema: dict[str, Any]) -> str:
        return "@" + self._parts.setdefault(json.dumps(schema), f"{self._name}_scalar_{len(self._parts)}")

    def _options(self, shape: Shape) -> list[str]:
        return [*self._scalar_options(self._shapes.scalars(shape)), *self._containers(shape)]

    def _scalar_options(self, scalars: Scalars) -> Iterator[str]:
        if scalars.values:
            yield self._terminal(any_of(text for value in scalars.values for text in spellings(value)))
        yield from map(self._terminal, scalars.numbers)
        yield from map(self._part, scalars.schemas)

    def _containers(self, shape: Shape) -> Iterator[str]:
        if self._shapes.has_array(shape):
            yield self._array(shape)
        if self._shapes.has_object(shape):
            yield from self._objects(shape)

    def _array(self, shape: Shape) -> str:
        least, most = shape.length
        # The first item has no comma, so it is written out even where there is no prefix.
        count = max(shape.prefix_length, 1)
        items = map(shape.item, range(count + 1))
        most = min([most, *(index for index, item in enumerate(items) if not self._shapes.is_possible(item))])
        rest = '""'
        if most > count:
            more = None if most == math.inf else int(most) - count
            rest = repeated(f"COMMA {self._value(shape.item(count))}", max(least - count, 0), more)
        for index in reversed(range(int(min(count, most)))):
            item = f"{'COMMA' if index else ''} {self._value(shape.item(index))} {rest}"
            self._lines.append(f"{(rest := f'items_{len(self._lines)}')}: ({item}){'?' * (index >= least)}")
        return f'"[" {rest} "]"'

    def _objects(self, shape: Shape) -> Iterator[str]:
        required, optional, unlisted = (
            shape.required,
            self._shapes.optional(shape),
            self._shapes.unlisted(shape),
        )
        least, most = (max(count - len(required), 0) for count in shape.size)
        most = min(most, 2**31 if unlisted else len(optional))
        if not (required or least):
            yield '"{" "}"'
        if not (required or most):
            return
        self._keys.listed.update(map(spelt, [*required, *optional]))
        self._keys.has_patterns |= any(schema.patterns for schema in shape.schemas)
        member, rest = (f"{part}_{len(self._lines)}" for part in ("member", "rest"))
        needs_more, has_room = f"lt({_REQUIRED}, {len(required)})", f"lt({_OTHERS}, {most})"
        is_time = f"or(not({needs_more}), lt({_OTHERS}, {early_keys(shape)}))"
        sorts = [
            (self._listed(shape, required), _REQUIRED, needs_more),
            (self._listed(shape, optional), _OTHERS, has_room),
            ([self._member(*each) for each in unlisted], _OTHERS, f"and({has_room}, {is_time})"),
        ]
        members = (f"{either(some)} {rest}::incr({bits}) %if {may}" for some, bits, may in sorts if some)
        self._lines += [
            f"{member}::_: {' | '.join(members)}",
            f'{rest}::_: "}}" %if and(not({needs_more}), ge({_OTHERS}, {least}))'
            f" | COMMA {member}::_ %if or({needs_more}, {has_room})",
        ]
        yield f'"{{" {member}::0'

    def _listed(self, shape: Shape, names: Sequence[str]) -> list[str]:
        keys = defaultdict(list)
        for name in names:
            keys[self._shapes.value_of(shape, name)].append(spelt(name))
        return [self._member(any_of(some), value) for value, some in keys.items()]

    def _member(self, key: str, value: Demand) -> str:
        return f"{self._terminal(key)} COLON {self._value(value)}"


def early_keys(shape: Shape) -> int:
    """After how many keys that are not required, an unlisted one must wait for the required ones.

    A model does not see the schema. Left to itself it makes up keys, and may never come to those.
    """
    invites_others = any(schema.patterns or schema.additional for schema in shape.schemas)
    return len(shape.optional) + _EARLY_KEYS if invites_others else 0
