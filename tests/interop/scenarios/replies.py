"""Constraints, reasoning, tool calls and overflow, in a collected reply and across a resume."""

import itertools
import json

import grpc
import pytest

from lastword.v1 import inference_pb2 as pb
from tests.interop.client_driver import answer_in, reply_in
from tests.interop.relay import Relay, cut, whole_then
from tests.interop.scenarios.common import SHORT
from tests.support.scripted import FAIL, script
from tests.support.server import streamed_calls
from tests.support.smollm import HELLO


@pytest.fixture(scope="module")
def parrot(start_server):
    """Its answer is the last message. The template's comment makes it a model that may reason."""
    template = (
        "{# <think> #}{% for message in messages[:-1] %}{{ message.content }}{% endfor %}"
        "<repo_name>{{ messages[-1].content }}<|im_end|><reponame>"
    )
    files = {"tokenizer_config.json": {"chat_template": template}}
    return start_server(files=files, parameters={"context_length": 400})


def saying(text, *earlier):
    return {"messages": [*earlier, {"role": "user", "content": text}], "sampling": {"seed": 1}}


def stretches(answer):
    """The text by its kinds, however the server grouped it."""
    runs = itertools.groupby((delta for delta in answer.deltas if delta.text), lambda delta: delta.kind)
    return [(kind, "".join(delta.text for delta in deltas)) for kind, deltas in runs]


def cut_after(token_count, text):
    """As `cut`, but the text keeps its kinds."""

    def plan(responses, context):
        started, *rest = responses
        ids = [token_id for response in rest for token_id in response.delta.token_ids]
        yield started
        yield pb.GenerateResponse(delta={"token_ids": ids[:token_count]})
        left = len(text)
        for delta in (response.delta for response in rest):
            if part := delta.text[:left]:
                yield pb.GenerateResponse(delta={"text": part, "kind": delta.kind})
                left -= len(part)
        context.abort(grpc.StatusCode.UNAVAILABLE, "cut by the relay")

    return plan


CITY = json.dumps(
    {
        "type": "object",
        "properties": {"city": {"type": "string"}},
        "required": ["city"],
        "additionalProperties": False,
    }
)
CALLING = [
    (pb.TEXT_KIND_MARKUP, "<think>\n"),
    (pb.TEXT_KIND_REASONING, "I need the weather."),
    (pb.TEXT_KIND_MARKUP, "\n</think>\n\n"),
    (pb.TEXT_KIND_PROSE, "Let me look."),
    (pb.TEXT_KIND_MARKUP, "\n<tool_call>\n"),
    (pb.TEXT_KIND_TOOL_CALL, '{"name": "weather", "arguments": {"city": "New York"}}'),
    (pb.TEXT_KIND_MARKUP, "\n</tool_call>"),
]
CALLING_TEXT = "".join(text for _, text in CALLING)
CALL = saying(CALLING_TEXT) | {"tools": [{"name": "weather", "parameters": CITY}]}


def test_a_match_of_a_schema_is_a_whole_answer(client, parrot):
    fields = saying('{"city": "Oslo"} and more') | {"json_schema": CITY}
    with Relay(parrot, whole_then("UNAVAILABLE")) as relay:
        reply = reply_in(client.run(relay.address, collect=fields))
    assert (reply.prose, reply.done.stop_reason) == ('{"city": "Oslo"}', pb.STOP_REASON_CONSTRAINT_COMPLETE)
    assert len(relay.requests) == 1


def test_a_reply_has_prose_reasoning_calls_and_a_message_that_can_be_sent_back(client, parrot):
    with Relay(parrot, whole_then("UNAVAILABLE")) as relay:
        reply = reply_in(client.run(relay.address, collect=CALL))
    [call] = reply.tool_calls
    assert (reply.done.stop_reason, len(relay.requests)) == (pb.STOP_REASON_TOOL_CALLS, 1)
    assert (reply.prose, reply.reasoning) == ("Let me look.", "I need the weather.")
    assert (call.name, call.arguments) == ("weather", '{"city": "New York"}')
    assert reply.message == pb.Message(
        role="assistant", content=reply.prose, reasoning=reply.reasoning, tool_calls=[call]
    )

    result = {"role": "tool", "tool_call_id": call.id, "content": "Sunny"}
    second = reply_in(client.run(parrot.address, collect=saying("It is sunny.", reply.message, result)))
    assert (second.tool_calls, second.message) == ([], pb.Message(role="assistant", content="It is sunny."))


def test_text_from_a_server_that_sends_no_kinds_is_prose(client, server):
    with Relay(server, cut(1, "Hello")) as relay:
        assert reply_in(client.run(relay.address, collect=SHORT)).prose == "Hello world"


