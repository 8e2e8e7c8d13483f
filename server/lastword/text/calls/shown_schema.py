"""Rewords a tool's schema for templates that print only a value's `type`, `enum`, `items` and `properties`.

They would show a `$ref` or an `anyOf` as any value at all. The result is only for a model to read. No schema
has been checked yet, so what is malformed stays as it is.
"""

import json
from collections.abc import Callable
from typing import Any

from lastword.text.grammar.lark import TranslationError
from lastword.text.grammar.schema.parser import Document
from lastword.text.grammar.schema.words import unenforced

Keywords = dict[str, Any]

_MOST_GROWTH = 8  # times the schema's own size, since references can multiply at each level
_DEEPEST_REFERENCE = 16
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number"}


def spelt_out(schema: Keywords, finish: Callable[[Keywords], Keywords] = dict) -> Keywords:
    """A union becomes a `oneOf`, and its null `nullable`. `finish` has the last word on each value."""
    try:
        return _Speller(schema, finish).spelt(schema, (), 0)
    except TranslationError:
        return schema


class _Speller:
    def __init__(self, root: Keywords, finish: Callable[[Keywords], Keywords]) -> None:
        self._document, self._finish = Document(root), finish
        self._room = _MOST_GROWTH * len(json.dumps(root))

    def spelt(self, schema: Keywords, within: tuple[int, ...], depth: int) -> Keywords:
        """`within` has the ids of the schemas that are being written in place of a `$ref`."""

        def inner(value: Any) -> Any:
            value = {} if value is True else value
            return self.spelt(value, within, depth + 1) if isinstance(value, dict) else value

        own, parts = dict[str, Any](), list[Keywords]()
        for word, value in schema.items():
            match word, value:
                case "$ref", str():
                    parts.append(self._referred(self._document.target(schema), within, depth))
                case "allOf", list() if all(isinstance(each, dict) for each in value):
                    parts += map(inner, value)
                case "anyOf" | "oneOf", list() if all(isinstance(each, dict) for each in value):
                    parts.append(_union([*map(inner, value)]))
                case "properties", dict():
                    own[word] = {name: inner(each) for name, each in value.items()}
                case _:
                    own[word] = inner(value) if word == "items" else value
        return self._finish(_with_one_type(_merged([*parts, _with_notes(own)])))

    def _referred(self, target: Any, within: tuple[int, ...], depth: int) -> Keywords:
        if not isinstance(target, dict):
            return {}
        if id(target) in within or depth > _DEEPEST_REFERENCE or self._room <= 0:
            return {"type": target["type"]} if isinstance(target.get("type"), str) else {}
        self._room -= len(json.dumps(target))
        return self.spelt(target, (*within, id(target)), depth + 1)


def _with_notes(schema: Keywords) -> Keywords:
    """What no grammar enforces, only the model can keep to."""
    if not (notes := unenforced(schema)):
        return schema
    described = f"{schema.get('description', '')} {json.dumps(notes, ensure_ascii=False)}"
    return schema | {"description": described.lstrip()}


def _merged(parts: list[Keywords]) -> Keywords:
    merged: Keywords = {}
    for word, value in (item for part in parts for item in part.items()):
        match word, merged.get(word), value:
            case "properties", dict(earlier), dict():
                merged[word] = earlier | value
            case "required", list(earlier), list():
                merged[word] = earlier + value
            case _:
                merged[word] = value
    return merged


def _union(branches: list[Keywords]) -> Keywords:
    others = [each for each in branches if each.get("type") != "null"]
    nullable = {"nullable": True} if len(others) < len(branches) else {}
    if len(others) == 1:
        return others[0] | nullable
    if others and all(isinstance(each.get("enum"), list) for each in others):
        return {"enum": [value for each in others for value in each["enum"]]} | nullable
    return {"oneOf": branches}


def _with_one_type(schema: Keywords) -> Keywords:
    """The templates look for a value's details only under a single type."""
    if "const" in schema:
        schema = {"enum": [schema["const"]]} | schema
    match schema:
        case {"type": [name, "null"] | ["null", name]} if schema.keys() & {"enum", "items", "properties"}:
            schema = schema | {"type": name, "nullable": True}
        case {"properties": _} if "type" not in schema:
            schema = schema | {"type": "object"}
    if isinstance(schema.get("enum"), list):
        values = [value for value in schema["enum"] if value is not None]
        if len(values) < len(schema["enum"]):
            schema = schema | {"enum": values, "nullable": True}
        if len(names := {_TYPES.get(type(value)) for value in values}) == 1 and None not in names:
            schema = {"type": names.pop()} | schema
    return schema
