import json
import re
import socket

import jsonschema
import pytest

from tests.support.chats import CLOCK, chat, hermes
from tests.support.constrained import strictly_parsed
from tests.support.schemas import SCHEMAS, SMALL, record
from tests.support.server import finish
from tests.support.smollm import APPLE, EOS, HELLO, IM_START, WORLD

TEXT = json.dumps(record(text={"type": "string"}))


@pytest.fixture
def say(play, tokenizer):
    """Has the scripted model want to say a text, and then EOS."""
    return lambda text, **fields: play(*tokenizer.encode(text, add_special_tokens=False), EOS, **fields)


@pytest.mark.parametrize("schema", SCHEMAS, ids=range(len(SCHEMAS)))
def test_even_a_model_that_babbles_keeps_to_a_schema(scripted, schema):
    sampling = {"temperature": 100.0, "logit_bias": [{"text": '"', "bias": 900}]}
    fields = {"model": "model", "prompt": "Hi", "json_schema": json.dumps(schema), "max_tokens": 200}
    calls = [scripted.call(**fields, sampling=sampling | {"seed": seed}) for seed in range(3)]
    for answer in map(finish, calls):
        assert answer.reason == "CONSTRAINT_COMPLETE"
        jsonschema.validate(strictly_parsed(answer.text), schema, format_checker=jsonschema.FormatChecker())


@pytest.mark.parametrize(
    "constraint",
    [
        {"regex": r"(yes|no)/\d"},
        {"choices": {"values": ["yes/1", "no/2"]}},
        {"grammar": 'start: ("yes" | "no") "/" DIGIT\nDIGIT: /[0-9]/'},
        {"grammar": '# GBNF\nroot ::= ("yes" | "no") "/" digit\ndigit ::= [0-9]'},
    ],
)
def test_each_kind_of_constraint_overrules_the_model(play, constraint):
    answer = play(**constraint)
    assert re.fullmatch("(yes|no)/[0-9]", answer.text)
    assert (answer.reason, answer.pieces) == ("CONSTRAINT_COMPLETE", [("PROSE", answer.text)])


@pytest.mark.parametrize("value", ["", 'a "b" \\ /\n\t\x7f', "🦉 é", "<|im_end|>"])
def test_a_choice_may_be_any_text(play, value):
    answer = play(choices={"values": [value]})
    assert (answer.text, answer.reason) == (value, "CONSTRAINT_COMPLETE")
    assert EOS not in answer.ids


@pytest.mark.parametrize("space", ["\n", " ", "\t"])
@pytest.mark.parametrize("options", [{}, {"x-guidance": {"whitespace_pattern": r"\s+"}}])
def test_white_space_is_bounded_and_the_answer_ends_at_the_closing_brace(play, space, options):
    schema = record(a={"type": "boolean"}, b={"type": "null"}) | options
    answer = play(json_schema=json.dumps(schema), sampling={"logit_bias": [{"text": space, "bias": 100}]})
    assert re.fullmatch(r'\{"[ab]": ?\w+, ?"[ab]": ?\w+\}', answer.text)
    assert answer.reason == "CONSTRAINT_COMPLETE"


def test_eos_completes_a_match_that_could_have_gone_on(play):
    answer = play(HELLO, EOS, regex="Hello( world)*")
    assert (answer.text, answer.reason, answer.done.stop_token_id) == ("Hello", "CONSTRAINT_COMPLETE", EOS)


@pytest.mark.parametrize("eos", [11, 12, 13])
def test_every_eos_id_waits_for_a_whole_match(play, eos):
    answer = play(eos, eos, model="base", regex="(Hello)+")
    assert (answer.text, answer.reason, answer.done.stop_token_id) == ("Hello", "CONSTRAINT_COMPLETE", eos)


@pytest.mark.parametrize("control", [EOS, IM_START])
def test_a_control_token_is_never_part_of_constrained_text(play, control):
    assert play(HELLO, control, regex="(?s).{200}", max_tokens=2).ids == [HELLO, HELLO]


@pytest.mark.parametrize(
    ("fields", "text", "reason"),
    [
        ({"min_tokens": 50}, '{"text": "Hello world"}', "CONSTRAINT_COMPLETE"),
        ({"ignore_eos": True}, '{"text": "Hello world"}', "CONSTRAINT_COMPLETE"),
        ({"max_tokens": 7}, '{"text": "Hello world"}', "CONSTRAINT_COMPLETE"),
        ({"max_tokens": 6}, '{"text": "Hello world', "MAX_TOKENS"),
        ({"stop_token_ids": [WORLD]}, '{"text": "Hello', "STOP_TOKEN"),
        ({"stop_token_ids": [WORLD], "min_tokens": 6}, '{"text": "Hello world"}', "CONSTRAINT_COMPLETE"),
        ({"stop": ["}"]}, '{"text": "Hello world"', "STOP_STRING"),
    ],
)
def test_other_ways_to_stop_make_no_dead_end_and_cut_json_is_never_complete(say, fields, text, reason):
    answer = say('{"text": "Hello world"}', json_schema=TEXT, **fields)
    assert (answer.text, answer.reason) == (text, reason)


