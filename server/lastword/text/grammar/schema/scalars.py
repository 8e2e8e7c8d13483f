"""The scalars that several schemas all allow."""

import decimal
import itertools
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Any

from lastword.core.errors import quoted
from lastword.text.grammar.byte_matchers import Questions
from lastword.text.grammar.lark import TranslationError
from lastword.text.grammar.schema.number_ranges import numbers_between
from lastword.text.grammar.schema.parser import Scalar, Schema
from lastword.text.grammar.schema.words import FORMATS

# llguidance's own formats have 29 February in every year, a year 0, and a leap second in every minute.
_LEAP_YEAR = r"(\d\d(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00)"
_YEAR = r"([1-9]\d\d\d|0[1-9]\d\d|00[1-9]\d|000[1-9])"
_DATE = rf"^({_LEAP_YEAR}-02-29|{_YEAR}-(02-([01]\d|2[0-8])|(0[^2]|1\d)-\d\d))"
_TIME = r"\d\d:\d\d:[0-5]"
_BESIDE_FORMAT: dict[str, dict[str, Any]] = {
    "date": {"pattern": _DATE},
    "time": {"pattern": f"^{_TIME}"},
    "date-time": {"pattern": f"{_DATE}.{_TIME}"},
    "hostname": {"maxLength": 253},
}

_INFINITY = Decimal("Infinity")
_WIDEST_MULTIPLE = Decimal(2**53)  # llguidance, which finds multiples, holds their bounds as floats
# Numbers that differ in these digits are still different once a parser has made them floats.
_DISTINCT = decimal.Context(prec=15, Emin=-15)


@dataclass(frozen=True)
class Scalars:
    """Each terminal and each schema allows some value."""

    values: Sequence[Scalar] = ()
    numbers: Sequence[str] = ()
    """Terminals."""
    schemas: Sequence[dict[str, Any]] = ()
    """For llguidance to write the terminal."""
    is_whole: bool = False
    """Whether `numbers` are integers."""

    def __bool__(self) -> bool:
        return bool(self.values or self.numbers or self.schemas)

    @property
    def types(self) -> set[str]:
        """Those that their spellings look like."""
        listed = ("number" if isinstance(value, float) else type_of(value) for value in self.values)
        ranges = ["integer" if self.is_whole else "number"] * len(self.numbers)
        return {*listed, *ranges, *(schema["type"] for schema in self.schemas)}


def scalars(schemas: Sequence[Schema], types: frozenset[str], ask: Questions) -> Scalars:
    if lists := [schema.values for schema in schemas if schema.values is not None]:
        others = [set(map(_identity, values)) for values in lists[1:]]
        common = [value for value in lists[0] if all(_identity(value) in other for other in others)]
        return Scalars([each for each in common if type_of(each) in types and _fits(each, schemas, ask)])
    words, numbers = [value for value in (None, True, False) if type_of(value) in types], []
    wide = [_strings(schemas)] if "string" in types else []
    is_whole = "number" not in types
    if "integer" in types and (bounds := _range(schemas, is_whole=is_whole)):
        if steps := _steps(schemas):
            _check_multiples(schemas, *bounds)
            wide.append(_multiples(steps, *bounds, is_whole=is_whole))
        else:
            numbers.append(numbers_between(*bounds, is_whole=is_whole))
    return Scalars(words, numbers, [each for each in wide if _is_satisfiable(each, schemas, ask)], is_whole)


def spelt(value: Scalar) -> str:
    return json.dumps(value, ensure_ascii=False)


def spellings(value: Scalar) -> list[str]:
    return [spelt(value), *([spelt(int(value))] if isinstance(value, float) and value.is_integer() else [])]


def _is_satisfiable(wide: dict[str, Any], schemas: Sequence[Schema], ask: Questions) -> bool:
    if (fault := ask.fault_of(wide)) and not fault.startswith("Unsatisfiable"):
        path = next(schema.path for schema in schemas if schema.text or schema.number)
        raise TranslationError(f"{quoted(path)} cannot be enforced: {fault}")
    return not fault


