"""Arguments that are not written in JSON, against the `jsonschema` package."""

import json
import random

import pytest
from jsonschema import Draft202012Validator

from lastword.core.errors import Refusal
from lastword.text.calls.formats.gemma import Gemma
from lastword.text.calls.formats.qwen_xml import QwenCoder
from lastword.text.grammar.byte_matchers import Questions, byte_matcher
from lastword.text.grammar.grammars import from_schema
from lastword.text.grammar.schema.words import FORMATS as STRING_FORMATS
from lastword.text.grammar.translation import translated
from tests.support.answers import babbled, model_of, outcome_of, read, request_of
from tests.support.constrained import compiler
from tests.support.formats import FORMATS
from tests.support.schemas import SCHEMAS, record
from tests.support.smollm import EOS
from tests.text.test_schema_properties import random_schema

NOTATIONS = ["qwen_coder", "gemma", "lfm2"]
FAVOURITES = [*"{}[](),:='\"\\-.0129abu\n", "</parameter>", "\n</function>", '<|"|>', "None", "true", "title"]
TEXT = {"type": "string"}
TEXTS = {"anyOf": [TEXT, {"type": "array", "items": TEXT}]}
LONG = TEXT | {"pattern": r"\S", "maxLength": 50_000}
CALLS = {
    "qwen_coder": "<tool_call>\n<function=f>\n<parameter=x>\n{}\n</parameter>\n</function>\n</tool_call>",
    "gemma": "<|tool_call>call:f{{x:{}}}<tool_call|>",
    "lfm2": "<|tool_call_start|>[f(x={})]<|tool_call_end|>",
}


@pytest.fixture(scope="module")
def models(tokenizer):
    """Their tags are plain text, as no test here turns on that."""
    found = {name: model_of(tokenizer, FORMATS[name].template, eos_ids=[EOS]) for name in NOTATIONS}
    for model in found.values():
        vars(model)["constraints"] = compiler()
    return found


def calling(model, schema):
    return request_of(model, {"f": schema}, strict=True, tool_choice="f")


@pytest.mark.parametrize(
    ("notation", "schema", "written", "value"),
    [
        ("qwen_coder", TEXT, "123", "123"),
        ("qwen_coder", TEXT, "", ""),
        ("qwen_coder", TEXT, '{"a": null}', '{"a": null}'),
        ("qwen_coder", TEXT, "\n  if a:\n\t'<b>'\n</tool_call>\n", "\n  if a:\n\t'<b>'\n</tool_call>\n"),
        ("qwen_coder", {"enum": ["a\n", "b"]}, "a\n", "a\n"),
        ("qwen_coder", {}, "[abc]*.py", "[abc]*.py"),
        ("qwen_coder", {}, "{{name}}", "{{name}}"),
        ("qwen_coder", {}, "[true]", [True]),
        ("qwen_coder", TEXTS, "[0-9]*.py", "[0-9]*.py"),
        ("qwen_coder", TEXTS, "[note] a", "[note] a"),
        ("qwen_coder", TEXTS, '["a"]', ["a"]),
        ("qwen_coder", TEXTS, "[]", []),
        ("qwen_coder", {"type": ["string", "object"]}, "{name}", "{name}"),
        ("qwen_coder", {"type": ["string", "object"]}, "{}", {}),
        ("qwen_coder", LONG, "x<y </p> <</param", "x<y </p> <</param"),
        ("qwen_coder", LONG | {"type": ["string", "array"]}, "[a<b]", "[a<b]"),
        ("qwen_coder", LONG | {"type": ["string", "array"]}, "[1]", [1]),
        ("gemma", LONG, '<|"|>x<y <|"<|"|>', 'x<y <|"'),
        ("lfm2", TEXT, r"'\d+\.\\d\U0001F989'", r"\d+\.\d🦉"),
        ("lfm2", TEXT | {"maxLength": 4}, r"'\d\w'", r"\d\w"),
        ("qwen_coder", {"enum": ["1", "true"]}, "true", "true"),
        ("qwen_coder", {"type": "integer"}, "123", 123),
        ("qwen_coder", {"type": "boolean"}, "False", False),
        ("qwen_coder", {"type": ["string", "null"]}, "None", None),
        ("qwen_coder", {"type": ["string", "null"]}, "null\nand more", "null\nand more"),
        ("qwen_coder", {"type": ["string", "integer"]}, "15", 15),
        ("qwen_coder", {"type": ["string", "integer"]}, "1.5", "1.5"),
        ("qwen_coder", {"$ref": "#/$defs/text"}, "[1]", "[1]"),
        ("qwen_coder", {}, '{"a": ["\\n</parameter>"], "a": 2, "b": {}}', {"a": ["\n</parameter>"], "b": {}}),
        ("qwen_coder", {"type": "array"}, "['x', False, {'k': None}]", ["x", False, {"k": None}]),
        ("qwen_coder", TEXT | {"maxLength": 20_000}, "a\\n", "a\\n"),
        ("qwen_coder", {"type": ["string", "null"], "pattern": ".+", "maxLength": 2000}, "a b", "a b"),
        ("gemma", TEXT | {"pattern": ".+", "maxLength": 255}, '<|"|>a <b><|"|>', "a <b>"),
        ("gemma", TEXT, '<|"|>a"\\n\n}<tool_call|><|"|>', 'a"\\n\n}<tool_call|>'),
        ("gemma", {}, '{a b:[1.5e3,None,{}], <|"|>c:d<|"|>: true}', {"a b": [1500, None, {}], "c:d": True}),
        ("gemma", {}, "{a:{b:1},a:{c:[2],c:3},d:4}", {"a": {"b": 1}, "d": 4}),
        ("gemma", record(**{"a:b": {"const": "é"}}), '{<|"|>a:b<|"|>:<|"|>é<|"|>}', {"a:b": "é"}),
        ("lfm2", TEXT, r"""'a\'"\\\n\x41)]<|tool_call_end|>'""", "a'\"\\\nA)]<|tool_call_end|>"),
        ("lfm2", TEXT, '"it\'s\n\\ud83e\\udd89"', "it's\n🦉"),
        ("lfm2", {"enum": ["a'\"\\"]}, r"""'a\'"\\'""", "a'\"\\"),
        ("lfm2", TEXT | {"pattern": r"^\\$"}, r'"\\"', "\\"),
        ("lfm2", {}, """[True, null, {"a": -1, 'b': []}]""", [True, None, {"a": -1, "b": []}]),
    ],
)
def test_a_value_is_allowed_and_read_as_its_schema_means(models, notation, schema, written, value):
    model, text = models[notation], CALLS[notation].format(written)
    request = calling(model, record(x=schema) | {"$defs": {"text": TEXT}})
    assert outcome_of(model, request, text) == "TOOL_CALLS"
    [(_, arguments)] = read(request, text).calls
    assert arguments == {"x": value}
    assert isinstance(arguments["x"], type(value))