def test_no_reply_is_made_of_part_of_an_answer(client, server):
    [failed] = client.run(server.address, collect={"prompt_token_ids": script(HELLO, FAIL)}, max_resumes=0)
    assert (failed["error"]["code"], failed["error"]["text"]) == ("INTERNAL", "Hello")
    rest = SHORT | {"sampling": {"seed": 1}, "resume": {"token_ids": [HELLO], "text_byte_count": 5}}
    [refused] = client.run(server.address, collect=rest)
    assert "not a whole answer" in refused["misuse"]


@pytest.mark.parametrize("end", ["I need", '"New'], ids=["in_reasoning", "in_a_call"])
def test_a_resume_keeps_the_kinds_and_the_calls(client, parrot, tokenizer, end):
    undisturbed = parrot.generate(**CALL)
    text = CALLING_TEXT[: CALLING_TEXT.index(end) + len(end)]
    count = next(n for n in itertools.count() if tokenizer.decode(undisturbed.ids[:n]).startswith(text))
    with Relay(parrot, cut_after(count, text)) as relay:
        answer = answer_in(client.run(relay.address, generate=CALL))
    assert (stretches(answer), answer.reason, len(relay.requests)) == (CALLING, "TOOL_CALLS", 2)
    assert (answer.ids, answer.done.tool_calls) == (undisturbed.ids, undisturbed.done.tool_calls)


def test_the_pieces_of_a_call_come_once_across_a_resume(client, parrot, tokenizer):
    ids = parrot.generate(**CALL).ids
    count = next(n for n in itertools.count() if '"New' in tokenizer.decode(ids[:n]))

    def half_with_each_piece_alone(responses, context):
        half = parrot.generate(**CALL, max_tokens=count)
        assert streamed_calls(half.deltas)[0].arguments == '{"city": "New'
        yield pb.GenerateResponse(started=half.started)
        for delta in half.deltas:
            yield pb.GenerateResponse(
                delta={"text": delta.text, "kind": delta.kind, "token_ids": delta.token_ids}
            )
            if delta.HasField("tool_call"):
                yield pb.GenerateResponse(delta={"tool_call": delta.tool_call})

    with Relay(parrot, half_with_each_piece_alone) as relay:
        answer = answer_in(client.run(relay.address, generate=CALL))
    assert (streamed_calls(answer.deltas), len(relay.requests)) == (list(answer.done.tool_calls), 2)
    assert answer.calls == [("weather", {"city": "New York"})]


def test_a_resume_after_a_shift_gives_the_same_answer(client, parrot):
    """The script is kept, and each shift takes the model back in it, so the answer shows where they fell."""
    words = range(1000, 1300)
    fields = {
        "prompt_token_ids": script(*words),
        "overflow": "OVERFLOW_SHIFT",
        "keep_tokens": 302,
        "max_tokens": 200,
    }
    undisturbed = parrot.generate(**fields)
    assert undisturbed.ids[:120] != list(words[:120])
    with Relay(parrot, cut(120)) as relay:
        answer = answer_in(client.run(relay.address, generate=fields))
    assert (answer.text, answer.ids, len(relay.requests)) == (undisturbed.text, undisturbed.ids, 2)
    assert answer.done.usage.truncated_token_count == undisturbed.done.usage.truncated_token_count > 0


def test_dropped_messages_are_counted(client, parrot):
    turn = [{"role": "user", "content": " apple" * 500}, {"role": "assistant", "content": "Yes."}]
    fields = saying("Hello", *turn) | {"overflow": "OVERFLOW_DROP_MESSAGES"}
    reply = reply_in(client.run(parrot.address, collect=fields))
    assert (reply.prose, reply.done.usage.dropped_message_count) == ("Hello", 2)


def test_a_resume_repeats_every_other_field(client, server):
    """No server takes all of these at once, so the relay answers from a plain request."""
    call = {"id": "1", "name": "weather", "arguments": "{}"}
    fields = {
        "messages": [
            {"role": "assistant", "reasoning": "Hm.", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "1"},
        ],
        "json_schema": CITY,
        "regex": "a+",
        "grammar": 'start: "a"',
        "choices": {"values": ["a"]},
        "tools": [{"name": "weather", "parameters": CITY, "strict": True}],
        "tool_choice": "required",
        "parallel_tool_calls": False,
        "overflow": "OVERFLOW_SHIFT",
        "keep_tokens": 0,
        "suffix": "",
        "continue_final_message": True,
        "add_generation_prompt": False,
        "max_reasoning_tokens": 0,
        "lenient_json_schema": True,
    }
    plans = [lambda _, context: cut(0)(server.call(**SHORT), context), lambda *_: server.call(**SHORT)]
    with Relay(server, *plans) as relay:
        answer_in(client.run(relay.address, generate=fields))
    first, second = relay.requests
    for name in ("model", "model_version", "sampling", "resume"):
        second.ClearField(name)
    assert first == second == pb.GenerateRequest(**fields)
