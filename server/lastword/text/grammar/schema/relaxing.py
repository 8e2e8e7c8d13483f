"""Rewrites a schema as one that can be enforced, and that allows every value which it allowed.

Leaving a keyword out can only let more values through, with two exceptions. `additionalProperties` and
`items` apply to what other keywords do not cover, so they go with those. A `oneOf` becomes an `anyOf`, which
differs only where branches overlap. Annotations go too, so that rewording a description recompiles nothing.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

from lastword.text.grammar.byte_matchers import Questions
from lastword.text.grammar.lark import TranslationError
from lastword.text.grammar.schema.parser import TYPES, Document
from lastword.text.grammar.schema.scalars import type_of
from lastword.text.grammar.schema.words import (
    FORMATS,
    NUMBER_WORDS,
    TEXT_WORDS,
    check_mistakes,
    reworded,
)

Keywords = dict[str, Any]

_COUNTS = tuple(end + what for end in ("min", "max") for what in ("Length", "Items", "Properties"))
_LENGTHS = {"minLength", "maxLength"}
_SCALAR_WORDS = {*NUMBER_WORDS, *TEXT_WORDS}
_COPIED = {"type", "const", "enum", "required", *_COUNTS, *_SCALAR_WORDS}
_HOLD_SCHEMAS = {"items", "additionalItems", "additionalProperties", "prefixItems", "allOf", "anyOf", "oneOf"}
_HOLD_NAMED_SCHEMAS = {"properties", "patternProperties"}


def relaxed(schema: Keywords) -> Keywords:
    """Mistakes are still refused, here or when it is translated."""
    return _Relaxer(schema, forgives=False).whole()


def ever_looser(arguments: Keywords) -> Iterator[Keywords]:
    """A tool's schema, relaxed and with no mistakes, and then others in case that does not compile."""
    with contextlib.suppress(TranslationError):  # for an `$id` that is no address
        yield _Relaxer(arguments, forgives=True).whole()
        yield _Relaxer(arguments, forgives=True, omitted=_SCALAR_WORDS).whole()
    yield outline(arguments)
    yield {"type": "object"}


def outline(arguments: Keywords) -> Keywords:
    """Only which of a tool's arguments are required, and the type of each."""
    listed = _only(arguments, "properties").get("properties", {})
    types = {name: _only(each, "type") for name, each in listed.items()}
    required = _only(arguments, "required")
    return {"type": "object", "properties": types, "additionalProperties": True, **required}


