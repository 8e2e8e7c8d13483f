"""Each family's calls and thoughts, written by the scripted model and streamed by a real server."""

import pytest

from tests.support.chats import CLOCK, WEATHER, chat, write_chat_model
from tests.support.formats import FORMATS
from tests.support.resuming import outcome, resumed
from tests.support.server import SCRIPTED, Server, run_lastword
from tests.support.smollm import APPLE, EOS, OWL

TOOLS = [WEATHER, CLOCK]
THINKERS = [name for name, each in FORMATS.items() if each.thought]
CALLS = [("weather", {"city": "Paris"}), ("clock", {})]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("formats")
    for name, each in FORMATS.items():
        write_chat_model(root / name, each.template, each.tags, blocks=200)
    write_chat_model(root / "thinker", FORMATS["mistral"].template + "[THINK]", ["[THINK]", "[/THINK]"])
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


def overthinking(server, model, thought, closing, answer, **fields):
    """The script has more thought just where `closing` must come, and then goes on with `answer`."""
    opening = FORMATS[model].thought.partition("Hm.")[0].rstrip()
    more = " world" * len(server.prompt_ids(model=model, text=closing))
    already = opening * fields.pop("is_open", False)
    fields = chat(model, opening + thought + more + answer, already=already, **fields)
    return fields, (opening + thought + closing + answer).removeprefix(already)


_NEXT = "<|end|><|start|>assistant<|channel|>"
CLOSINGS = {
    "smollm3": "\n</think>\n",
    "granite": "</think>",
    "qwen_xml": "\n</think>\n\n",
    "mistral": "[/THINK]",
    "gemma": "<channel|>",
    "lfm2": "</think>",
    "harmony": f"{_NEXT}final",
}


@pytest.mark.parametrize("model", THINKERS)
@pytest.mark.parametrize(
    ("limit", "fields", "reason"),
    [
        (0, {}, "EOS"),
        (3, {"skip_special_tokens": True}, "EOS"),
        (3, {"tools": TOOLS, "tool_choice": "none"}, "EOS"),
        (3, {"regex": r"\[\d\]"}, "CONSTRAINT_COMPLETE"),
        (0, {"json_schema": '{"type": "array"}', "tools": TOOLS}, "CONSTRAINT_COMPLETE"),
    ],
)
def test_a_thought_is_closed_at_its_limit_and_the_answer_follows(server, model, limit, fields, reason):
    says = "<|message|>" * (model == "harmony") + "[7]"
    fields, text = overthinking(server, model, " apple" * limit, CLOSINGS[model], says, **fields)
    # The script has no wish as to Harmony's channel.
    [final] = server.prompt_ids(model=model, text="final")
    sampling = {"temperature": 0, "logit_bias": [{"token_id": final, "bias": 5}]}
    answer = server.generate(**fields, max_reasoning_tokens=limit, sampling=sampling)
    assert (answer.text, answer.reason, answer.done.usage.reasoning_token_count) == (text, reason, limit)
    assert (text_of(answer, "REASONING"), text_of(answer, "PROSE")) == (" apple" * limit, "[7]")


@pytest.mark.parametrize("model", THINKERS)
def test_a_call_follows_a_thought_that_was_closed_wherever_it_is_resumed(server, model):
    closing = CLOSINGS[model].replace("final", "commentary")
    call = FORMATS[model].clock.removeprefix("<|channel|>commentary")
    fields, text = overthinking(server, model, " apple" * 2, closing, call, tools=TOOLS, tool_choice="clock")
    answer = server.generate(**(fields := fields | {"max_reasoning_tokens": 2}))
    assert (answer.text, answer.calls) == (text, [("clock", {})])
    for count in range(answer.ids.index(APPLE), answer.ids.index(APPLE) + 6):
        again = resumed(server, fields, answer.started, answer.ids[:count], "")
        assert (outcome(again), again.done.usage.reasoning_token_count) == (outcome(answer), 2)


@pytest.mark.parametrize("model", ["qwen_xml", "mistral", "gemma"])
@pytest.mark.parametrize("limit", [0, 2])
def test_a_thought_that_the_prompt_opened_has_the_limit_too(server, model, limit):
    fields, text = overthinking(server, model, " apple" * limit, CLOSINGS[model], "Yes", is_open=True)
    assert server.generate(**fields, max_reasoning_tokens=limit).text == text


@pytest.mark.parametrize("fields", [{}, {"tools": TOOLS}])
def test_a_character_is_finished_before_its_thought_is_closed(server, fields):
    fields, text = overthinking(server, "mistral", "🦉", "[/THINK]", "Yes", **fields)
    assert len(OWL) > 1
    assert server.generate(**fields, max_reasoning_tokens=1).text == text


def test_the_limit_is_for_all_of_an_answers_thoughts(server):
    says = "<|channel>thought apple apple<channel|>So<|channel>thought apple{}no"
    answer = server.generate(**chat("gemma", says.format(" world"), max_reasoning_tokens=3))
    assert (answer.text, answer.done.usage.reasoning_token_count) == (says.format("<channel|>"), 3)


@pytest.mark.parametrize(
    ("model", "says", "count"),
    [
        ("mistral", "[THINK] apple apple[/THINK] world world world", 2),
        ("mistral", f"[THINK] apple{FORMATS['mistral'].clock}", 1),
        ("mistral", "Write [THINK] apple apple apple apple", 0),
        ("gemma", '<|tool_call>call:weather{city:<|"|><|channel>thought a b c d<|"|>}<tool_call|>', 0),
        ("harmony", ' to=functions.weather<|channel|>analysis<|message|>{"city": "a b c d"}', 0),
        ("olmo", "<think> apple apple apple apple", 0),
    ],
)
def test_only_thoughts_are_counted_and_limited(server, model, says, count):
    for limit in (None, 3):
        answer = server.generate(**chat(model, says, tools=TOOLS, max_reasoning_tokens=limit))
        assert (answer.text, answer.done.usage.reasoning_token_count) == (says, count)


def test_a_limit_that_is_not_reached_changes_no_token(server):
    sampling = {"temperature": 4, "seed": 1}
    fields = chat("mistral", "[THINK]Hm.[/THINK]Yes", sampling=sampling, min_tokens=20, max_tokens=30)
    assert outcome(server.generate(**fields, max_reasoning_tokens=99)) == outcome(server.generate(**fields))


@pytest.mark.parametrize(
    ("flags", "text"),
    [(["--max-reasoning-tokens", 1], "Hello[/THINK]Hello"), (["--reasoning-effort", "none"], "Hello" * 3)],
)
def test_the_command_line_bounds_a_thought(server, flags, text):
    flags = ["--address", server.address, "--model", "thinker", "--max-tokens", 3, *flags]
    assert run_lastword("generate", *flags, "Hi").stdout == text + "\n"


def test_a_limit_that_cannot_be_kept_is_refused(server):
    fields = chat("mistral", "", max_reasoning_tokens=1, sampling={"seed": 1})
    too_long = {"token_ids": server.prompt_ids(model="mistral", text="[THINK] apple apple")}
    assert server.refusal(**fields, resume=too_long).field == "resume.token_ids"
    assert server.refusal(**fields | {"max_reasoning_tokens": -1}).field == "max_reasoning_tokens"
    assert (
        server.refusal(model="mistral", prompt="Hi", max_reasoning_tokens=1).field == "max_reasoning_tokens"
    )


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
