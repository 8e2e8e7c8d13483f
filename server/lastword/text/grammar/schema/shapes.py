"""Works out what several schemas allow together, one level of a value at a time.

A value must satisfy every schema of a `Demand`. With `$ref` followed and a branch of each `anyOf` chosen, a
demand becomes `Shape`s. Their items and properties have demands in turn, so a schema may hold itself.
"""

import functools
import math
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from lastword.core.errors import quoted
from lastword.text.grammar.byte_matchers import Questions
from lastword.text.grammar.lark import ANYTHING, TranslationError, any_of, either
from lastword.text.grammar.schema.parser import TYPES, Schema
from lastword.text.grammar.schema.scalars import Scalars, scalars, spelt

Demand = tuple[Schema, ...]

# A key has just the spelling that `json.dumps` gives it, so two keys are the same only if their bytes are.
_ANY_KEY = r'/"([^"\\\x00-\x1f]|\\["\\bfnrt]|\\u00(0[0-7bef]|1[0-9a-f]))*"/'
_PLAIN_NAME = r'/[^"\\\x00-\x1f]*/'  # with no escapes, which a pattern would misread
_PATTERN_PIECE = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|.", re.DOTALL)


@dataclass(frozen=True)
class Shape:
    schemas: Demand
    """Only their own keywords count, and no longer the schemas that they combine."""
    types: frozenset[str]
    rivals: Demand
    """Later branches of a `oneOf`, of which no value of this shape may match one."""

    @property
    def length(self) -> tuple[int, float]:
        return _narrowest(schema.length for schema in self.schemas)

    @property
    def size(self) -> tuple[int, float]:
        return _narrowest(schema.size for schema in self.schemas)

    @property
    def prefix_length(self) -> int:
        return max((len(schema.prefix) for schema in self.schemas), default=0)

    @functools.cached_property
    def required(self) -> list[str]:
        return [*dict.fromkeys(name for schema in self.schemas for name in schema.required)]

    @functools.cached_property
    def optional(self) -> list[str]:
        listed, required = (name for schema in self.schemas for name in schema.properties), set(self.required)
        return [name for name in dict.fromkeys(listed) if name not in required]

    @property
    def patterns(self) -> list[str]:
        return [*dict.fromkeys(pattern for schema in self.schemas for pattern in schema.patterns)]

    def item(self, index: int) -> Demand:
        items = (each.prefix[index] if index < len(each.prefix) else each.items for each in self.schemas)
        return tuple(filter(None, items))


class Shapes:
    def __init__(self, deadline: float) -> None:
        """Raises TimeoutError once this thread's CPU time is past `deadline`."""
        self._deadline = deadline
        self._ask = Questions()
        self._possible: set[Demand] = set()
        self._impossible: dict[Demand, None] = {}

    def of(self, demand: Demand) -> Iterator[Shape]:
        for shape in self._chosen(demand):
            for rival in shape.rivals:
                if any(map(self._has_value, self._chosen((rival,), shape.schemas, shape.types))):
                    raise TranslationError(
                        f"a value could match {quoted(rival.path)} and an earlier branch too. Use anyOf"
                    )
            yield shape

    def is_possible(self, demand: Demand) -> bool:
        """A demand counts as impossible while it is looked into, since no value holds itself."""
        if demand not in self._possible and demand not in self._impossible:
            known = len(self._impossible)
            self._impossible[demand] = None
            if any(map(self._has_value, self._chosen(demand))):
                self._possible.add(demand)
                while len(self._impossible) > known:  # what was found meanwhile may rest on that
                    self._impossible.popitem()
        return demand in self._possible

    def scalars(self, shape: Shape) -> Scalars:
        return scalars(shape.schemas, shape.types, self._ask)

    def has_array(self, shape: Shape) -> bool:
        least, most = shape.length
        needed = map(shape.item, range(min(least, shape.prefix_length + 1)))
        return "array" in shape.types and least <= most and all(map(self.is_possible, needed))

    def has_object(self, shape: Shape) -> bool:
        least, most = shape.size
        if "object" not in shape.types or max(least, len(shape.required)) > most:
            return False
        values = (self.value_of(shape, name) for name in shape.required)
        # Constants go first, since it is mostly a tag that tells two branches of a `oneOf` apart.
        if not all(
            map(self.is_possible, sorted(values, key=lambda value: not any(each.any_of for each in value)))
        ):
            return False
        lacking = least - len(shape.required)
        return lacking <= 0 or lacking <= len(self.optional(shape)) or bool(self.unlisted(shape))

    def optional(self, shape: Shape) -> list[str]:
        return [name for name in shape.optional if self.is_possible(self.value_of(shape, name))]

    def value_of(self, shape: Shape, name: str) -> Demand:
        patterns = (pattern for schema in shape.schemas for pattern in schema.patterns)
        return _value(
            shape,
            [each for each in patterns if self._ask.allows(self._checked(shape, each), spelt(name))],
            name,
        )

    def unlisted(self, shape: Shape) -> list[tuple[str, Demand]]:
        """A terminal for each sort of key that `properties` and `required` do not name, with its value."""
        patterns, names = shape.patterns, [*shape.required, *shape.optional]
        unlisted = f" & ~{any_of(map(spelt, names))}" if names else ""
        quoted_sorts = [(f'("\\"" ({name}) "\\"")', found) for name, found in self._sorts(shape, _PLAIN_NAME)]
        sorts = quoted_sorts if patterns else [(_ANY_KEY, [])]
        keys = [(key + unlisted, _value(shape, matched)) for key, matched in sorts]
        return [
            (key, value)
            for key, value in keys
            if self.is_possible(value) and not (patterns and self._ask.is_empty(key))
        ]

    def unlisted_names(self, shape: Shape, names: str) -> list[tuple[str, Demand]]:
        """As `unlisted`, for keys among the terminal `names`, with no quotes and no escapes."""
        listed = [*shape.required, *shape.optional]
        sorts = self._sorts(shape, f"{names} & ~{any_of(listed)}" if listed else names)
        keys = [(f"({name})", _value(shape, matched)) for name, matched in sorts]
        return [(key, value) for key, value in keys if self.is_possible(value)]

    def has_text(self, terminal: str) -> bool:
        self._check_time()
        return not self._ask.is_empty(terminal)

    def _sorts(self, shape: Shape, names: str) -> list[tuple[str, list[str]]]:
        """Divides `names` by which of the patterns they match."""
        sorts: list[tuple[str, list[str]]] = [(names, [])]
        for pattern in shape.patterns:
            self._checked(shape, pattern)
            found, divided = searching(pattern), []
            for name, matched in sorts:
                self._check_time()
                divided += [(f"{name} & {found}", [*matched, pattern]), (f"{name} & ~{found}", matched)]
            sorts = [(name, matched) for name, matched in divided if not self._ask.is_empty(name)]
        return sorts

    def _checked(self, shape: Shape, pattern: str) -> dict[str, str]:
        """The schema of the keys that match it."""
        self._check_time()
        if self._ask.fault_of(schema := {"type": "string", "pattern": pattern}):
            path = next(each.path for each in shape.schemas if pattern in each.patterns)
            raise TranslationError(
                f"at {quoted(path)}, the pattern {quoted(pattern)} of patternProperties cannot be enforced"
            )
        return schema

    def _has_value(self, shape: Shape) -> bool:
        return bool(self.scalars(shape)) or self.has_array(shape) or self.has_object(shape)

    def _chosen(self, demand: Demand, taken: Demand = (), types: frozenset[str] = TYPES) -> Iterator[Shape]:
        """Each way to take one schema from every choice."""
        ways = [(Shape(taken, types, ()), [_Choice([schema]) for schema in demand])]
        while ways:
            self._check_time()
            shape, choices = ways.pop()
            if choices:
                ways += [(more, choices[1:] + new) for more, new in choices[0].ways_from(shape)][::-1]
            else:
                yield shape

    def _check_time(self) -> None:
        if time.thread_time() > self._deadline:
            raise TimeoutError


