"""Each family's calls and thoughts, written by the scripted model and streamed by a real server."""

import pytest

from tests.support.chats import CLOCK, WEATHER, chat, write_chat_model
from tests.support.formats import FORMATS
from tests.support.resuming import outcome, resumed
from tests.support.server import SCRIPTED, Server
from tests.support.smollm import EOS

TOOLS = [WEATHER, CLOCK]
THINKERS = [name for name, each in FORMATS.items() if each.thought]
CALLS = [("weather", {"city": "Paris"}), ("clock", {})]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("formats")
    for name, each in FORMATS.items():
        write_chat_model(root / name, each.template, each.tags, blocks=200)
    with Server("--model-repository", root, command=SCRIPTED) as server:
        yield server


def text_of(answer, kind):
    return "".join(text for each, text in answer.pieces if each == kind)


@pytest.mark.parametrize("model", FORMATS)
def test_a_thought_words_and_calls_are_told_apart_and_resumed(server, model):
    own = FORMATS[model]
    says = own.thought + own.prose + (own.both or own.clock)
    fields = chat(model, says, tools=TOOLS)
    answer = server.generate(**fields)
    assert (answer.text, answer.reason) == (says, "TOOL_CALLS")
    assert answer.calls == (CALLS if own.both else CALLS[1:])
    assert text_of(answer, "REASONING") == "Hm." * bool(own.thought)
    assert text_of(answer, "PROSE") == "Let me see."
    again = resumed(server, fields, answer.started, answer.ids[: len(answer.ids) * 2 // 3], "")
    assert outcome(again) == outcome(answer)


@pytest.mark.parametrize("model", FORMATS)
@pytest.mark.parametrize(("choice", "tools"), [("required", [CLOCK]), ("clock", TOOLS)])
def test_a_required_call_follows_the_thought(server, model, choice, tools):
    own = FORMATS[model]
    answer = server.generate(**chat(model, own.thought + own.clock, tools=tools, tool_choice=choice))
    assert (answer.text, answer.calls) == (own.thought + own.clock, [("clock", {})])
    sampling = {"temperature": 0, "logit_bias": [{"token_id": EOS, "bias": 5}]}
    unwilling = chat(model, own.thought + "No.", tools=tools, tool_choice=choice, sampling=sampling)
    answer = server.generate(**unwilling)
    assert (answer.calls[:1], text_of(answer, "PROSE")) == ([("clock", {})], "")


@pytest.mark.parametrize("model", FORMATS)
def test_none_allows_no_call(server, model):
    own = FORMATS[model]
    answer = server.generate(**chat(model, own.clock, tools=TOOLS, tool_choice="none", max_tokens=30))
    assert (answer.calls, text_of(answer, "TOOL_CALL")) == ([], "")
    assert not answer.text.startswith(own.clock)


@pytest.mark.parametrize("model", THINKERS)
@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({}, "EOS"),
        ({"skip_special_tokens": True}, "EOS"),
        ({"tools": TOOLS}, "EOS"),
        ({"regex": r"\[\d\]"}, "CONSTRAINT_COMPLETE"),
        ({"json_schema": '{"type": "array"}', "tools": TOOLS}, "CONSTRAINT_COMPLETE"),
    ],
)
def test_the_answer_and_its_constraint_come_after_the_thought(server, model, fields, reason):
    own = FORMATS[model]
    answer = server.generate(**chat(model, f"{own.thought}{own.final}[7]", **fields))
    assert (text_of(answer, "REASONING"), text_of(answer, "PROSE"), answer.reason) == ("Hm.", "[7]", reason)


@pytest.mark.parametrize("model", THINKERS)
def test_with_no_effort_there_is_no_thought(server, model):
    answer = server.generate(**chat(model, FORMATS[model].thought, reasoning_effort="none", max_tokens=12))
    assert text_of(answer, "REASONING") == ""
    fields = chat(model, FORMATS[model].clock, tools=TOOLS, tool_choice="required", reasoning_effort="none")
    assert server.generate(**fields).calls == [("clock", {})]


@pytest.mark.parametrize(
    ("model", "opening"),
    [("qwen_xml", "<think>\n"), ("gemma", "<|channel>thought\n"), ("mistral", "[THINK]")],
)
@pytest.mark.parametrize("is_open", [False, True])
def test_a_call_ends_a_thought_where_models_forget_to(server, model, opening, is_open):
    says = f"{opening}Hm.{FORMATS[model].clock}"
    answer = server.generate(**chat(model, says, already=opening * is_open, tools=TOOLS))
    assert (text_of(answer, "REASONING"), answer.calls) == ("Hm.", [("clock", {})])


@pytest.mark.parametrize(
    ("model", "says", "tools", "reason"),
    [
        ("gemma", FORMATS["gemma"].clock + "<|tool_response>", TOOLS, "TOOL_CALLS"),
        ("gemma", "Hi<turn|>", [], "EOS"),
        ("harmony", FORMATS["harmony"].clock + "<|call|>", TOOLS, "TOOL_CALLS"),
        ("harmony", "<|channel|>final<|message|>Hi<|return|>", TOOLS, "EOS"),
        ("harmony", "<|channel|>final<|message|>Hi<|return|>", [], "EOS"),
        ("harmony", "<|channel|>analysis to=python<|message|>1 + 1<|call|>", [], "EOS"),
    ],
)
def test_a_formats_own_last_token_ends_the_answer_with_the_true_reason(server, model, says, tools, reason):
    answer = server.generate(**chat(model, says + "More", tools=tools))
    assert (answer.text, answer.reason) == (says[: says.rindex("<")], reason)
    assert bool(answer.calls) == (reason == "TOOL_CALLS")


@pytest.mark.parametrize("model", ["smollm3", "granite", "lfm2"])
def test_the_tags_of_earlier_calls_are_tokens_and_those_in_a_callers_text_are_not(server, model):
    tag = FORMATS[model].tags[0]
    call = {"name": "weather", "arguments": f'{{"city": "{tag}"}}'}
    messages = [
        {"role": "user", "content": tag},
        {"role": "assistant", "content": tag, "tool_calls": [call]},
        {"role": "tool", "content": tag},
    ]
    [token_id] = server.prompt_ids(model=model, text=tag)
    ids, before = (
        server.prompt_ids(model=model, messages=some, tools=TOOLS) for some in (messages, messages[:1])
    )
    assert ids.count(token_id) - FORMATS[model].template.count(tag) == 1
    assert before.count(token_id) == FORMATS[model].template.count(tag)
    assert server.text_of(model=model, token_ids=ids).count(tag) - FORMATS[model].template.count(tag) == 5