def test_min_tokens_gives_way_where_a_stop_id_is_the_only_way_on(play):
    answer = play(choices={"values": [" apple"]}, stop_token_ids=[APPLE], min_tokens=5)
    assert (answer.ids, answer.reason) == ([APPLE], "CONSTRAINT_COMPLETE")


@pytest.mark.parametrize(
    ("fields", "count", "reason"),
    [({"min_tokens": 3}, 3, "CONSTRAINT_COMPLETE"), ({"ignore_eos": True}, 5, "MAX_TOKENS")],
)
def test_a_match_that_can_go_on_does_while_eos_may_not_end_it(play, fields, count, reason):
    answer = play(*[EOS] * 5, regex="(Hello)*", max_tokens=5, **fields)
    assert (answer.ids, answer.reason) == ([HELLO] * count, reason)


def test_log_probabilities_are_the_models_own(play):
    [record] = play(choices={"values": [" apple"]}, logprobs=1).logprobs
    assert (record.token_id, record.top[0].token_id) == (APPLE, HELLO)
    assert -100 < record.logprob < -50


def test_a_grammar_that_fails_in_mid_answer_ends_only_its_own_stream(scripted, play):
    """No token of SmolLM2 spells U+0004."""
    other = scripted.call(model="model", prompt="Hi", max_tokens=300)
    answer = play(HELLO, regex="(Hello|Bye)\x04")
    assert (answer.text, answer.reason) == ("Hello", "ERROR")
    assert answer.done.error.startswith("the constraint failed")
    assert finish(other).reason == "MAX_TOKENS"


def test_a_grammar_that_gets_ever_slower_does_not_hold_the_worker(play):
    """With `/./`, a fast CPU would reach llguidance's own limit on items before ours on time."""
    answer = play(grammar="start: s\ns: s s s s | s s s | s s | /[a-zA-Z]/", ignore_eos=True, max_tokens=1000)
    assert (answer.reason, "less ambiguous" in answer.done.error) == ("ERROR", True)


@pytest.mark.parametrize("model", ["qwen", "qwen_special"])
@pytest.mark.parametrize("already", ["", "<think>\n"])
def test_a_model_may_think_before_constrained_text(chats, model, already):
    says = "<think>\nHello?\n</think>\n\nmaybe"
    fields = chat(model, says, already=already, choices={"values": ["yes", "no"]})
    *thought, (kind, text) = chats.generate(**fields).pieces
    opening = [] if already else [("MARKUP", "<think>\n")]
    assert thought == [*opening, ("REASONING", "Hello?"), ("MARKUP", "\n</think>\n\n")]
    assert (kind, text in ("yes", "no")) == ("PROSE", True)


def test_it_need_not_think_even_where_the_text_begins_as_a_thought_does(chats):
    answer = chats.generate(**chat("qwen", "<title>", grammar='start: "<" /[a-z]+/ ">"'))
    assert (answer.pieces, answer.reason) == ([("PROSE", "<title>")], "CONSTRAINT_COMPLETE")


def test_a_thought_that_would_match_is_not_taken_for_the_answer(chats):
    answer = chats.generate(**chat("qwen", "<think>Hello", regex=".*", max_tokens=4))
    assert answer.reason == "MAX_TOKENS"


def chain(length):
    links = {str(index): {"items": {"$ref": f"#/$defs/{index + 1}"}} for index in range(length)}
    return json.dumps({"$ref": "#/$defs/0", "$defs": links | {str(length): SMALL}})


def doubling(length):
    """Under 4 KB, but a `$ref` that has a sibling is copied."""
    links = {
        str(index): {"properties": {key: {"$ref": f"#/$defs/{index + 1}", "type": "object"} for key in "ab"}}
        for index in range(length)
    }
    return json.dumps({"$ref": "#/$defs/0", "$defs": links | {str(length): {}}})