@pytest.mark.parametrize(
    ("notation", "schema", "written"),
    [
        ("qwen_coder", {"type": "integer"}, "one"),
        ("qwen_coder", {"anyOf": [TEXT, {"type": "integer", "maximum": 5}]}, "7"),
        ("qwen_coder", TEXT, "a\n</parameter>\n<parameter=x>\nb"),
        ("gemma", TEXT, '<|"|>a<|"|>b<|"|>'),
        ("gemma", TEXT, '<|"|>a<|"|>,x:<|"|>b<|"|>'),
        ("qwen_coder", LONG, "a</parameter>b"),
        ("qwen_coder", TEXT | {"minLength": 2}, "a"),
        ("qwen_coder", {"const": "a\n"}, "a"),
        ("qwen_coder", TEXTS, '["a", 1]'),
        ("gemma", LONG, '<|"|> <|"|>a<|"|>'),
        ("lfm2", TEXT | {"maxLength": 3}, r"'\d\w'"),
        ("lfm2", TEXT, '"\\ud83e"'),
        ("lfm2", TEXT | {"maxLength": 2}, r"'a\nb'"),
        ("lfm2", record(a=TEXT, b=TEXT), "{'a': '', \"a\": ''}"),
    ],
)
def test_what_would_not_be_read_as_valid_cannot_be_written(models, notation, schema, written):
    request = calling(model := models[notation], record(x=schema))
    assert outcome_of(model, request, CALLS[notation].format(written)).startswith("REFUSED")


