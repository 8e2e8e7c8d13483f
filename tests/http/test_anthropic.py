"""Anthropic's Messages API. Its own client reads it in tests/interop."""

import json
from contextlib import ExitStack

import pytest

from tests.support.gateway import EOS, FAIL, call_of, marked, scripted_body
from tests.support.scripted import held

MESSAGES, COUNT = "/v1/messages", "/v1/messages/count_tokens"
WEATHER = {"name": "weather", "input_schema": {"type": "object", "properties": {"city": {"type": "string"}}}}
THOUGHT = "<think>Hmm</think>\n\n"
CALLS = f"{call_of('weather', city='Oslo')}\n{call_of('weather', city='Rome')}"
SEVERAL = {"tools": [WEATHER], "tool_choice": {"type": "auto", "disable_parallel_tool_use": False}}


def text(words, **more):
    return {"type": "text", "text": words, **more}


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


def assistant(*blocks):
    return {"role": "assistant", "content": list(blocks)}


def used(call_id, name="weather", **arguments):
    return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}


def result(call_id, content, **more):
    return {"type": "tool_result", "tool_use_id": call_id, "content": content, **more}


def accumulated(events):
    """The message, if one block at a time is started, filled and stopped."""
    start, *middle, end, stop = events
    assert [start["type"], end["type"], stop["type"]] == ["message_start", "message_delta", "message_stop"]
    blocks, block = [], None
    for event in (event for event in middle if event["type"] != "ping"):
        assert (event["index"], block is None) == (len(blocks), event["type"] == "content_block_start")
        block = block or event["content_block"]
        for key, piece in event.get("delta", {}).items():
            block[key] = block.get(key, "") + piece * (key != "type")
        if event["type"] == "content_block_stop":
            blocks.append(block)
            block = None
    assert block is None
    return start["message"] | end["delta"] | {"content": blocks, "usage": end["usage"]}


def content_both_ways(gateway, body):
    whole, streamed = gateway.ok(MESSAGES, body), accumulated(gateway.events(MESSAGES, body))
    for block in streamed["content"]:
        if block["type"] == "tool_use":
            block["input"] = json.loads(block.pop("partial_json"))
    assert [streamed[key] for key in ("content", "stop_reason")] == [whole["content"], whole["stop_reason"]]
    return whole["content"], whole["stop_reason"]


def test_a_thought_prose_and_each_call_are_blocks(gateway):
    body = scripted_body(MESSAGES, f"{THOUGHT}Wait\n{CALLS}{EOS}", "thinker", temperature=0, **SEVERAL)
    (thought, prose, *calls), reason = content_both_ways(gateway, body)
    assert (thought["thinking"], bool(thought["signature"]), prose) == ("Hmm", True, text("Wait"))
    assert calls == [used(call["id"], city=city) for call, city in zip(calls, ["Oslo", "Rome"], strict=True)]
    assert (reason, len({call["id"] for call in calls})) == ("tool_use", 2)


@pytest.mark.parametrize(
    ("choice", "script", "kinds"),
    [
        ({"type": "auto", "disable_parallel_tool_use": True}, CALLS, ["tool_use"]),
        ({"type": "any"}, CALLS, ["tool_use"]),
        ({"type": "tool", "name": "weather"}, CALLS, ["tool_use"]),
        ({"type": "none"}, "Hello", ["text"]),
    ],
)
def test_tool_choice_is_followed(gateway, choice, script, kinds):
    body = scripted_body(MESSAGES, script + EOS, tools=[WEATHER], tool_choice=choice)
    assert [block["type"] for block in gateway.ok(MESSAGES, body)["content"]] == kinds


@pytest.mark.parametrize("choice", [{"type": "any"}, {"type": "tool", "name": "clock"}])
def test_a_call_can_be_forced_on_a_model_that_would_talk(gateway, choice):
    tools = [{"name": "clock", "input_schema": {"type": "object", "properties": {}}}]
    [block] = gateway.ok(MESSAGES, scripted_body(MESSAGES, "", tools=tools, tool_choice=choice))["content"]
    assert (block["name"], block["input"]) == ("clock", {})


