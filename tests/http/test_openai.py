"""OpenAI's routes. Its own client reads them in tests/interop."""

import base64
import itertools

import numpy as np
import pytest

from tests.support.gateway import EOS, marked, raw, scripted_body, text_in
from tests.support.smollm import HELLO, WORLD

CHAT, TEXT, RESPONSES = "/v1/chat/completions", "/v1/completions", "/v1/responses"
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"name": "weather", "parameters": CITY}
CALL = '<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo"}}\n</tool_call>'


def choices_in(chunks):
    return [choice for chunk in chunks if chunk != "[DONE]" for choice in chunk["choices"]]


def test_each_choice_has_its_own_seed_and_a_prompt_counts_once(gateway):
    prompts = ["Once upon a", "The capital"]
    reply = gateway.ok(TEXT, {"model": "smollm", "prompt": prompts, "n": 2, "seed": 5, "max_tokens": 3})
    expected = [
        gateway.generate(
            model="smollm", prompt=prompts[index // 2], max_tokens=3, sampling={"seed": 5 + index}
        )
        for index in range(4)
    ]
    assert [(choice["index"], choice["text"]) for choice in reply["choices"]] == [
        (index, answer.text) for index, answer in enumerate(expected)
    ]
    assert reply["usage"].items() >= {"prompt_tokens": 5, "completion_tokens": 12, "total_tokens": 17}.items()


def test_a_stream_ends_each_choice_once_and_then_gives_usage(gateway):
    body = scripted_body(CHAT, f"Hello world{EOS}", n=3, stream_options={"include_usage": True})
    *chunks, usage, mark = gateway.events(CHAT, body)
    for index in range(3):
        own = [choice for choice in choices_in(chunks) if choice["index"] == index]
        assert own[0]["delta"]["role"] == "assistant"
        assert "".join(choice["delta"].get("content", "") for choice in own) == "Hello world"
        assert [choice["finish_reason"] for choice in own] == [None] * (len(own) - 1) + ["stop"]
    assert (usage["choices"], usage["usage"]["completion_tokens"], mark) == ([], 6, "[DONE]")
    assert len({chunk["id"] for chunk in [*chunks, usage]}) == 1


def test_every_token_has_its_logprobs_even_while_its_text_is_held_back(gateway):
    body = scripted_body(CHAT, f"\N{OWL}Hello{EOS}", logprobs=True, top_logprobs=2)
    whole = gateway.ok(CHAT, body)["choices"][0]["logprobs"]["content"]
    pieces = [choice["logprobs"] for choice in choices_in(gateway.events(CHAT, body))]
    assert whole == [record for piece in pieces if piece for record in piece["content"]]
    assert b"".join(bytes(record["bytes"]) for record in whole).decode() == "\N{OWL}Hello"
    assert [other["token"] for other in whole[0]["top_logprobs"]] == ["\N{REPLACEMENT CHARACTER}", "Hello"]

    columns = gateway.ok(TEXT, scripted_body(TEXT, f"Hello world{EOS}", logprobs=2))["choices"][0]["logprobs"]
    assert (columns["tokens"], columns["text_offset"]) == (["Hello", " world"], [0, 5])
    assert columns["top_logprobs"][1] == {" world": columns["token_logprobs"][1], "Hello": pytest.approx(-30)}


def test_a_long_answer_has_each_of_its_logprobs_once(gateway):
    body = scripted_body(CHAT, " world", max_tokens=130, top_logprobs=1, n=2)
    for choice in gateway.ok(CHAT, body)["choices"]:
        assert [record["token"] for record in choice["logprobs"]["content"]] == [" world", *["Hello"] * 129]


def test_the_developer_role_and_each_shape_of_content_reach_the_template(gateway):
    parts = [{"type": "text", "text": text} for text in ("One", "Two")]
    given = [("developer", "Be brief"), ("user", parts), ("assistant", None), ("user", "Three")]
    meant = [("system", "Be brief"), ("user", "One\nTwo"), ("assistant", ""), ("user", "Three")]
    given, meant = ([{"role": role, "content": text} for role, text in turns] for turns in (given, meant))
    settings = {"model": "smollm", "max_tokens": 1, "ignore_eos": True}
    reply = gateway.ok(CHAT, {"messages": given, "seed": 1, "logprobs": True, **settings})
    expected = gateway.generate(messages=meant, sampling={"seed": 1}, logprobs=0, **settings)
    assert reply["choices"][0]["logprobs"]["content"][0]["logprob"] == expected.logprobs[0].logprob


def test_a_long_prompt_is_refused_by_openais_code_unless_it_may_be_cut(gateway):
    body = {"model": "small", "prompt": "a " * 50 + raw(f"Hello{EOS}")}
    assert gateway.fetch(TEXT, body).json["error"]["code"] == "context_length_exceeded"
    horde = {"truncate_prompt_tokens": 10, "top_k": -1, "top_a": 0.1, "tfs": 1, "typical_p": 0, "stop": None}
    reply = gateway.ok(TEXT, body | horde)
    [choice] = reply["choices"]
    assert (choice["text"], reply["usage"]["prompt_tokens"]) == ("Hello", 10)
    assert choice["lastword"]["truncated_token_count"] == 45
    assert text_in(gateway.ok(TEXT, body | {"truncate_prompt_tokens": -1})) == "Hello"
    assert gateway.ok(TEXT, body | horde | {"prompt": [HELLO] * 20})["usage"]["prompt_tokens"] == 10


def test_a_completion_takes_ids_and_biases_and_can_echo(gateway):
    body = {"model": "model", "prompt": [[HELLO]], "max_tokens": 1, "logit_bias": {str(WORLD): 100}}
    assert text_in(gateway.ok(TEXT, body)) == " world"
    assert "".join(map(text_in, gateway.events(TEXT, body | {"prompt": "Hi", "echo": True}))) == "Hi world"


@pytest.mark.parametrize(
    ("route", "fields"),
    [
        (
            CHAT,
            {
                "response_format": {
                    "type": "json_schema",
                    "json_schema": {"name": "a", "schema": {"const": 7}},
                }
            },
        ),
        (CHAT, {"structured_outputs": {"choice": ["7"]}}),
        (TEXT, {"guided_regex": "7"}),
        (RESPONSES, {"text": {"format": {"type": "json_schema", "name": "a", "schema": {"const": 7}}}}),
    ],
)
def test_a_constraint_holds_the_answer(gateway, route, fields):
    told = gateway.play(route, "Hello", **fields)
    assert (told.text.strip(), told.reason) == ("7", "CONSTRAINT_COMPLETE")


def test_reasoning_prose_and_calls_go_to_their_own_fields(gateway):
    script = f"<think>Hmm</think>\n\nWait\n{CALL}{EOS}"
    body = scripted_body(CHAT, script, "thinker", tools=[{"type": "function", "function": WEATHER}])
    [choice] = gateway.ok(CHAT, body)["choices"]
    message, [call] = choice["message"], choice["message"]["tool_calls"]
    assert (message["reasoning_content"], message["content"]) == ("Hmm", "Wait")
    assert (call["function"], choice["finish_reason"]) == (
        {"name": "weather", "arguments": '{"city": "Oslo"}'},
        "tool_calls",
    )
    deltas = [choice["delta"] for choice in choices_in(gateway.events(CHAT, body))]
    texts = ["".join(delta.get(name, "") for delta in deltas) for name in ("reasoning_content", "content")]
    assert texts == ["Hmm", "Wait"]
    first, *rest = [piece for delta in deltas for piece in delta.get("tool_calls", [])]
    assert (first["id"][:5], first["type"], first["function"]["name"]) == ("call_", "function", "weather")
    assert all(piece.keys() == {"index", "function"} and "name" not in piece["function"] for piece in rest)
    assert "".join(piece["function"]["arguments"] for piece in (first, *rest)) == '{"city": "Oslo"}'


def test_a_call_that_was_cut_is_no_call_but_its_text_is_kept(gateway):
    body = scripted_body(CHAT, CALL, max_tokens=14, tools=[{"type": "function", "function": WEATHER}])
    [choice] = gateway.ok(CHAT, body)["choices"]
    assert (choice["finish_reason"], "tool_calls" in choice["message"]) == ("length", False)
    assert choice["lastword"]["text"].startswith('<tool_call>\n{"name": "weather"')


def test_a_responses_stream_opens_fills_and_closes_each_item(gateway):
    script = f"<think>Hmm</think>\n\nWait\n{CALL}{EOS}"
    told = gateway.events(RESPONSES, scripted_body(RESPONSES, script, "thinker", tools=[WEATHER]))
    assert [event["sequence_number"] for event in told] == list(range(len(told)))

    def text_item(kind):
        return ["content_part.added", f"{kind}.delta", f"{kind}.done", "content_part.done"]

    items = text_item("reasoning_text"), text_item("output_text")
    items += (["function_call_arguments.delta", "function_call_arguments.done"],)
    middle = [name for item in items for name in ("output_item.added", *item, "output_item.done")]
    kinds = [kind for kind, _ in itertools.groupby(event["type"].removeprefix("response.") for event in told)]
    assert kinds == ["created", "in_progress", *middle, "completed"]
    closed = [event for event in told if event["type"] == "response.output_item.done"]
    assert [(event["output_index"], event["item"]) for event in closed] == list(
        enumerate(told[-1]["response"]["output"])
    )


def test_responses_items_render_as_the_same_chat_does(gateway):
    call = {"name": "weather", "arguments": '{"city": "Oslo"}'}
    items = [
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Wait"}]},
        {"type": "function_call", "call_id": "c", **call},
        {"type": "function_call_output", "call_id": "c", "output": "Rain"},
        {"role": "user", "content": marked(EOS)},
    ]
    messages = [
        {"role": "system", "content": "Be brief"},
        {"role": "assistant", "content": "Wait", "tool_calls": [{"id": "c", **call}]},
        {"role": "tool", "tool_call_id": "c", "content": "Rain"},
        items[-1],
    ]
    usage = gateway.ok(RESPONSES, {"model": "model", "instructions": "Be brief", "input": items})["usage"]
    assert (
        usage["input_tokens"]
        == gateway.generate(model="model", messages=messages).done.usage.prompt_token_count
    )


def test_vectors_are_grpcs_as_floats_and_as_base64(gateway):
    texts = ["a b", "c"] * 10
    expected = [list(row.values) for row in gateway.embed(texts=texts, dimensions=4)[0]]
    floats, packed = (
        gateway.ok("/v1/embeddings", {"input": texts, "dimensions": 4, "encoding_format": way})["data"]
        for way in ("float", "base64")
    )
    assert [row["embedding"] for row in floats] == expected
    assert [np.frombuffer(base64.b64decode(row["embedding"]), "<f4").tolist() for row in packed] == expected


@pytest.mark.parametrize(
    ("given", "complaint"),
    [([[1, 2]], "check_embedding_ctx_length=False"), ([1], "must be text"), (["a", "a " * 40], "input[1] ")],
)
def test_token_ids_and_a_long_text_are_not_embedded(gateway, given, complaint):
    reply = gateway.fetch("/v1/embeddings", {"input": given})
    assert (reply.status, complaint in reply.complaint) == (400, True)


def test_rerank_gives_grpcs_scores(gateway):
    expected = gateway.rerank(query="a", documents=["b", "c d", "e"], top_n=2).results
    body = {"query": "a", "documents": ["b", {"text": "c d"}, "e"], "top_n": 2, "return_documents": True}
    assert gateway.ok("/v1/rerank", body)["results"] == [
        {"index": r.index, "relevance_score": r.score, "document": {"text": ["b", "c d", "e"][r.index]}}
        for r in expected
    ]


def test_models_are_listed_and_found_by_any_name(gateway):
    assert [model["id"] for model in gateway.ok("/v1/models")["data"]] == list(gateway.models())
    assert gateway.ok("/v1/models/org/alias")["id"] == "model"
    missing = gateway.fetch(CHAT, scripted_body(CHAT, EOS, "gpt-4"))
    assert (missing.status, missing.json["error"]["code"]) == (404, "model_not_found")
