"""Whatever a caller sends gets a reply that names the cause, and never a 500."""

import gzip
import json
import random
import socket
import subprocess
import sys

import pytest

from lastword.core.errors import Reason, Refusal
from lastword.http.ignored import NAMES, IgnoredFields
from lastword.http.status import status_of
from tests.support.gateway import EOS, ONE_OF_EACH_DIALECT, marked, raw, scripted_body

CHAT = "/v1/chat/completions"
BAD_BODIES = {
    "empty": (b"", 400, "is not JSON"),
    "cut": (b'{"prompt": "Hi', 400, "is not JSON: Unterminated string"),
    "a list": (b"[]", 400, "must be a JSON object"),
    "Latin-1": (b'{"prompt": "caf\xe9"}', 400, "is not UTF-8, at byte 15"),
    "deep": (b'{"a":' + b"[" * 1_000_000, 400, "nested more than 64 deep"),
    "unclosed": (b'{"a":"' + b'\\"' * 200_000, 400, "is not JSON"),
    "digits": (b'{"seed":' + b"9" * 100_000 + b"}", 400, "thousands of digits"),
    "large": (b" " * (33 << 20), 413, "at most 33,554,432 bytes"),
}


@pytest.mark.parametrize("route", ONE_OF_EACH_DIALECT)
@pytest.mark.parametrize("case", BAD_BODIES)
def test_a_body_that_is_not_a_json_object_is_refused(gateway, route, case):
    data, status, complaint = BAD_BODIES[case]
    reply = gateway.fetch(route, data)
    assert (reply.status, complaint in reply.complaint) == (status, True), reply.data