@pytest.mark.parametrize("notation", ["qwen_coder", "gemma"])
@pytest.mark.parametrize("text", ["", "null", "a", "<p>" + "e" * 14 + "\n<|</", "a" * 285, "a" * 301])
@pytest.mark.parametrize("most", [300, 50_000])
def test_a_string_with_no_escapes_is_held_to_a_long_limit_byte_by_byte(notation, text, most):
    schema = record(x={"type": ["string", "null"], "minLength": 1, "maxLength": most})
    own = {"qwen_coder": QwenCoder, "gemma": Gemma}[notation].notation
    written = f"{own.before_key}x{own.after_key}{own.quote}{text}{own.quote}{own.after_value}"
    matcher = byte_matcher(translated(from_schema(schema, own).source).definition)
    for byte in (own.opening + written + own.closing).encode():
        if not matcher.compute_bitmask()[byte // 8] >> byte % 8 & 1:
            break
        matcher.consume_token(byte)
    assert not matcher.is_error()
    assert matcher.is_accepting() == (0 < len(text) <= most)


@pytest.mark.parametrize(
    ("schema", "written", "value"),
    [
        (TEXT, "", ""),
        (TEXT, "Paris", "Paris"),
        (LONG, "Paris", "Paris"),
        (TEXT | {"minLength": 1, "maxLength": 999}, "Paris " * 9, "Paris " * 9),
        ({"type": ["string", "null"]}, "Paris", "Paris"),
        ({"enum": ["Paris"]}, "Paris", "Paris"),
        ({"type": "integer"}, "7", 7),
        (TEXTS, '["a"]', ["a"]),
    ],
)
def test_a_value_in_xml_needs_no_newline_before_its_end(models, schema, written, value):
    request = calling(model := models["qwen_coder"], record(x=schema, y=TEXT))
    text = CALLS["qwen_coder"].format(f"{written}</parameter>\n<parameter=y>\nb")
    assert outcome_of(model, request, text) == "TOOL_CALLS"
    assert read(request, text).calls == [("f", {"x": value, "y": "b"})]


def test_values_may_nest_beyond_the_limit_of_recursion(models):
    splitter = calling(models["lfm2"], record(x={})).splitter()
    splitter.add(CALLS["lfm2"].format("[" * 3000 + "]" * 3000))
    assert splitter.calls == [("f", f'{{"x": {"[" * 3000}{"]" * 3000}}}')]


def test_more_keys_may_be_listed_than_there_are_bits_for(models):
    schema = {"properties": {f"k{index}": {} for index in range(80)} | {"x": {}}, "required": ["x"]}
    request, text = calling(model := models["lfm2"], schema), CALLS["lfm2"].format("1, k79=2, k0=3, k79=4")
    assert outcome_of(model, request, text) == "TOOL_CALLS"
    assert read(request, text).calls == [("f", {"x": 1, "k79": 2, "k0": 3})]


@pytest.mark.parametrize(
    ("notation", "schema", "complaint"),
    [
        ("lfm2", record(**{"a=b": TEXT}), "named"),
        ("gemma", record(x={"const": '<|"|>'}), "cannot hold"),
        ("qwen_coder", {"type": "object", "minProperties": 2}, "so many keys"),
    ],
)
def test_a_schema_that_a_notation_cannot_keep_is_refused(models, notation, schema, complaint):
    with pytest.raises(Refusal, match=rf"tools\[0\].parameters .*{complaint}"):
        calling(models[notation], schema)


def babbled_arguments(model, schema, rng, count):
    request = calling(model, schema)
    for text in filter(None, (babbled(model, request, rng, FAVOURITES, 120) for _ in range(count))):
        if calls := read(request, text).calls:
            yield calls[0][1]
        assert len(calls) == 1, text


@pytest.mark.parametrize("notation", NOTATIONS)
def test_whatever_a_model_babbles_is_read_as_valid_arguments(models, notation):
    rng, whole = random.Random(notation), 0
    randoms = [random_schema(rng) for _ in range(12)]
    schemas = [each if "$defs" in each else record(x=each) for each in (*SCHEMAS, *randoms)]
    for schema in [*schemas, *(each | {"type": "object"} for each in randoms)]:
        try:
            found = list(babbled_arguments(models[notation], schema, rng, 1))
        except Refusal:
            assert schema not in schemas[: len(SCHEMAS)]
            continue
        for arguments in found:
            Draft202012Validator(schema).validate(arguments)
        whole += len(found)
    assert whole > 15


EXAMPLES = {
    "date": "2024-02-29",
    "time": "23:59:01.5+02:00",
    "date-time": "2026-12-31T08:30:00Z",
    "duration": "P1Y2M3DT4H5M",
    "email": "a.b+c@example.org",
    "hostname": "a-1.example.org",
    "ipv4": "192.0.2.255",
    "ipv6": "2001:db8::1",
    "uri": "https://example.org:8/a/b%20c?d=e&f#g",
    "uuid": "123e4567-e89b-12d3-a456-426614174000",
}


@pytest.mark.parametrize("name", STRING_FORMATS)
def test_a_string_with_no_quotes_keeps_to_a_format_as_one_in_json_does(models, name):
    model, schema = models["qwen_coder"], TEXT | {"format": name}
    text = CALLS["qwen_coder"].format(EXAMPLES[name])
    assert outcome_of(model, calling(model, record(x=schema)), text) == "TOOL_CALLS"
    for arguments in babbled_arguments(model, record(x=schema), random.Random(name), 3):
        assert Questions().allows(schema, json.dumps(arguments["x"]))