DRAFT_7 = "http://json-schema.org/draft-07/schema#"
REFUSALS = [
    ("json_schema", "{", "is not JSON"),
    ("json_schema", '{"const": NaN}', "is not JSON"),
    ("json_schema", "[]", "must be a JSON object"),
    ("json_schema", '{"type": "text"}', "text"),
    ("json_schema", '{"uniqueItems": true}', "uniqueItems"),
    ("json_schema", '{"not": {}, "x-guidance": {"lenient": true}}', '"not"'),
    ("json_schema", json.dumps({"$schema": DRAFT_7, "dependentRequired": {}}), "dependentRequired"),
    ("json_schema", '{"type": "string", "format": "colour"}', "colour"),
    ("json_schema", '{"oneOf": [{"type": "integer"}, {"type": "number"}]}', "Use anyOf"),
    ("json_schema", '{"type": "integer", "minimum": 3, "maximum": 1}', "Unsatisfiable"),
    ("json_schema", '{"items": ' * 65 + "{}" + "}" * 65, "64 levels"),
    ("json_schema", "[" * 100_000, "64 levels"),
    ("json_schema", json.dumps({"const": "a" * 300_000}), "262,144 bytes"),
    ("json_schema", chain(1500), "too complex"),
    ("json_schema", json.dumps({"allOf": [{"anyOf": [{"minimum": 1}, {"minimum": 2}]}] * 40}), "too complex"),
    ("grammar", "start: %json " + doubling(22).replace("$ref", r"\u0024ref"), "too complex"),
    ("json_schema", '{"city": "string"}', "constrains nothing"),
    ("json_schema", '{"title": "string", "description": "string"}', "constrains nothing"),
    ("json_schema", '{"name": "place", "schema": {"city": "string"}}', "constrains nothing"),
    ("json_schema", '{"Type": "object", "Properties": {}}', "write type"),
    ("json_schema", "false", "Unsatisfiable"),
    ("json_schema", " \n", "is not JSON"),
    ("grammar", " \n", "constrains nothing"),
    ("regex", "(", "unclosed group"),
    ("regex", "(?=a)b", "look-ahead"),
    ("regex", "a" * 70_000, "65,536 bytes"),
    ("grammar", "start: missing", "missing"),
    ("grammar", "root ::= missing", "missing"),
    ("grammar", "start: start", "no token can come next"),
    ("grammar", "root ::= " + "(" * 30_000, "recursion"),
    ("choices", {}, "at least one"),
    ("choices", {"values": ["a"] * 5000}, "4,096"),
]


@pytest.mark.parametrize(("field", "value", "reason"), REFUSALS, ids=range(len(REFUSALS)))
def test_a_bad_constraint_is_refused_with_the_reason(scripted, field, value, reason):
    refused = scripted.refusal(model="model", prompt="Hi", **{field: value})
    assert (refused.code, refused.field) == ("INVALID_ARGUMENT", field)
    assert reason in refused.message


WRAPPED = {"name": "answer", "strict": True, "schema": {"const": 7}}


@pytest.mark.parametrize(
    "schema", [WRAPPED, {"type": "json_schema", "json_schema": WRAPPED}, WRAPPED | {"type": "json_schema"}]
)
def test_openais_wrapper_is_taken_off(say, schema):
    assert say("[]", json_schema=json.dumps(schema)).text == "7"


@pytest.mark.parametrize("schema", ["{}", "true"])
def test_an_empty_schema_means_any_json(say, schema):
    answer = say('[1, {"a": null}]', json_schema=schema)
    assert (answer.text, answer.reason) == ('[1, {"a": null}]', "CONSTRAINT_COMPLETE")


ONE = {"const": 1}


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "object", "additionalProperties": ONE, "minProperties": 3, "maxProperties": 3},
        record(cat=ONE, catalog=ONE, dog=ONE),
        {"patternProperties": {"^(cat|cow)$": ONE}, "additionalProperties": False},
    ],
)
def test_a_model_that_would_repeat_a_key_is_led_to_another(say, schema):
    sampling = {"temperature": 0, "logit_bias": [{"text": '":', "bias": 40}, {"text": "cat", "bias": 35}]}
    answer = say(
        '{"cat":1,"cat":1,"cat":1}', json_schema=json.dumps(schema), sampling=sampling, max_tokens=60
    )
    assert (answer.text.startswith('{"cat":1,'), answer.reason) == (True, "CONSTRAINT_COMPLETE")
    jsonschema.validate(strictly_parsed(answer.text), schema)


@pytest.mark.parametrize("lead", ["\n", " ", "\n\n"])
def test_white_space_may_come_before_a_thought(chats, lead):
    for fields in ({}, {"json_schema": '{"const": 7}'}, {"regex": "(?s).*"}, {"tools": [CLOCK]}):
        answer = chats.generate(**chat("qwen", f"{lead}<think>\nHm.\n</think>\n\n7", **fields))
        thought = [("MARKUP", f"{lead}<think>\n"), ("REASONING", "Hm."), ("MARKUP", "\n</think>\n\n")]
        assert answer.pieces == [*thought, ("PROSE", "7")]


def test_white_space_does_not_force_a_thought(chats):
    answer = chats.generate(**chat("qwen", "\n7", json_schema='{"const": 7}'))
    assert (answer.pieces, answer.reason) == ([("PROSE", "\n7")], "CONSTRAINT_COMPLETE")
    answer = chats.generate(**chat("qwen", f"\n{hermes('clock', {})}", tools=[CLOCK], tool_choice="required"))
    assert (answer.pieces[0], answer.calls) == (("MARKUP", "\n<tool_call>\n"), [("clock", {})])


def test_two_constraints_are_refused(scripted):
    assert scripted.refusal(model="model", prompt="Hi", regex="a", json_schema="{}").field == "regex"


def test_a_large_schema_that_is_sound_is_taken(say):
    answer = say('"value 77"', json_schema=json.dumps({"enum": [f"value {index}" for index in range(1000)]}))
    assert (answer.text, answer.reason) == ('"value 77"', "CONSTRAINT_COMPLETE")


def test_a_remote_reference_is_never_fetched(scripted):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/schema.json"
        refused = scripted.refusal(model="model", prompt="Hi", json_schema=json.dumps({"$ref": address}))
        assert address in refused.message
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
