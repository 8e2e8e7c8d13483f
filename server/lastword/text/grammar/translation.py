"""Translates the schemas and the GBNF among some grammars, so that llguidance can compile them all."""

import json
import math
from typing import Any, NamedTuple

from lastword.text.grammar.gbnf.to_lark import gbnf_as_lark
from lastword.text.grammar.lark import TranslationError
from lastword.text.grammar.schema.to_lark import Keys, schema_as_lark


class Translation(NamedTuple):
    definition: str
    """For llguidance."""
    keys: list[str]
    """The JSON of each key that a schema lists."""
    has_key_patterns: bool


def translated(source: str, deadline: float = math.inf) -> Translation:
    """Raises TimeoutError once this thread's CPU time is past `deadline`."""
    keys = Keys()
    try:
        grammars = [part for entry in json.loads(source) for part in _translated(entry, keys, deadline)]
    except RecursionError:
        raise TranslationError("it is too complex: its recursion or its nesting is too deep") from None
    return Translation(json.dumps({"grammars": grammars}), sorted(keys.listed), keys.has_patterns)


def _translated(entry: dict[str, Any], keys: Keys, deadline: float) -> list[dict[str, Any]]:
    if "schema" in entry:
        return schema_as_lark(entry["schema"], entry["name"], keys, deadline)
    if "gbnf" in entry:
        lark = gbnf_as_lark(entry["gbnf"], entry["token_ids"], entry["end_ids"])
        return [{"name": entry["name"], "lark_grammar": lark}]
    return [entry]
