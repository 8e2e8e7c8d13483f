"""Reads a JSON schema into typed values, and refuses what is malformed, mistaken or cannot be enforced."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, get_args
from urllib.parse import unquote, urljoin

from lastword.core.errors import quoted
from lastword.text.grammar.lark import TranslationError
from lastword.text.grammar.schema.words import (
    HOLD_NAMED_SCHEMAS,
    HOLD_VALUES,
    NUMBER_WORDS,
    TEXT_WORDS,
    check_words,
    reworded,
)

TYPES = frozenset({"null", "boolean", "integer", "number", "string", "array", "object"})

Scalar = None | bool | int | float | str

_MOST_COUNTED = 2**31 - 2  # llguidance counts in 32 bits, and no answer is that long


@dataclass(frozen=True, eq=False)
class Schema:
    """The defaults allow any value."""

    path: str = "#"
    types: frozenset[str] = TYPES
    """With `number` comes `integer`."""
    values: Sequence[Scalar] | None = None
    number: Mapping[str, Any] = field(default_factory=dict)
    text: Mapping[str, Any] = field(default_factory=dict)

    prefix: Sequence["Schema"] = ()
    items: "Schema | None" = None
    length: tuple[int, float] = (0, math.inf)

    properties: Mapping[str, "Schema"] = field(default_factory=dict)
    patterns: Mapping[str, "Schema"] = field(default_factory=dict)
    additional: "Schema | None" = None
    required: Sequence[str] = ()
    size: tuple[int, float] = (0, math.inf)

    all_of: Sequence["Schema"] = ()
    any_of: Sequence[Sequence["Schema"]] = ()
    one_of: Sequence["Schema"] | None = None
    referred: Callable[[], "Schema"] | None = None
    """It is read when it is first needed, since it may hold this one."""


NOTHING = Schema(types=frozenset())


def read_schema(document: Any) -> Schema:
    return Document(document).schema(document, "#", "")


class Document:
    def __init__(self, root: Any) -> None:
        self._read: dict[int, Schema] = {}
        self._named: dict[str, Any] = {"#": root}
        """The schemas that have an `$id` or an `$anchor`, by their addresses."""
        self._bases: dict[int, str] = {}
        self._index(root, "")

    def schema(self, raw: Any, path: str, base: str) -> Schema:
        if isinstance(raw, bool):
            return Schema(path) if raw else NOTHING
        if not isinstance(raw, dict):
            raise TranslationError(f'{quoted(path)} must be a schema, such as {{"type": "string"}}')
        if id(raw) not in self._read:
            self._read[id(raw)] = _Keywords(self, raw, path, self._bases.get(id(raw), base)).schema()
        return self._read[id(raw)]

    def referred(self, reference: str, base: str) -> Schema:
        return self.schema(self._at(reference, base), reference, _address(base, reference).partition("#")[0])

    def target(self, raw: dict[str, Any]) -> Any:
        """What the `$ref` of one of its schemas points to, as it is written."""
        return self._at(raw["$ref"], self._bases.get(id(raw), ""))

    def _at(self, reference: str, base: str) -> Any:
        resource, _, fragment = _address(base, reference).partition("#")
        anchor, *steps = unquote(fragment).split("/")
        try:
            raw = self._named[f"{resource}#{anchor}"]
            for step in steps:
                raw = raw[int(step) if isinstance(raw, list) else step.replace("~1", "/").replace("~0", "~")]
        except (LookupError, TypeError, ValueError):
            raise TranslationError(f"the $ref {quoted(reference)} points to nothing in the schema") from None
        return raw

    def _index(self, raw: Any, base: str) -> None:
        if isinstance(raw, list):
            for item in raw:
                self._index(item, base)
        if not isinstance(raw, dict):
            return
        for keyword, lead in (("$id", ""), ("$anchor", "#")):
            if isinstance(raw.get(keyword), str):
                self._named[address := _address(base, lead + raw[keyword])] = raw
                base = address.partition("#")[0]
        self._bases[id(raw)] = base
        for keyword, value in raw.items():
            if keyword in HOLD_NAMED_SCHEMAS and isinstance(value, dict):
                self._index(list(value.values()), base)
            elif keyword not in HOLD_VALUES:
                self._index(value, base)


def _address(base: str, reference: str) -> str:
    resource, _, fragment = reference.partition("#")
    try:
        return f"{urljoin(base, resource)}#{fragment}"
    except ValueError:
        raise TranslationError(f"{quoted(reference)} is no address") from None


class _Keywords:
    """Those of one schema. One that says nothing of the schema's types is not read."""

    def __init__(self, document: Document, raw: dict[str, Any], path: str, base: str) -> None:
        self._document, self._path, self._base = document, path, base
        self._raw = reworded(raw)
        check_words(self._raw, path)

    def schema(self) -> Schema:
        types = self._types()
        if self._get("multipleOf", int | float, "a number", 1) <= 0:
            raise self._fault("multipleOf", "above 0")
        return Schema(
            self._path,
            types,
            number=self._scalar_words(NUMBER_WORDS) if "integer" in types else {},
            text=self._scalar_words(TEXT_WORDS) if "string" in types else {},
            **(self._of_arrays() if "array" in types else {}),
            **(self._of_objects() if "object" in types else {}),
            **self._combined(),
        )

    def _types(self) -> frozenset[str]:
        given = self._get("type", str | list, "a type or a list of them", sorted(TYPES))
        names = [given] if isinstance(given, str) else given
        if unknown := [name for name in names if not isinstance(name, str) or name not in TYPES]:
            raise self._fault("type", f"one of {', '.join(sorted(TYPES))}, not {quoted(str(unknown[0]))}")
        return frozenset([*names, "integer"] if "number" in names else names)

    def _scalar_words(self, kinds: Mapping[str, tuple[Any, str]]) -> dict[str, Any]:
        return {word: self._get(word, *kind, None) for word, kind in kinds.items() if word in self._raw}

    def _of_arrays(self) -> dict[str, Any]:
        is_draft_7 = isinstance(self._raw.get("items"), list)
        prefix, rest = ("items", "additionalItems") if is_draft_7 else ("prefixItems", "items")
        return {"prefix": self._list(prefix), "items": self._one(rest), "length": self._range("Items")}

    def _of_objects(self) -> dict[str, Any]:
        required = self._get("required", list, "a list of names", [])
        if not all(isinstance(name, str) for name in required):
            raise self._fault("required", "a list of names")
        return {
            "properties": self._named("properties"),
            "patterns": self._named("patternProperties"),
            "additional": self._one("additionalProperties"),
            "required": required,
            "size": self._range("Properties"),
        }

    def _combined(self) -> dict[str, Any]:
        any_of = [self._list("anyOf")] if "anyOf" in self._raw else []
        if "enum" in self._raw:
            any_of.append(_constants(self._get("enum", list, "a list", [])))
        if "const" in self._raw:
            any_of.append(_constants([self._raw["const"]]))
        reference = self._get("$ref", str, "a string", None)
        referred = functools.partial(self._document.referred, reference, self._base)
        return {
            "all_of": self._list("allOf"),
            "any_of": any_of,
            "one_of": self._list("oneOf") if "oneOf" in self._raw else None,
            "referred": None if reference is None else functools.cache(referred),
        }

    def _range(self, what: str) -> tuple[int, float]:
        least, most = (self._get(end + what, int | float, "a count", None) for end in ("min", "max"))
        for end, count in (("min", least), ("max", most)):
            if count is not None and (count < 0 or count % 1):
                raise self._fault(end + what, "a count")
        most = math.inf if most is None or most > _MOST_COUNTED else int(most)
        return min(int(least or 0), _MOST_COUNTED), most

    def _one(self, keyword: str) -> Schema | None:
        return self._inner(self._raw[keyword], keyword) if keyword in self._raw else None

    def _list(self, keyword: str) -> list[Schema]:
        items = self._get(keyword, list, "a list of schemas", [])
        return [self._inner(raw, f"{keyword}/{index}") for index, raw in enumerate(items)]

    def _named(self, keyword: str) -> dict[str, Schema]:
        items = self._get(keyword, dict, "an object of schemas", {}).items()
        return {name: self._inner(raw, f"{keyword}/{name}") for name, raw in items}

    def _inner(self, raw: Any, step: str) -> Schema:
        return self._document.schema(raw, f"{self._path}/{step}", self._base)

    def _get(self, keyword: str, kind: Any, what: str, default: Any) -> Any:
        value = self._raw.get(keyword, default)
        is_stray_flag = isinstance(value, bool) and bool not in get_args(kind)  # which passes for an int
        if keyword in self._raw and (is_stray_flag or not isinstance(value, kind)):
            raise self._fault(keyword, what)
        return value

    def _fault(self, keyword: str, what: str) -> TranslationError:
        return TranslationError(f"{keyword} at {quoted(self._path)} must be {what}")


def _constants(values: list[Any]) -> list[Schema]:
    """Schemas that between them allow just these values. An object's keys may then come in any order."""
    scalars = [value for value in values if not isinstance(value, dict | list)]
    schemas = [Schema(types=TYPES - {"array", "object"}, values=scalars)] if scalars else []
    for value in values:
        if isinstance(value, list):
            prefix = [_constants([item])[0] for item in value]
            schemas.append(Schema(types=frozenset({"array"}), prefix=prefix, length=(len(value), len(value))))
        elif isinstance(value, dict):
            named = {name: _constants([item])[0] for name, item in value.items()}
            schemas.append(
                Schema(types=frozenset({"object"}), properties=named, required=[*value], additional=NOTHING)
            )
    return schemas
