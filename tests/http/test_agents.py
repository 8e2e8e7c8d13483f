"""What agents need in every dialect: any schema, streamed calls, their thoughts back, and a prefill."""

import json
import re
from contextlib import ExitStack

import pytest

from tests.support.gateway import EOS, ROUTES, call_of, scripted_body, text_in
from tests.support.scripted import held

CHAT, TEXT, RESPONSES, COMPLETION, GENERATE, OLLAMA, MESSAGES = ROUTES
CHATS = (CHAT, RESPONSES, OLLAMA, MESSAGES)
HI = {"role": "user", "content": "Hi"}
NOTE = {"type": "object", "properties": {"text": {"type": "string"}}}
TAGS = {"type": "object", "properties": {"tags": {"type": "array", "uniqueItems": True}}}


def tool(route, name, schema, **more):
    if route == MESSAGES:
        return {"name": name, "input_schema": schema, **more}
    own = {"name": name, "parameters": schema, **more}
    return {"type": "function"} | (own if route == RESPONSES else {"function": own})


def turns(route, *messages):
    return {"input" if route == RESPONSES else "messages": list(messages)}


@pytest.mark.parametrize(
    ("route", "path"),
    [
        (CHAT, "tools[1].function.parameters"),
        (RESPONSES, "tools[1].parameters"),
        (MESSAGES, "tools[1].input_schema"),
    ],
)
def test_only_a_strict_tool_is_refused_for_its_schema(gateway, route, path):
    first = tool(route, "note", NOTE) if route == CHAT else {"type": "web_search"}
    lenient, strict = ([first, tool(route, "tag", TAGS, strict=is_strict)] for is_strict in (None, True))
    assert gateway.play(route, f"Hello{EOS}", tools=lenient).text == "Hello"
    reply = gateway.fetch(route, scripted_body(route, EOS, tools=strict))
    assert (reply.status, reply.complaint[: len(path)], "tags" in reply.complaint) == (400, path, True)


@pytest.mark.parametrize("route", [CHAT, RESPONSES])
def test_only_a_strict_format_is_refused_for_its_schema_and_it_needs_none(gateway, route):
    def body(**own):
        shape = {"type": "json_schema"} | ({"json_schema": own} if route == CHAT else own)
        return scripted_body(route, '{"tags": [1]} Hello', response_format=shape, text={"format": shape})

    for own in ({"schema": TAGS}, {"schema": TAGS, "strict": False}, {"name": "a"}):
        assert text_in(gateway.ok(route, body(**own))) == '{"tags": [1]}'
    assert "uniqueItems" in gateway.fetch(route, body(schema=TAGS, strict=True)).complaint


def arguments_in(event):
    match event:
        case (
            {"choices": [{"delta": {"tool_calls": [{"function": {"arguments": piece}}]}}]}
            | {"type": "response.function_call_arguments.delta", "delta": piece}
            | {"delta": {"partial_json": piece}}
        ):
            return piece
    return ""


def test_a_long_call_needs_no_max_tokens(gateway):
    """Codex has no setting for it, and gives up a turn that is cut."""
    script, tools = call_of("note", text=" world" * 1100) + EOS, [tool(RESPONSES, "note", NOTE)]
    assert gateway.play(RESPONSES, script, tools=tools).reason == "TOOL_CALLS"


@pytest.mark.parametrize("route", [CHAT, RESPONSES, MESSAGES])
def test_arguments_come_while_the_call_is_still_being_written(gateway, route):
    arguments = {"text": "apple" + " world" * 60}
    body = scripted_body(route, call_of("note", **arguments) + EOS, tools=[tool(route, "note", NOTE)])
    counted = gateway.ok(f"{route}/{'count_tokens' if route == MESSAGES else 'input_tokens'}", body)
    with ExitStack() as pause:
        pause.enter_context(held(gateway.root / "model", after=counted["input_tokens"] + 50))
        with gateway.stream(route, body) as told:
            so_far = ""
            while "apple world" not in so_far:
                so_far += arguments_in(next(told))
            pause.close()
            assert so_far + "".join(map(arguments_in, told)) == json.dumps(arguments)


@pytest.mark.parametrize("route", [CHAT, RESPONSES])
@pytest.mark.parametrize("mode", ["auto", "required"])
def test_allowed_tools_are_the_only_ones_called(gateway, route, mode):
    tools = [tool(route, name, {}) for name in ("first", "second")]
    allowed = {"mode": mode, "tools": [tool(route, "second", None)]}
    choice = {"type": "allowed_tools"} | ({"allowed_tools": allowed} if route == CHAT else allowed)
    script = call_of("first") if mode == "auto" else ""
    reply = gateway.ok(route, scripted_body(route, script + EOS, tools=tools, tool_choice=choice))
    call = reply["output"][0] if route == RESPONSES else reply["choices"][0]["message"]["tool_calls"][0]
    assert call.get("function", call)["name"] == "second"
    missing = gateway.fetch(route, scripted_body(route, EOS, tools=tools[:1], tool_choice=choice))
    assert "names 'second', which is not among the tools" in missing.complaint