class _Relaxer:
    def __init__(self, root: Keywords, *, forgives: bool, omitted: set[str] | None = None) -> None:
        self._root, self._forgives, self._omitted = root, forgives, omitted or set()
        self._document, self._ask = Document(root), Questions()
        self._names: dict[int, str] = {}
        """Those in the new `$defs` of what references point to, which may be anywhere in the old schema."""
        self._unwritten: list[tuple[str, Any, str]] = []

    def whole(self) -> Keywords:
        root, definitions = self._keywords(self._root, "#"), {}
        while self._unwritten:
            name, target, reference = self._unwritten.pop()
            definitions[name] = self._schema(target, reference)
        return root | {"$defs": definitions} if definitions else root

    def _schema(self, raw: Any, path: str) -> Any:
        if isinstance(raw, dict):
            return self._keywords(raw, path)
        return {} if self._forgives and not isinstance(raw, bool) else raw

    def _keywords(self, raw: Keywords, path: str) -> Keywords:
        given = reworded(raw)
        if not self._forgives:
            check_mistakes(given, path)
        kept: Keywords = {}
        for word, value in given.items():
            if word in self._omitted or (self._forgives and word == "enum" and _has_mistaken_enum(raw)):
                continue
            if not _is_well_formed(word, value):
                kept |= {} if self._forgives else {word: value}
            elif word in _COPIED:
                kept |= {word: value} if self._can_enforce(word, value) else {}
            elif word == "$ref":
                kept |= self._reference(raw)
            elif word in _HOLD_SCHEMAS or word in _HOLD_NAMED_SCHEMAS:
                kept[word] = self._inner(word, value, f"{path}/{word}")
        return _without_one_of(_with_the_rest_opened(given, self._without_hard_lengths(kept)))

    def _without_hard_lengths(self, schema: Keywords) -> Keywords:
        """llguidance may fail to tell whether a pattern has a match of a given length."""
        text = {word: schema[word] for word in TEXT_WORDS if word in schema}
        is_both = text.keys() & _LENGTHS and text.keys() - _LENGTHS
        if is_both and "Unable to determine" in self._ask.fault_of({"type": "string", **text}):
            return {word: value for word, value in schema.items() if word not in _LENGTHS}
        return schema

    def _inner(self, word: str, value: Any, path: str) -> Any:
        if word in _HOLD_NAMED_SCHEMAS:
            names = (name for name in value if word == "properties" or self._can_enforce("pattern", name))
            return {name: self._schema(value[name], f"{path}/{name}") for name in names}
        if isinstance(value, list):
            return [self._schema(each, f"{path}/{index}") for index, each in enumerate(value)]
        return self._schema(value, path)

    def _reference(self, raw: Keywords) -> Keywords:
        try:
            target = self._document.target(raw)
        except TranslationError:
            if raw["$ref"].startswith("#") and not self._forgives:
                raise
            return {}
        if id(target) not in self._names:
            self._names[id(target)] = str(len(self._names))
            self._unwritten.append((self._names[id(target)], target, raw["$ref"]))
        return {"$ref": f"#/$defs/{self._names[id(target)]}"}

    def _can_enforce(self, word: str, value: Any) -> bool:
        if word in ("pattern", "multipleOf"):
            return not self._ask.fault_of({"type": "string" if word == "pattern" else "number", word: value})
        return word != "format" or value in FORMATS


def _is_well_formed(word: str, value: Any) -> bool:
    match word:
        case "type":
            return all(each in tuple(TYPES) for each in (value if isinstance(value, list) else [value]))
        case "required":
            return isinstance(value, list) and all(isinstance(name, str) for name in value)
        case "pattern" | "format" | "$ref":
            return isinstance(value, str)
        case "enum" | "prefixItems" | "allOf" | "anyOf" | "oneOf":
            return isinstance(value, list)
        case "properties" | "patternProperties":
            return isinstance(value, dict)
        case "additionalItems" | "additionalProperties":
            return isinstance(value, dict | bool)
        case "multipleOf":
            return isinstance(value, int | float) and value > 0
    if word in _COUNTS:
        return isinstance(value, int | float) and value >= 0 and not value % 1
    return word not in NUMBER_WORDS or isinstance(value, int | float)


def _has_mistaken_enum(schema: Keywords) -> bool:
    """It allows nothing: it was left blank, has numbers as strings, or was meant for an array's items."""
    if not isinstance(values := schema.get("enum"), list):
        return False
    given = _only(schema, "type").get("type") or sorted(TYPES)
    types = {given} if isinstance(given, str) else {*given}
    return (types | {"integer"} if "number" in types else types).isdisjoint(map(type_of, values))


def _with_the_rest_opened(given: Keywords, kept: Keywords) -> Keywords:
    def has_lost(word: str) -> bool:
        if word in given and word in kept and isinstance(given[word], dict):
            return len(kept[word]) < len(given[word])
        return word in given and word not in kept

    opened = {"additionalProperties": True} if any(map(has_lost, _HOLD_NAMED_SCHEMAS)) else {}
    return kept | opened | ({"items": True} if has_lost("prefixItems") else {})


def _without_one_of(schema: Keywords) -> Keywords:
    if not isinstance(schema.get("oneOf"), list):
        return schema
    rest, union = {word: schema[word] for word in schema if word != "oneOf"}, {"anyOf": schema["oneOf"]}
    return {"allOf": [rest, union]} if "anyOf" in rest else rest | union


def _only(schema: Any, word: str) -> Keywords:
    is_given = isinstance(schema, dict) and word in schema and _is_well_formed(word, schema[word])
    return {word: schema[word]} if is_given else {}
