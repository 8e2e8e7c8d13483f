"""JSON Schema's keywords, the ways in which people and libraries bend them, and the usual mistakes.

JSON Schema ignores a word that it does not know, so a mistaken schema is a valid one that allows too much.
"""

import json
import re
from collections.abc import Mapping
from typing import Any

from lastword.core.errors import quoted
from lastword.text.grammar.lark import TranslationError

NUMBER_WORDS: Mapping[str, tuple[Any, str]] = {
    **dict.fromkeys(("minimum", "maximum", "multipleOf"), (int | float, "a number")),
    **dict.fromkeys(("exclusiveMinimum", "exclusiveMaximum"), (int | float | bool, "a number")),  # draft 4
}
TEXT_WORDS: Mapping[str, tuple[Any, str]] = {
    **dict.fromkeys(("minLength", "maxLength"), (int | float, "a count")),
    **dict.fromkeys(("pattern", "format"), (str, "a string")),
}
FORMATS = ("date", "time", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "uri", "uuid")

_ENFORCED = {
    *("type", "const", "enum", "allOf", "anyOf", "oneOf", "$ref", *NUMBER_WORDS, *TEXT_WORDS),
    *("items", "prefixItems", "additionalItems", "minItems", "maxItems"),
    *(
        "properties",
        "patternProperties",
        "additionalProperties",
        "required",
        "minProperties",
        "maxProperties",
    ),
}
_REFUSED = {
    *("not", "if", "then", "else", "$dynamicRef", "$recursiveRef"),
    *("contains", "minContains", "maxContains", "uniqueItems", "unevaluatedItems"),
    *("propertyNames", "dependencies", "dependentRequired", "dependentSchemas", "unevaluatedProperties"),
}
_ANNOTATIONS = {
    *("title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly", "definitions"),
    *("contentEncoding", "contentMediaType", "contentSchema", "id", "nullable", "example", "discriminator"),
}
_BY_LETTERS = {word.lower(): word for word in _ENFORCED | _REFUSED}
HOLD_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
HOLD_VALUES = ("const", "enum", "default", "examples")
_BLANKS: Mapping[str, tuple[Any, ...]] = {
    **dict.fromkeys({*_ENFORCED, *_REFUSED, "title", "description"} - {"const"}, (None,)),
    **dict.fromkeys(("type", "format", "anyOf", "oneOf", *HOLD_NAMED_SCHEMAS), (None, "", [])),
}
ADVICE = 'Fields are listed as in {"type": "object", "properties": {"city": {"type": "string"}}}'
NO_KEYWORD = f"constrains nothing, as it has no keyword. {ADVICE}, and {{}} allows anything"

_SAY_NOTHING: Mapping[str, tuple[Any, ...]] = {
    "propertyNames": ({"type": "string"}, {}),
    "uniqueItems": (False,),
    "format": ("password", "binary", "path"),
}
_LOOKS_AROUND = re.compile(r"\(\?<?[=!]|\\[bB1-9]")
_DOMAIN = r"@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"
_WITHOUT_LOOKAHEAD = {
    # zod's email
    r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]" + _DOMAIN: (
        r"^([A-Za-z0-9_'+\-]+\.)*[A-Za-z0-9_'+\-]*[A-Za-z0-9_+-]" + _DOMAIN
    ),
    # pydantic's Decimal
    r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$": r"^[+-]?(\d+\.?\d*|\.\d+)$",
}


def unwrapped(given: Any) -> Any:
    """The schema in OpenAI's `response_format`, or in its `json_schema`, if that is what was given."""
    for key in ("json_schema", "schema"):
        if isinstance(given, dict) and isinstance(given.get(key), dict | bool):
            rest = {word: given[word] for word in given.keys() - {key, "name", "description", "strict"}}
            if rest in ({}, {"type": "json_schema"}, {"type": "json_object"}):
                given = given[key]
    return given


