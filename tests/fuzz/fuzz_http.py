"""Every route of every dialect, through a real server. An input is JSON, with a `route` and a `body`."""

import functools
import http.client
import json
import re
from urllib.parse import quote

from lastword.http.gateway import _DIALECTS
from tests.fuzz.in_process import server_log
from tests.fuzz.mutations import words_in
from tests.support.gateway import parse

WORDS = [*words_in("http/**/*.py"), "model", "embedder", "reranker"]
VERBS = {route.path: route.verb for dialect in _DIALECTS for route in dialect.routes}

_SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
_FUNCTION = {"name": "clock", "parameters": _SCHEMA}
_HI = {"role": "user", "content": "Hi"}
_OPENAI = [
    {"role": "user", "content": [{"type": "text", "text": "Hi"}]},
    {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "clock", "arguments": "{}"}}]},
    {"role": "tool", "tool_call_id": "c", "content": "9"},
]
_ANTHROPIC = [
    _HI,
    {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "clock", "input": {}}]},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "9"}]},
]
_RESPONSES = [
    _HI,
    {"type": "function_call", "call_id": "c", "name": "clock", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "c", "output": "9"},
]
_URL = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
_BLOCK = {"type": "image", "source": {"type": "base64", "data": "AAAA"}}
_BODIES = [
    {
        "messages": [*_OPENAI[:2], {**_OPENAI[2], "content": [_URL], "images": ["AAAA"]}],
        "input": [{**_HI, "content": [_URL]}],
    },
    {
        "messages": [{**_HI, "content": [{"type": "tool_result", "content": [_BLOCK]}, _BLOCK]}],
        "system": [_BLOCK],
    },
    {"prompt": "[img-0]", "images": ["AAAA"], "raw": True},
    {"prompt": {"prompt_string": "<__media__>", "multimodal_data": ["AAAA"]}},
    {"messages": _OPENAI, "tools": [{"type": "function", "function": _FUNCTION}], "stream": True},
    {"messages": _ANTHROPIC, "tools": [{"name": "clock", "input_schema": _SCHEMA}], "max_tokens": 40},
    {"input": _RESPONSES, "tools": [{"type": "function", **_FUNCTION}], "text": {"format": {"type": "text"}}},
    {"messages": [_HI], "response_format": {"type": "json_schema", "json_schema": {"schema": _SCHEMA}}},
    {"prompt": "Hi", "max_tokens": 2, "n_predict": 2, "options": {"num_predict": 2}, "logit_bias": {"7": 1}},
    {"content": "Hi", "tokens": [7], "input_prefix": "a", "input_suffix": "b"},
    {"model": "embedder", "input": ["a"], "inputs": ["a"], "prompt": "a", "content": "a"},
    {"model": "reranker", "query": "a", "documents": ["a", {"text": "b"}]},
    {"model": "reranker", "query": "a", "texts": ["a"], "inputs": [["a", "b"]], "parameters": {"top_k": 1}},
    {"model": "embedder", "inputs": {"source_sentence": "a", "sentences": ["b"]}},
]


def seeds():
    """Each body with each route, so that a new route is reached by whichever suits it."""
    for route, verb in VERBS.items():
        for body in _BODIES if verb == "POST" else [{}]:
            yield json.dumps({"route": route, "body": {"model": "model"} | body})


@functools.cache
def _connection():
    return http.client.HTTPConnection(server_log().address("HTTP"))


def check(text):
    try:
        given = json.loads(text)
        route, body = given["route"], json.dumps(given["body"])
        verb = VERBS[route]
        name = quote(str(given.get("name", "model")), errors="replace")
    except (ValueError, LookupError, TypeError, RecursionError):
        route, verb, body, name = "/v1/chat/completions", "POST", text, ""
    _connection().request(verb, re.sub(r"\{.*}", lambda _: name, route), body.encode())
    data = (reply := _connection().getresponse()).read()
    assert not server_log().errors, server_log().errors[0]
    assert reply.status < 500 or reply.status == 501, data
    if reply.headers.get_content_type() == "application/json":
        parse(data)
