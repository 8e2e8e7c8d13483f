import json

import pytest

from lastword.text.calls.formats.gemma import Gemma
from lastword.text.calls.formats.harmony import Harmony
from lastword.text.calls.shown_schema import spelt_out
from tests.support.schemas import record

TEXT, NULL = {"type": "string"}, {"type": "null"}
COLOUR = {"type": "string", "enum": ["red", "blue"], "description": "A colour."}
REFERENCE = {"$ref": "#/$defs/colour"}


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        (REFERENCE | {"description": "Ink."}, COLOUR | {"description": "Ink."}),
        ({"allOf": [REFERENCE]}, COLOUR),
        ({"anyOf": [REFERENCE, NULL], "default": None}, COLOUR | {"nullable": True, "default": None}),
        ({"type": "array", "items": REFERENCE}, {"type": "array", "items": COLOUR}),
        ({"type": ["string", "null"], "enum": ["a", None]}, TEXT | {"enum": ["a"], "nullable": True}),
        ({"oneOf": [{"const": "a"}, {"const": "b"}]}, TEXT | {"enum": ["a", "b"]}),
        ({"anyOf": [TEXT, {"type": "integer"}]}, {"oneOf": [TEXT, {"type": "integer"}]}),
        (
            {"allOf": [{"properties": {name: TEXT}, "required": [name]} for name in "ab"]},
            {"type": "object", "properties": {"a": TEXT, "b": TEXT}, "required": ["a", "b"]},
        ),
    ],
)
def test_a_value_is_shown_with_its_own_type(given, shown):
    assert spelt_out(record(x=given) | {"$defs": {"colour": COLOUR}})["properties"] == {"x": shown}


@pytest.mark.parametrize("call_format", [Harmony(), Gemma()])
def test_a_plain_schema_is_shown_as_it_is(call_format):
    inner = {"anyOf": COLOUR | {"default": "red"}, "items": {"type": "array", "items": record(a=TEXT)}}
    schema = record(**inner, note={"type": ["string", "null"]}, line={"type": "integer", "default": 1})
    assert call_format.shown(schema) == schema


def test_a_schema_that_holds_itself_is_written_out_once():
    node = record(next={"$ref": "#/$defs/node"})
    shown = spelt_out({"$ref": "#/$defs/node", "$defs": {"node": node}})
    assert shown["properties"] == {"next": {"type": "object"}}


@pytest.mark.parametrize("names", ["a", "abcd"])
def test_references_cannot_make_a_schema_huge_or_deep(names):
    levels = {str(n): record(**{key: {"$ref": f"#/$defs/{n + 1}"} for key in names}) for n in range(1000)}
    schema = {"$ref": "#/$defs/0", "$defs": levels | {"1000": TEXT}}
    assert len(json.dumps(spelt_out(schema))) < 10 * len(json.dumps(schema))


@pytest.mark.parametrize("call_format", [Harmony(), Gemma()])
@pytest.mark.parametrize(
    "word", ["$ref", "allOf", "oneOf", "properties", "items", "enum", "type", "required"]
)
def test_a_malformed_schema_is_left_for_the_grammar_to_refuse(call_format, word):
    for value in (None, 1, "#/nowhere", [], [[]], [{"type": {}}, True], {"a": 1}):
        assert call_format.shown(record(x={word: value}))["properties"].keys() == {"x"}