def test_a_call_that_was_cut_is_never_the_reason(gateway):
    body = scripted_body(MESSAGES, CALLS, max_tokens=21, tools=[WEATHER])
    whole, streamed = gateway.ok(MESSAGES, body), accumulated(gateway.events(MESSAGES, body))
    assert (whole["content"], whole["stop_reason"], streamed["stop_reason"]) == (
        [],
        "max_tokens",
        "max_tokens",
    )
    assert '{"city": "Oslo"'.startswith(streamed["content"][0]["partial_json"])


@pytest.mark.parametrize(
    ("fields", "reason", "sequence"),
    [
        ({"stop_sequences": ["x", " world"]}, "stop_sequence", " world"),
        ({"model": "small", "max_tokens": 100}, "model_context_window_exceeded", None),
        ({"max_tokens": 0}, "max_tokens", None),
    ],
)
def test_a_stop_has_anthropics_word(gateway, fields, reason, sequence):
    reply = gateway.ok(MESSAGES, scripted_body(MESSAGES, "Hello world", **fields))
    assert (reply["stop_reason"], reply["stop_sequence"]) == (reason, sequence)


def test_usage_counts_cached_tokens_apart_from_the_first_event_on(gateway):
    system = [text("apple " * 40, cache_control={"type": "ephemeral"})]
    body = scripted_body(MESSAGES, f"{THOUGHT}Hello{EOS}", "thinker", system=system)
    total, warming = gateway.ok(COUNT, body)["input_tokens"], gateway.ok(MESSAGES, body | {"max_tokens": 0})
    assert (warming["content"], warming["usage"]["input_tokens"]) == ([], total)
    start, *_, end, _ = gateway.events(MESSAGES, body)
    for usage in (start["message"]["usage"], end["usage"]):
        counts = [usage[f"{kind}input_tokens"] for kind in ("", "cache_creation_", "cache_read_")]
        assert counts == [total - 48, 0, 48]
    assert 0 < end["usage"]["output_tokens_details"]["thinking_tokens"] < end["usage"]["output_tokens"]


def test_a_stream_is_kept_alive_while_its_prompt_is_read(gateway):
    with ExitStack() as pause:
        pause.enter_context(held(gateway.root / "model"))
        with gateway.stream(MESSAGES, scripted_body(MESSAGES, f"Hello{EOS}")) as told:
            early = [next(told), next(told)]
            pause.close()
            assert (early[1], accumulated([*early, *told])["content"]) == ({"type": "ping"}, [text("Hello")])


def test_a_thought_that_is_not_shown_comes_back_in_its_signature(gateway):
    thinking = {"type": "adaptive", "display": "omitted"}
    body = scripted_body(MESSAGES, f"{THOUGHT}Hello{EOS}", "thinker", thinking=thinking)
    (thought, _), _ = content_both_ways(gateway, body)
    assert thought["thinking"] == ""
    foreign = [thought | {"signature": "RXFRQkNnSVlBaA=="}, {"type": "redacted_thinking", "data": "RW13S0Fo"}]
    messages = [user(text("Hi")), assistant(*foreign, thought, used("a")), user(result("a", "Rain"))]
    assert gateway.transcript(MESSAGES, messages=messages)[1] == "thought Hmm"


@pytest.mark.parametrize("place", ["output_config", "output_format"])
def test_an_output_format_holds_the_answer(gateway, place):
    shape = {"type": "json_schema", "schema": {"const": 7}}
    fields = {place: {"format": shape} if place == "output_config" else shape}
    told = gateway.play(MESSAGES, "Hello", **fields)
    assert (told.text.strip(), told.finish) == ("7", "end_turn")


def test_every_block_with_text_reaches_the_template(gateway):
    document = {"type": "document", "title": "T", "source": {"type": "text", "data": "D"}}
    found = {"type": "search_result", "source": "S", "title": "F", "content": [text("C")]}
    picture = {"type": "image", "source": {"type": "base64", "data": "AAAA"}}
    searched = [used("s") | {"type": "server_tool_use"}, {"type": "web_search_tool_result", "content": []}]
    messages = [
        user(document),
        {"role": "user", "content": "Hi"},
        assistant(*searched, text("Wait")),
        assistant(used("a", city="Oslo"), used("b")),
        user(result("b", "No city", is_error=True), result("a", [found, picture]), text("Go on")),
    ]
    assert gateway.transcript(MESSAGES, system="Be brief", messages=messages) == [
        "system Be brief",
        "user T\nD\nHi",
        "assistant Wait",
        'call weather {"city": "Oslo"}',
        "call weather {}",
        "tool F\nS\nC\n[The image here is left out, since you can read only text.]",
        "tool Error: No city",
        "user Go on",
    ]