def without_blanks(schema: Any) -> Any:
    """Go's and PHP's libraries write a keyword that is not set as null, "" or []."""
    if isinstance(schema, list):
        return [*map(without_blanks, schema)]
    if not isinstance(schema, dict):
        return schema
    kept: dict[str, Any] = {}
    for word, value in schema.items():
        if word in HOLD_NAMED_SCHEMAS and isinstance(value, dict):
            kept[word] = {name: {} if each is None else without_blanks(each) for name, each in value.items()}
        elif value in _BLANKS.get(word, ()):
            kept |= {word: {}} if word == "properties" else {}
        else:
            kept[word] = value if word in HOLD_VALUES else without_blanks(value)
    return kept


def constrains_nothing(schema: Any) -> bool:
    """Whether a schema has words, and yet no keyword. Who means any JSON writes `{}` or `true`."""
    return isinstance(schema, dict) and bool(schema) and not any(map(_keyword_like, schema))


def is_mistaken(schema: Mapping[str, Any]) -> bool:
    """Whether it constrains nothing, and has more than a title or a description."""
    return constrains_nothing(schema) and not all(map(_is_annotation, schema))


def unenforced(schema: dict[str, Any]) -> dict[str, Any]:
    """Those of its own keywords that plainly cannot be enforced."""
    given = reworded(schema)
    words = given.keys() & _REFUSED
    words |= {"format"} if given.get("format", FORMATS[0]) not in FORMATS else set()
    words |= {"pattern"} if _LOOKS_AROUND.search(str(given.get("pattern"))) else set()
    return {word: value for word, value in given.items() if word in words}


def check_words(schema: Mapping[str, Any], path: str) -> None:
    if refused := sorted(schema.keys() & _REFUSED):
        raise TranslationError(f"{json.dumps(refused[0])} at {quoted(path)} cannot be enforced")
    check_mistakes(schema, path)


def check_mistakes(schema: Mapping[str, Any], path: str) -> None:
    strange = [word for word in schema if not (word in _ENFORCED or word in _REFUSED or _is_annotation(word))]
    for word in strange:
        if (keyword := _keyword_like(word)) and keyword not in schema:
            raise TranslationError(f"{quoted(word)} at {quoted(path)} constrains nothing: write {keyword}")
    is_bare_object = schema.get("type") == "object" and schema.keys() & _ENFORCED <= {"type", "required"}
    for word in strange:
        if len(strange) == len(schema) or (is_bare_object and _describes_a_field(schema[word])):
            raise TranslationError(f"{quoted(word)} at {quoted(path)} constrains nothing. {ADVICE}")


def reworded(schema: dict[str, Any]) -> dict[str, Any]:
    """Says what pydantic and zod write in words that can be enforced, and lets no more values through."""
    if schema == {"not": {}}:  # zod's never, and half of its optional
        return {"enum": []}
    kept = {word: value for word, value in schema.items() if value not in _SAY_NOTHING.get(word, ())}
    return _with_plain_pattern(_with_required_tag(kept))


def _keyword_like(word: str) -> str | None:
    return _BY_LETTERS.get(word.strip().lower().replace("_", "").replace("-", ""))


def _is_annotation(word: str) -> bool:
    return word in _ANNOTATIONS or word.startswith(("$", "x-", "_"))


def _describes_a_field(value: Any) -> bool:
    """Or several, under a misspelt `properties`."""
    if not isinstance(value, dict):
        return value in ("string", "integer", "number", "boolean")
    return "type" in value or any(map(_describes_a_field, value.values()))


def _with_required_tag(schema: dict[str, Any]) -> dict[str, Any]:
    """A tag that has a default is not listed as required, and without it a union's branches may overlap."""
    match schema, schema.get("required", []):
        case {"oneOf": _, "discriminator": {"propertyName": str(tag)}}, list(required) if tag not in required:
            return schema | {"required": [*required, tag]}
    return schema


def _with_plain_pattern(schema: dict[str, Any]) -> dict[str, Any]:
    """zod gives formats of its own, such as `cuid` and `starts_with`, the pattern that defines them."""
    if not isinstance(pattern := schema.get("pattern"), str):
        return schema
    if schema.get("format") not in FORMATS:
        schema = {keyword: value for keyword, value in schema.items() if keyword != "format"}
    return schema | {"pattern": _WITHOUT_LOOKAHEAD.get(pattern, pattern)}
