"""Serves a trained model, and talks to it as an application would."""

import json

from lastword.kernels import BLOCK_TOKENS
from tests.interop.tools import http_clients_python, run
from tests.support.gateway import Gateway
from tests.support.server import LASTWORD
from tests.trained import kept

WEATHER = {
    "name": "get_weather",
    "description": "Gives the current temperature in a city.",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
}
ERRANDS = [(False, "Paris", "17"), (True, "Tokyo", "29")]
"""Whether to stream, a city, and what the tool in use_openai.py says of it."""


def serve(hub_id, precision):
    return Gateway(kept.repository(hub_id, precision), command=LASTWORD)


def through_openai(server, **request):
    """The model's reply in each turn. With -s they are printed, for a person to read."""
    script, request = kept.HERE / "use_openai.py", {"temperature": 0} | request
    replies = json.loads(run(http_clients_python(), script, server.url, json.dumps(request)))
    for reply in replies:
        print({key: value for key, value in reply.items() if value})
    return replies


def assert_runs_a_tool_loop(server, stream, city, celsius, **settings):
    """The model is free to call or not."""
    messages = [{"role": "user", "content": f"What is the temperature in {city} right now?"}]
    tools = [{"type": "function", "function": WEATHER}]
    request = {"messages": messages, "tools": tools, "stream": stream, "max_completion_tokens": 64}
    first, second = through_openai(server, **request, **settings)
    [call] = (call["function"] for call in first["tool_calls"])
    assert (call["name"], json.loads(call["arguments"])) == ("get_weather", {"city": city})
    assert (first["end"], second["end"]) == ("tool_calls", "stop")
    assert celsius in second["content"]
    assert "<" not in (first["content"] or "") + second["content"]
    assert second["prompt_tokens_details"]["cached_tokens"] > first["prompt_tokens"] - BLOCK_TOKENS