def test_what_claude_code_sends(gateway):
    cached = {"cache_control": {"type": "ephemeral"}}
    deferred = [WEATHER | {"name": name, "defer_loading": True} for name in ("found", "added", "unused")]
    added = {"type": "tool_addition", "tool": {"type": "tool_reference", "name": "added"}}
    body = {
        "model": "transcript",
        "system": [text("x-anthropic-billing-header: cc_version=2.1;"), text("Be brief", **cached)],
        "tools": [WEATHER, *deferred, {"type": "web_search_20250305", "name": "web_search"}],
        "messages": [
            user(text("Hi")),
            {"role": "system", "content": "Stale", "clear_at": "next_user_message"},
            assistant(used("a")),
            user(result("a", [{"type": "tool_reference", "tool_name": "found"}], **cached)),
            {"role": "system", "content": [text("On Linux", **cached), added]},
        ],
        "max_tokens": 32000,
        "thinking": {"type": "adaptive", "display": "omitted"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        "output_config": {"effort": "high"},
        "metadata": {"user_id": "{}"},
    }
    assert gateway.transcript(f"{MESSAGES}?beta=true", **body) == [
        *("offer weather", "offer found", "offer added", "system Be brief", "user Hi"),
        *("assistant ", "call weather {}", "tool You can now call found.", "system On Linux"),
    ]
    gateway.wait_for_log(r"ignores the field 'tools\[]\.type=web_search_20250305'")


def test_a_system_message_may_remove_and_define_tools(gateway):
    removed = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "weather"}}
    defined = {"type": "tool_definition", "definition": WEATHER | {"name": "other"}}
    changes = {"role": "system", "content": [removed, {"type": "tool_addition", "tool": defined}]}
    shown = gateway.transcript(MESSAGES, tools=[WEATHER], messages=[user(text("Hi")), changes])
    assert shown == ["offer other", "user Hi"]


def test_examples_reach_the_prompt_in_the_description(gateway):
    tools = [
        WEATHER | {"input_examples": [{"city": "Oslo"}]},
        WEATHER | {"description": 'Example: {"city": "Oslo"}'},
    ]
    counts = [gateway.ok(COUNT, scripted_body(MESSAGES, EOS, tools=[each])) for each in (*tools, WEATHER)]
    assert counts[0] == counts[1] != counts[2]


def test_deferred_tools_are_offered_where_only_anthropic_could_search_them(gateway):
    tools = [WEATHER | {"defer_loading": True}, {"type": "tool_search_tool_regex_20251119", "name": "search"}]
    assert gateway.transcript(MESSAGES, tools=tools, messages=[user(text("Hi"))])[0] == "offer weather"


@pytest.mark.parametrize(
    ("fields", "status", "kind", "complaint"),
    [
        ({"model": "claude"}, 404, "not_found_error", "there is no model 'claude'"),
        ({"messages": []}, 400, "invalid_request_error", "messages is empty"),
        ({"messages": [user(used("a"))]}, 400, "invalid_request_error", "messages[0].content[0].type cannot"),
        (
            {"messages": [user({"type": "video"})]},
            400,
            "invalid_request_error",
            "messages[0].content[0].type",
        ),
        ({"tools": [{"name": "f"}]}, 400, "invalid_request_error", "tools[0].input_schema is missing"),
        ({"messages": [user(text(marked(FAIL)))]}, 500, "api_error", ""),
    ],
)
def test_an_error_has_anthropics_shape(gateway, fields, status, kind, complaint):
    reply = gateway.fetch(MESSAGES, scripted_body(MESSAGES, EOS) | fields)
    assert (reply.status, reply.json["type"], reply.json["error"]["type"]) == (status, "error", kind)
    assert reply.complaint.startswith(complaint)
    assert reply.json["request_id"] == reply.headers["Request-Id"] == reply.headers["X-Request-Id"]


def test_an_unknown_path_is_refused_in_this_dialect(gateway):
    assert gateway.fetch(f"{MESSAGES}/batches").json["error"]["type"] == "not_found_error"
