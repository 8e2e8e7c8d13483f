"""Translates the schemas and the GBNF among some grammars, so that llguidance can compile them all."""

import json
import math
from typing import Any, NamedTuple

from lastword.text.grammar.gbnf.to_lark import gbnf_as_lark
from lastword.text.grammar.lark import TranslationError
from lastword.text.grammar.schema.notation import Notation
from lastword.text.grammar.schema.notation_to_lark import NotationWriter
from lastword.text.grammar.schema.shapes import Shapes
from lastword.text.grammar.schema.to_lark import Keys, Writer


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
    if "notation" in entry:
        writer = NotationWriter(entry["name"], Shapes(deadline), Notation(**entry["notation"]))
        return writer.grammars(entry["schema"])
    if "schema" in entry:
        return Writer(entry["name"], keys, Shapes(deadline)).grammars(entry["schema"])
    if "gbnf" in entry:
        lark = gbnf_as_lark(entry["gbnf"], entry["token_ids"], entry["end_ids"])
        return [{"name": entry["name"], "lark_grammar": lark}]
    return [entry]