def _identity(value: Scalar) -> tuple[bool, Scalar]:
    """To Python, 1 and True are equal."""
    return isinstance(value, bool), value


def type_of(value: Any) -> str:
    if isinstance(value, list | dict):
        return "array" if isinstance(value, list) else "object"
    if isinstance(value, bool | str | None):
        return "null" if value is None else "string" if isinstance(value, str) else "boolean"
    return "number" if value % 1 else "integer"


def _fits(value: Scalar, schemas: Sequence[Schema], ask: Questions) -> bool:
    if isinstance(value, str):
        if not any(schema.text for schema in schemas):
            return True
        return _is_satisfiable(wide := _strings(schemas), schemas, ask) and ask.allows(wide, spelt(value))
    if value is None or isinstance(value, bool):
        return True
    number, bounds = Decimal(str(value)), _range(schemas, is_whole=not value % 1)
    is_multiple = not any(Fraction(number) % step for step in _steps(schemas))
    return bounds is not None and bounds[0] <= number <= bounds[1] and is_multiple


def _strings(schemas: Sequence[Schema]) -> dict[str, Any]:
    parts = []
    for schema in filter(lambda schema: schema.text, schemas):
        parts.append({word: int(value) if "Length" in word else value for word, value in schema.text.items()})
        if (name := schema.text.get("format")) is None:
            continue
        if name not in FORMATS:
            raise TranslationError(f"the format {quoted(name)} at {quoted(schema.path)} cannot be enforced")
        parts.append(_BESIDE_FORMAT.get(name, {}))
    return {"type": "string", "allOf": parts}


def _steps(schemas: Sequence[Schema]) -> list[Fraction]:
    return [Fraction(str(step)) for schema in schemas if (step := schema.number.get("multipleOf"))]


def _check_multiples(schemas: Sequence[Schema], low: Decimal, high: Decimal) -> None:
    if low > _WIDEST_MULTIPLE or high < -_WIDEST_MULTIPLE:
        path = next(schema.path for schema in schemas if "multipleOf" in schema.number)
        raise TranslationError(f"multipleOf at {quoted(path)} cannot be enforced beyond ±2^53")


def _multiples(steps: Sequence[Fraction], low: Decimal, high: Decimal, *, is_whole: bool) -> dict[str, Any]:
    step = steps[0]
    return {
        "type": "integer" if is_whole else "number",
        "minimum": float(step * math.ceil(Fraction(max(low, -_WIDEST_MULTIPLE)) / step)),
        "maximum": float(step * math.floor(Fraction(min(high, _WIDEST_MULTIPLE)) / step)),
        "allOf": [{"multipleOf": float(each)} for each in steps],
    }


def _range(schemas: Sequence[Schema], *, is_whole: bool) -> tuple[Decimal, Decimal] | None:
    """The least and the greatest number, if there is any. An upper bound is a lower one on the negative."""
    low = max(_lower_bounds(schemas, "minimum", "exclusiveMinimum", 1, is_whole), default=-_INFINITY)
    high = max(_lower_bounds(schemas, "maximum", "exclusiveMaximum", -1, is_whole), default=-_INFINITY)
    return (low, high.copy_negate()) if low <= high.copy_negate() else None


def _lower_bounds(
    schemas: Sequence[Schema], closed: str, exclusive: str, sign: int, is_whole: bool
) -> Iterator[Decimal]:
    for schema, word in itertools.product(schemas, (closed, exclusive)):
        if isinstance(given := schema.number.get(word), bool | None):
            continue
        bound = Decimal(str(sign * given))
        is_open = word == exclusive or schema.number.get(exclusive) is True  # as draft 4 says it
        if is_whole:
            yield Decimal(math.floor(bound) + 1 if is_open else math.ceil(bound))
        else:
            yield _DISTINCT.next_plus(bound) if is_open else bound