def test_a_chat_may_have_custom_tools(gateway):
    tools = [{"type": "custom", "custom": {"name": "run"}}]
    body = scripted_body(CHAT, call_of("run", input='ls "a"\n') + EOS, tools=tools)
    message = gateway.ok(CHAT, body)["choices"][0]["message"]
    [call] = message["tool_calls"]
    assert (call["type"], call["custom"]) == ("custom", {"name": "run", "input": 'ls "a"\n'})
    deltas = [chunk["choices"][0]["delta"] for chunk in gateway.events(CHAT, body)[:-1]]
    assert "".join(each["custom"]["input"] for d in deltas for each in d.get("tool_calls", [])) == 'ls "a"\n'
    assert gateway.transcript(CHAT, messages=[HI, message])[2] == r'call run {"input": "ls \"a\"\n"}'


@pytest.mark.parametrize("route", CHATS)
def test_an_answer_that_is_sent_back_keeps_its_thought_text_and_call(gateway, route):
    script = f"<think>Hmm</think>\n\nWait\n{call_of('note', text='a')}{EOS}"
    reply = gateway.ok(
        route, scripted_body(route, script, "thinker") | {"tools": [tool(route, "note", NOTE)]}
    )
    call_id = re.search(r"call_[0-9a-f]+", json.dumps(reply).replace("call_id", ""))[0]
    result = {"role": "tool", "tool_call_id": call_id, "content": "Saved"}
    match reply:
        case {"choices": [{"message": message}]} | {"message": message}:
            later = [message, result]
        case {"output": items}:
            later = [*items, {"type": "function_call_output", "call_id": call_id, "output": "Saved"}]
        case {"content": blocks}:
            block = {"type": "tool_result", "tool_use_id": call_id, "content": "Saved"}
            later = [{"role": "assistant", "content": blocks}, {"role": "user", "content": [block]}]
    assert gateway.transcript(route, **turns(route, HI, *later)) == [
        *("user Hi", "thought Hmm", "assistant Wait", 'call note {"text": "a"}', "tool Saved"),
    ]


@pytest.mark.parametrize(
    ("route", "fields"),
    [
        (CHAT, {"role": "assistant", "reasoning": "Hmm"}),
        (CHAT, {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hmm"}]}),
        (RESPONSES, {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hmm"}]}),
    ],
)
def test_a_thought_comes_back_in_other_servers_forms_too(gateway, route, fields):
    assert gateway.transcript(route, **turns(route, HI, fields, HI))[1] == "thought Hmm"


@pytest.mark.parametrize(
    ("route", "fields"),
    [
        (CHAT, {"thinking_token_budget": 2}),
        (CHAT, {"thinking_budget_tokens": 2}),
        (CHAT, {"reasoning_budget_tokens": 2}),
        (RESPONSES, {"reasoning": {"max_tokens": 2}}),
        (MESSAGES, {"thinking": {"type": "enabled", "budget_tokens": 2}}),
    ],
)
def test_a_budget_closes_the_thought(gateway, route, fields):
    body = scripted_body(route, "<think>\n" + " apple" * 40, "thinker", max_tokens=30)
    unlimited = gateway.ok(route, body | {"reasoning_budget": -1})
    limited = gateway.ok(route, body | fields)
    assert (text_in(unlimited), "apple apple" in text_in(limited)) == ("", True)


@pytest.mark.parametrize("route", [CHAT, RESPONSES])
def test_a_refusal_part_is_text(gateway, route):
    message = {"role": "assistant", "content": [{"type": "refusal", "refusal": "No"}]}
    assert gateway.transcript(route, **turns(route, HI, message, HI))[1] == "assistant No"


def test_an_image_that_ollamas_client_attaches_to_a_result_does_not_end_a_conversation(gateway):
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "look"}}]}
    result = {"role": "tool", "content": "Taken", "images": ["AAAA"]}
    shown = gateway.transcript(OLLAMA, messages=[HI, call, result], tools=[tool(OLLAMA, "look", [])])
    assert shown[-1].endswith("left out, since you can read only text.]\nTaken")


def test_a_system_prompt_that_a_proxy_has_joined_loses_only_its_billing_line(gateway):
    system = "x-anthropic-billing-header: cch=1;\nBe brief."
    assert gateway.transcript(MESSAGES, system=system, messages=[HI]) == ["system Be brief.", "user Hi"]


