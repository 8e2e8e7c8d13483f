"""Ollama's routes. Its own client reads them in tests/interop."""

import json
from datetime import UTC, datetime

import pytest

from tests.support.gateway import EOS, TEMPLATE, Gateway, marked, raw, scripted_body, write_model
from tests.support.server import wait_for

GENERATE, CHAT = "/api/generate", "/api/chat"


def test_it_streams_unless_told_not_to_and_ends_with_counts_and_durations(gateway):
    reply = gateway.fetch(GENERATE, {"model": "model:latest", "prompt": marked(f"a\N{LINE SEPARATOR}b{EOS}")})
    *pieces, last = map(json.loads, reply.data.decode().splitlines())
    assert "".join(piece["response"] for piece in pieces) == "a\N{LINE SEPARATOR}b"
    assert (last["model"], last["done_reason"], last["response"]) == ("model:latest", "stop", "")
    phases = [last[f"{phase}_duration"] for phase in ("load", "prompt_eval", "eval")]
    assert 0 < min(phases) <= sum(phases) <= last["total_duration"]


def test_a_prompt_goes_through_the_template_unless_it_is_raw_or_there_is_none(gateway):
    def count(model, **fields):
        body = {"model": model, "prompt": "Hi", "stream": False, "options": {"num_predict": 1}, **fields}
        return gateway.ok(GENERATE, body)["prompt_eval_count"]

    assert 1 == count("model", raw=True) < count("model") < count("model", system="Hello")
    assert count("base", think=False) == 1


@pytest.mark.parametrize(("shape", "text"), [("json", '{"a": 1}'), ({"const": [2]}, "[2]")])
def test_format_holds_the_answer(gateway, shape, text):
    told = gateway.answer(CHAT, scripted_body(CHAT, '{"a": 1} and more') | {"format": shape})
    assert (json.loads(told.text), told.reason) == (json.loads(text), "CONSTRAINT_COMPLETE")


def test_thinking_and_calls_go_to_their_own_fields(gateway):
    script = f'<think>Hmm</think>\n\n<tool_call>\n{{"name": "f", "arguments": {{"a": 1}}}}\n</tool_call>{EOS}'
    tools = [{"function": {"name": "f", "parameters": {"properties": {"a": {"type": "integer"}}}}}]
    reply = gateway.ok(CHAT, scripted_body(CHAT, script, "thinker") | {"tools": tools, "think": True})
    message = reply["message"]
    assert (message["thinking"], message["content"], reply["done_reason"]) == ("Hmm", "", "stop")
    assert message["tool_calls"][0]["function"] == {"index": 0, "name": "f", "arguments": {"a": 1}}


def test_a_long_chat_drops_its_oldest_turns_and_says_so(gateway):
    old = [{"role": role, "content": "a " * 20} for role in ("user", "assistant")]
    body = {"model": "small", "messages": [*old, {"role": "user", "content": marked(EOS)}], "stream": False}
    assert gateway.ok(CHAT, body)["lastword"]["dropped_message_count"] == 2
    assert gateway.fetch(CHAT, body | {"truncate": False}).status == 400


def test_a_long_prompt_is_cut_only_on_request(gateway):
    body = {"model": "small", "prompt": "a " * 50 + raw(EOS), "raw": True, "stream": False}
    assert gateway.fetch(GENERATE, body).status == 400
    assert gateway.ok(GENERATE, body | {"truncate": True})["lastword"]["truncated_token_count"] > 0


def test_embed_truncates_by_default_and_says_which(gateway):
    body = {"model": "embedder", "input": ["a", "b " * 40]}
    reply = gateway.ok("/api/embed", body)
    rows = gateway.embed(texts=body["input"], truncate=True, normalize=True)[0]
    assert (reply["embeddings"], reply["lastword"]["truncated"]) == ([list(row.values) for row in rows], [1])
    assert gateway.fetch("/api/embed", body | {"truncate": False}).status == 400
    old = gateway.ok("/api/embeddings", {"model": "embedder", "prompt": "a"})
    assert old == {"embedding": list(gateway.embed(texts=["a"])[0][0].values)}