@dataclass(frozen=True)
class _Choice:
    """Schemas of which one must hold. A schema that must hold is a choice of one."""

    options: Sequence[Schema]
    within: Demand = ()
    """The schemas that led to it, for the same value."""
    is_exclusive: bool = False

    def ways_from(self, shape: Shape) -> Iterator[tuple[Shape, list["_Choice"]]]:
        """For each option, the shape that has it too, and the choices that come with it."""
        for index, option in enumerate(self.options):
            if option in self.within:
                raise TranslationError(f"{quoted(option.path)} is defined by a $ref to itself")
            rivals = (*shape.rivals, *self.options[index + 1 :]) if self.is_exclusive else shape.rivals
            if option in shape.schemas:
                yield Shape(shape.schemas, shape.types, rivals), []
            elif types := shape.types & option.types:
                yield Shape((*shape.schemas, option), types, rivals), _choices(option, (*self.within, option))


def _choices(schema: Schema, within: Demand) -> list[_Choice]:
    needed = [*schema.all_of, schema.referred()] if schema.referred else schema.all_of
    choices = [_Choice(options, within) for options in (*([each] for each in needed), *schema.any_of)]
    return choices if schema.one_of is None else [*choices, _Choice(schema.one_of, within, is_exclusive=True)]


def _value(shape: Shape, matched: Sequence[str], name: str | None = None) -> Demand:
    """What is asked of the value of a key that matches those patterns."""
    demand: list[Schema | None] = []
    for schema in shape.schemas:
        own = [inner for pattern, inner in schema.patterns.items() if pattern in matched]
        own += [schema.properties[name]] if name is not None and name in schema.properties else []
        demand += own or [schema.additional]
    return tuple(dict.fromkeys(filter(None, demand)))


def _narrowest(ranges: Iterable[tuple[int, float]]) -> tuple[int, float]:
    leasts, mosts = zip((0, math.inf), *ranges, strict=True)
    return max(leasts), min(mosts)


def searching(pattern: str) -> str:
    """A terminal for the texts in which a pattern is found. Lark's own regexes match as a whole."""
    branches: list[list[str]] = [[]]
    depth = 0
    for piece in _PATTERN_PIECE.findall(pattern):
        depth += (piece == "(") - (piece == ")")
        if piece == "|" and not depth:
            branches.append([])
        else:
            branches[-1].append(piece)
    return either(map(_searching_branch, branches))


def _searching_branch(pieces: list[str]) -> str:
    from llguidance import regex_to_lark

    before, after = ("" if anchor in pieces else ANYTHING for anchor in "^$")
    return f"{before} /(?:{regex_to_lark(''.join(pieces), 'dw')})/ {after}"