@pytest.mark.parametrize("route", CHATS)
def test_half_of_a_surrogate_pair_becomes_a_replacement_character(gateway, route):
    fields = turns(route, {"role": "user", "content": "\ude00a\N{OWL}\ud83d"})
    tools = [tool(route, "f", {"description": "\ud83d"})]
    assert gateway.transcript(route, **fields, tools=tools)[1] == "user \ufffda\N{OWL}\ufffd"


@pytest.mark.parametrize(
    "arguments", ['{"port": "Ob', "null", "[]", [], None, '{"a": "\\ud83d"}', {"a": "\ud83d"}]
)
@pytest.mark.parametrize("route", [CHAT, RESPONSES, MESSAGES])
def test_a_damaged_call_does_not_end_a_conversation(gateway, route, arguments):
    call = {"name": "f", "arguments": arguments}
    made = {
        CHAT: {"role": "assistant", "tool_calls": [{"id": "c", "function": call}]},
        RESPONSES: {"type": "function_call", "call_id": "c", **call},
        MESSAGES: {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": "c", "name": "f", "input": arguments}],
        },
    }
    *_, shown, last = gateway.transcript(route, **turns(route, HI, made[route], HI))
    assert (shown[:6], last, "Ob" in shown) == ("call f", "user Hi", "Ob" in str(arguments))


@pytest.mark.parametrize(
    ("route", "made"),
    [
        (CHAT, {"role": "assistant", "tool_calls": [{"function": {"name": None, "arguments": "{}"}}]}),
        (RESPONSES, {"type": "function_call", "arguments": "{}"}),
        (MESSAGES, {"role": "assistant", "content": [{"type": "tool_use", "input": {}}]}),
    ],
)
def test_a_call_that_has_lost_its_name_and_id_does_not_end_a_conversation(gateway, route, made):
    assert gateway.transcript(route, **turns(route, HI, made, HI))[-2:] == ["call  {}", "user Hi"]


@pytest.mark.parametrize(
    ("route", "fields", "mark", "is_continued"),
    [
        (CHAT, {}, {}, False),
        (CHAT, {"continue_final_message": True, "add_generation_prompt": False}, {}, True),
        (CHAT, {}, {"prefix": True}, True),
        (RESPONSES, {}, {}, False),
        (RESPONSES, {"continue_final_message": True}, {}, True),
        ("/chat/completions", {}, {}, True),
        ("/chat/completions", {"continue_final_message": False}, {}, False),
        (OLLAMA, {}, {}, True),
        (MESSAGES, {}, {}, True),
    ],
)
def test_a_last_message_of_the_assistants_is_continued_where_the_dialect_does_so(
    gateway, route, fields, mark, is_continued
):
    begun, settings = {"role": "assistant", "content": "One, two,"}, {"max_tokens": 2, "temperature": 0}
    body = {"model": "smollm", "stream": False, "options": settings, **settings, **fields}
    reply = gateway.ok(route, body | turns(route, HI, begun | mark))
    assert (text_in(reply) == " three,") == is_continued


@pytest.mark.parametrize(
    ("route", "words"),
    [
        (CHAT, "This model's maximum context length is 40 tokens: messages comes to {count} tokens"),
        (RESPONSES, "This model's maximum context length is 40 tokens: input comes to {count} tokens"),
        (COMPLETION, "the request exceeds the available context size: prompt comes to {count} tokens"),
        (MESSAGES, "prompt is too long: {count} tokens > 39 maximum"),
        (OLLAMA, "the input length exceeds the context length: messages comes to {count} tokens"),
    ],
)
def test_a_prompt_that_is_too_long_is_refused_in_the_words_that_clients_match(gateway, route, words):
    count = 52 if route == COMPLETION else 55
    reply = gateway.fetch(route, scripted_body(route, " apple" * 50, "small") | {"truncate": False})
    assert (reply.status, reply.complaint.partition(",")[0]) == (400, words.format(count=count))
    if route not in (MESSAGES, OLLAMA):
        assert reply.json["error"].items() >= {"n_ctx": 40, "n_prompt_tokens": count}.items()


@pytest.mark.parametrize("route", [CHAT, "/chat/completions", RESPONSES, "/responses"])
def test_a_count_is_that_of_the_prompt_that_would_run(gateway, route):
    own = CHAT if "chat" in route else RESPONSES
    body = scripted_body(own, EOS, tools=[tool(own, "note", NOTE)])
    usage = gateway.ok(route, body)["usage"]
    assert gateway.ok(f"{route}/input_tokens", body)["input_tokens"] == usage["total_tokens"]


def test_a_thread_is_refused_with_the_code_on_which_anthropics_tool_runner_does_without(gateway):
    reply = gateway.fetch(MESSAGES, {"model": "model", "messages": [HI], "thread": {"type": "create"}})
    assert (reply.status, reply.json["error"]["details"]["error_code"]) == (400, "thread_unsupported_request")