def test_a_body_is_bounded_however_it_is_packed(gateway):
    assert gateway.fetch(CHAT, iter([b" " * (1 << 20)] * 33)).status == 413  # chunked, with no length
    assert gateway.fetch(CHAT, b'{"a":[' + b"[]," * 400_000 + b"[]]}").status == 413
    bomb = gateway.fetch(CHAT, gzip.compress(bytes(20 << 20), 1), {"Content-Encoding": "gzip"})
    assert (bomb.status, "send it uncompressed" in bomb.complaint) == (415, True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_and_brackets_in_text_are_fine(gateway, encoding):
    body = {"model": "model", "content": "[{" * 100 + "é\N{OWL}"}
    tokens = gateway.ok("/tokenize", json.dumps(body, ensure_ascii=False).encode(encoding))["tokens"]
    assert gateway.ok("/detokenize", {"model": "model", "tokens": tokens})["content"] == body["content"]


SOUND = {"type": "input_audio", "input_audio": {"data": "AAAA"}}


@pytest.mark.parametrize(
    ("route", "fields", "complaint"),
    [
        (CHAT, {"temperature": "hot"}, "temperature must be a number, not a string"),
        (CHAT, {"temperature": float("nan")}, "temperature must be finite"),
        (CHAT, {"top_p": 10**400}, "top_p must be finite"),
        (CHAT, {"top_p": 2}, "top_p must be from 0 to 1"),
        (CHAT, {"max_completion_tokens": 2**40}, "max_completion_tokens must be an integer from"),
        (CHAT, {"max_completion_tokens": 0}, "max_completion_tokens must be from 1"),
        (CHAT, {"n": True}, "n must be a number, not a boolean"),
        (CHAT, {"n": 129}, "n must be an integer from 1 to 128"),
        (CHAT, {"stream": "yes"}, "stream must be true or false"),
        (CHAT, {"stop": ["a", None]}, "stop[1] must be a string"),
        (CHAT, {"messages": []}, "messages is empty"),
        (CHAT, {"messages": [{"content": "Hi"}]}, "messages[0].role is missing"),
        (
            CHAT,
            {"messages": [{"role": "user", "content": [SOUND]}]},
            "messages[0].content[0].type must be that of a text or an image",
        ),
        (CHAT, {"tools": [{"type": "web_search"}]}, "tools[0].type must be function"),
        (CHAT, {"functions": [{"name": "f"}]}, "functions is not supported: use tools"),
        (CHAT, {"logit_bias": {"49152": 1}}, "logit_bias[0] holds the id 49152"),
        ("/v1/completions", {"echo": True, "logprobs": 21}, "logprobs must be from 0 to 20"),
        ("/v1/completions", {"prompt": ["a"] * 65, "n": 2}, "prompt comes to 130 answers"),
        ("/v1/responses", {"previous_response_id": "resp_1"}, "previous_response_id is not supported"),
        ("/v1/responses", {"input": [{"type": "item_reference"}]}, "input[0].type cannot be item_reference"),
        ("/v1/responses", {"tools": [{"type": "namespace", "name": "a" * 129}]}, "tools[0].name may have at"),
        ("/v1/responses", {"metadata": {"a": "b" * 1_100_000}}, "metadata may have at most"),
        ("/completion", {"prompt": [1, -1]}, "prompt holds the id -1"),
        ("/completion", {"prompt": ["a", 2**31]}, "prompt[1] must be an integer"),
        ("/completion", {"stop": [""] * 70_000}, "stop may have at most 65,536 entries"),
        ("/completion", {"n_probs": 101}, "n_probs must be from 0 to 100"),
        ("/completion", {"json_schema": {"minimum": float("inf")}}, "json_schema holds a number that is not"),
        ("/api/generate", {"images": ["AAAA"], "prompt": "[img-0]"}, "images[0] is an image, but"),
        ("/api/generate", {"context": [1, 2]}, "context is not supported: use /api/chat"),
        ("/api/generate", {"keep_alive": "soon"}, "keep_alive must be seconds"),
        ("/api/chat", {"options": {"repeat_penalty": 0}}, "options.repeat_penalty must be above 0"),
        ("/api/chat", {"format": "xml"}, "format must be json"),
    ],
)
def test_a_refusal_names_the_field_as_the_caller_wrote_it(gateway, route, fields, complaint):
    reply = gateway.fetch(route, scripted_body(route, EOS, stream=True) | fields)
    assert (reply.status, reply.complaint[: len(complaint)]) == (400, complaint)


def full_requests():
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    tool = {
        "type": "function",
        "function": {"name": "f", "description": "", "parameters": {"type": "object"}},
    }
    parts = [{"type": "text", "text": marked(EOS)}]
    messages = [{"role": "assistant", "tool_calls": [call]}, {"role": "user", "content": parts}]
    items = [{"type": "function_call", "call_id": "c", "name": "f"}, {"role": "user", "content": parts}]
    settings = {"max_tokens": 2, "seed": 1, "top_k": 1, "top_p": 1, "stop": ["x"], "logit_bias": [[1, 1]]}
    chat = settings | {
        "model": "model",
        "messages": messages,
        "input": items,
        "options": settings,
        "tools": [tool],
        "tool_choice": "none",
        "n": 1,
        "top_logprobs": 1,
        "keep_alive": "1m",
        "metadata": {"a": "b"},
        "chat_template_kwargs": {"a": [1]},
        "stream_options": {"include_usage": True},
    }
    yield from ((route, chat) for route in (CHAT, "/v1/responses", "/api/chat"))
    for route in ("/v1/completions", "/completion"):
        yield route, settings | {"model": "small", "prompt": [raw(EOS), 1], "logprobs": 1, "n_probs": 1}
    yield "/api/generate", {"model": "small", "prompt": "a", "system": "b", "format": "", "options": settings}
    for route in ("/v1/embeddings", "/embedding", "/api/embed"):
        yield route, {"model": "embedder", "input": ["a"], "dimensions": 2, "encoding_format": "float"}
    yield "/v1/rerank", {"model": "reranker", "query": "a", "documents": ["b", {"text": "c"}], "top_n": 1}
    thought, used = (
        {"type": "thinking", "thinking": "", "signature": "a"},
        {"id": "c", "name": "f", "input": {}},
    )
    source = {"type": "document", "source": {"type": "content", "content": [{"type": "text", "text": "a"}]}}
    result = {"type": "tool_result", "tool_use_id": "c", "content": [source], "is_error": True}
    turns = [
        {"role": "assistant", "content": [thought, {"type": "tool_use", **used}]},
        {"role": "user", "content": [result, *parts]},
    ]
    anthropic = {
        "messages": turns,
        "tools": [{"name": "f", "input_schema": {}}],
        "tool_choice": {"type": "none"},
    }
    yield "/v1/messages", {"model": "model", "max_tokens": 2, "system": "a", **anthropic}
    custom = {
        "type": "custom",
        "name": "g",
        "format": {"type": "grammar", "syntax": "lark", "definition": "a"},
    }
    codex = {
        "tools": [{"type": "namespace", "name": "n", "tools": [custom]}, {"type": "web_search"}],
        "tool_choice": {
            "type": "allowed_tools",
            "mode": "auto",
            "tools": [{"type": "namespace", "name": "n"}],
        },
        "input": [{"type": "reasoning", "summary": [], "encrypted_content": "a"}, *items],
    }
    yield "/v1/responses", {"model": "model", "max_output_tokens": 2, **codex}
    yield "/detokenize", {"model": "model", "tokens": [1]}


def spoil(value, rng):
    """Replaces one value, anywhere inside."""
    if isinstance(value, dict | list) and value and rng.random() < 0.9:
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        spoilt = value.copy()
        spoilt[key] = spoil(value[key], rng)
        return spoilt
    oddities = [None, True, -1, 0, 0.5, 2**70, -(10**400), float("inf"), "", "\0\udc80", [], [[]], [None], {}]
    return rng.choice([*oddities, {"\ud800": float("nan")}])


def test_no_spoilt_request_gets_a_500(gateway):
    rng = random.Random(0)
    for route, body in full_requests():
        assert gateway.fetch(route, body).status == 200, route
        for _ in range(50):
            spoilt = spoil(body, rng)
            assert gateway.fetch(route, json.dumps(spoilt)).status in (200, 400, 404), (route, spoilt)


def test_a_wrong_path_or_verb_is_refused_in_the_paths_dialect(gateway):
    assert gateway.fetch("/v1/images").json["error"]["type"] == "invalid_request_error"
    assert gateway.fetch("/api/pull", {}).json["error"] == "there is no route '/api/pull'"
    assert gateway.fetch("/v1/models/%ff%00").status == gateway.fetch("/props?model=%ff").status == 404
    assert gateway.fetch("/lora-adapters").json["error"]["code"] == 404
    wrong = gateway.fetch(CHAT)
    assert (wrong.status, wrong.headers["Allow"]) == (405, "POST")


def test_what_is_not_http_is_refused_and_not_logged(gateway):
    host, port = gateway.host.split(":")
    with socket.create_connection((host, int(port))) as connection:
        connection.sendall(b"POST /completion HTTP/1.1\r\nAuthorization : Bearer s3cret\r\n\r\n")
        assert b" 400 " in connection.recv(100)
    assert "s3cret" not in gateway.log


def test_an_ignored_field_is_logged_once_as_quoted_text(gateway):
    for _ in range(2):
        assert gateway.play("/api/chat", EOS, **{"mirostat\nERROR": "private"}).reason == "EOS"
    assert gateway.log.count(r"/api/chat ignores the field 'options.mirostat\nERROR'") == 1
    assert "private" not in gateway.log


def test_only_so_many_ignored_fields_are_remembered(caplog):
    IgnoredFields().note("/route", (f"{number}{'x' * 1000}" for number in range(10 * NAMES)))
    assert len(caplog.messages) == NAMES + 1
    assert max(map(len, caplog.messages)) < 150


def test_every_reason_has_a_status():
    assert all(status_of(Refusal(reason, "")) >= 400 for reason in Reason)


def test_a_server_without_an_http_port_does_not_import_aiohttp():
    code = "import sys, lastword.cli, lastword.app.serve; sys.exit('aiohttp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