def test_models_are_listed_and_shown(gateway):
    listed = gateway.ok("/api/tags")["models"]
    assert [model["name"] for model in listed] == [f"{name}:latest" for name in gateway.models()]
    assert len({model["digest"] for model in listed}) == len(listed)
    assert min(model["size"] for model in listed) > 0
    small, embedder = (gateway.ok("/api/show", {"name": name}) for name in ("small", "embedder"))
    assert (small["template"], small["model_info"]["onnx.context_length"]) == (TEMPLATE, 40)
    assert (small["capabilities"], embedder["capabilities"]) == (["completion", "tools"], ["embedding"])


def test_names_and_roles_ignore_case(gateway):
    body = {"messages": [{"role": "User", "content": marked(f"Hello{EOS}")}], "stream": False}
    for name in ("Model", "MODEL:Latest", "model:LATEST", "Org/Alias", "Model:1"):
        reply = gateway.ok(CHAT, body | {"model": name})
        assert (reply["model"], reply["message"]["content"]) == (name, "Hello")
    assert gateway.ok("/api/show", {"model": "Small"})["model_info"]["general.basename"] == "small"
    assert gateway.ok("/api/embed", {"model": "Embedder", "input": "a"})["embeddings"]
    assert gateway.fetch(CHAT, body | {"model": "Modle"}).status == 404


def test_more_dimensions_than_a_vector_has_give_all_of_it(gateway):
    whole, cut, *others = (
        gateway.ok("/api/embed", {"model": "embedder", "input": "a", "dimensions": count})["embeddings"][0]
        for count in (None, 3, 0, -1, 10_000)
    )
    assert (len(cut), others) == (3, [whole] * 3)


def test_the_empty_strings_that_go_clients_send_mean_unset(gateway):
    shown = gateway.ok("/api/show", {"model": "", "system": "", "options": None, "name": "small"})
    assert shown["model_info"]["general.basename"] == "small"
    blank = {"type": "", "properties": None, "required": None}
    nested = {"type": "object", "required": None, "properties": {"a": blank | {"items": None}}}
    tools = [
        {"type": "", "function": {"name": name, "parameters": schema}}
        for name, schema in [("f", blank), ("g", nested)]
    ]
    assert gateway.answer(CHAT, scripted_body(CHAT, f"Hello{EOS}") | {"tools": tools}).text == "Hello"


def test_keep_alive_unloads_only_what_was_loaded_on_demand(tmp_path):
    for name in ("fixed", "guest"):
        write_model(tmp_path / name)
    with Gateway(tmp_path, "--load-on-demand", "--load-model", "fixed") as gateway:

        def minutes_left():
            models, now = gateway.ok("/api/ps")["models"], datetime.now(UTC)
            left = {m["name"][:5]: datetime.fromisoformat(m["expires_at"]) - now for m in models}
            return {
                name: round(time.total_seconds() / 60) if time.days < 999 else None
                for name, time in left.items()
            }

        def keep(model, keep_alive):
            return gateway.ok(GENERATE, {"model": model, "keep_alive": keep_alive})["done_reason"]

        assert len(gateway.ok("/api/tags")["models"]) == 2
        unloaded = gateway.ok("/api/show", {"model": "guest"})
        assert (unloaded["template"], "tools" in unloaded["capabilities"]) == (TEMPLATE, True)
        assert (keep("fixed", 0), minutes_left()) == ("load", {"fixed": None})
        assert (keep("guest", "1h30m"), minutes_left()["guest"]) == ("load", 90)
        assert (keep("guest", -1), minutes_left()["guest"]) == ("load", None)
        assert (keep("guest", 0), minutes_left()) == ("unload", {"fixed": None})

        for keep_alive in (0, "200ms"):
            body = scripted_body(CHAT, f"Hello{EOS}", "guest", stream=True) | {"keep_alive": keep_alive}
            assert gateway.answer(CHAT, body).text == "Hello"
            wait_for(lambda: minutes_left() == {"fixed": None})
        assert (keep("guest", None), minutes_left()["guest"]) == ("load", None)
