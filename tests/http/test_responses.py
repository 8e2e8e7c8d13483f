"""The tools and items of /v1/responses, as Codex and Vercel's AI SDK use them."""

import json
import random

import pytest

from lastword.http.free_text import FreeText
from tests.support.gateway import EOS, FAIL, call_of, events, scripted_body

RESPONSES = "/v1/responses"
HI = {"role": "user", "content": "Hi"}
GRAMMAR = {"type": "grammar", "syntax": "lark", "definition": 'start: "*** Begin Patch" /.+/'}
QUERY = {"type": "object", "properties": {"query": {"type": "string"}}}
GOALS = {
    "type": "namespace",
    "name": "goals",
    "tools": [{"type": "function", "name": "get", "parameters": {}}],
}
TOOLS = [
    {"type": "function", "name": "get", "strict": False, "parameters": {}},
    {"type": "custom", "name": "apply_patch", "format": GRAMMAR},
    GOALS,
    {"type": "tool_search", "execution": "client", "parameters": QUERY},
    {"type": "web_search", "external_web_access": False},
    {"type": "mcp", "server_label": "a"},
]
PATCH = '*** Begin Patch\n+say("\N{OWL}\\")'


def test_functions_and_custom_tools_are_offered_and_hosted_ones_left_out(gateway):
    offered = ["offer get", "offer apply_patch", "offer goals.get", "offer tool_search"]
    assert gateway.transcript(RESPONSES, input="Hi", tools=TOOLS) == [*offered, "user Hi"]
    assert gateway.transcript(RESPONSES, input="Hi", tools=TOOLS[4:], tool_choice="auto") == ["user Hi"]
    misspelt = gateway.fetch(RESPONSES, {"input": "Hi", "tools": [TOOLS[0] | {"type": "fnuction"}]})
    assert misspelt.complaint.startswith("tools[0].type must be function or custom")


@pytest.mark.parametrize(
    ("name", "arguments", "item"),
    [
        ("get", {}, {"type": "function_call", "name": "get", "arguments": "{}"}),
        ("goals.get", {}, {"type": "function_call", "name": "get", "namespace": "goals", "arguments": "{}"}),
        (
            "apply_patch",
            {"input": PATCH},
            {"type": "custom_tool_call", "name": "apply_patch", "input": PATCH},
        ),
        (
            "tool_search",
            {"query": "a"},
            {"type": "tool_search_call", "execution": "client", "arguments": {"query": "a"}},
        ),
    ],
)
def test_a_call_is_an_item_of_its_tools_kind_and_comes_back_as_it_was_written(gateway, name, arguments, item):
    body = scripted_body(RESPONSES, call_of(name, **arguments) + EOS, tools=TOOLS)
    told = gateway.events(RESPONSES, body)
    for [made] in (gateway.ok(RESPONSES, body)["output"], [told[-2]["item"]]):
        assert made == item | {"id": made["id"], "call_id": made["call_id"], "status": "completed"}
    pieces = [event["delta"] for event in told if event["type"] == "response.custom_tool_call_input.delta"]
    assert "".join(pieces) == item.get("input", "")
    shown = gateway.transcript(RESPONSES, input=[HI, made, HI])[2]
    assert shown == f"call {name} {json.dumps(arguments, ensure_ascii=False)}"


def test_free_text_is_the_same_however_its_arguments_are_cut():
    rng = random.Random(0)
    for _ in range(200):
        text = "".join(rng.choices('ud83"\\:{}\n\0é\N{OWL}', k=8))
        arguments = json.dumps({"input": text}, ensure_ascii=rng.random() < 0.5, indent=rng.choice([None, 1]))
        cuts, reader = sorted(rng.choices(range(len(arguments)), k=9)), FreeText()
        pieces = [reader.add(arguments[a:b]) for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
        assert "".join(pieces) == text


def test_a_custom_tools_regular_expression_is_enforced(gateway):
    tools = [{"type": "custom", "name": "f", "format": GRAMMAR | {"syntax": "regex", "definition": "yes|no"}}]
    body = scripted_body(RESPONSES, call_of("f", input="maybe"), tools=tools, tool_choice=tools[0])
    assert gateway.ok(RESPONSES, body)["output"][0]["input"] in ("yes", "no")


def test_items_may_add_tools_and_come_from_openais_own(gateway):
    picture = {"type": "input_image", "image_url": "data:,"}
    items = [
        {"type": "additional_tools", "role": "developer", "tools": TOOLS[:1]},
        HI,
        {"type": "reasoning", "summary": [], "content": None, "encrypted_content": "gAAAAABo-_"},
        {"type": "web_search_call", "status": "completed", "action": {"type": "search"}},
        {"type": "tool_search_call", "call_id": "a", "execution": "client", "arguments": {}},
        {"type": "local_shell_call", "call_id": "b", "action": {"command": ["ls"]}},
        {"type": "shell_call", "call_id": "c", "action": {}},
        {"type": "tool_search_output", "call_id": "a", "tools": [GOALS, TOOLS[0]]},
        {"type": "function_call_output", "call_id": "b", "output": [picture]},
        {"type": "shell_call_output", "call_id": "c", "output": [{"stdout": "a"}]},
    ]
    assert gateway.transcript(RESPONSES, input=items) == [
        *("offer get", "offer goals.get", "user Hi", "assistant "),
        *("call tool_search {}", 'call local_shell {"command": ["ls"]}', "call shell {}"),
        "tool You can now call: goals.get, get.",
        "tool [The input_image here is left out, since you cannot read it.]",
        'tool [{"stdout": "a"}]',
    ]


@pytest.mark.parametrize(("ending", "limit"), [("", 25), (FAIL, None)])
def test_a_call_that_was_cut_is_incomplete_in_a_stream_and_else_left_out(gateway, ending, limit):
    script = call_of("tool_search", query=f"apple apple{ending}{' apple' * 20}")
    body = scripted_body(RESPONSES, script, max_tokens=limit, tools=TOOLS)
    assert [item["status"] for item in gateway.events(RESPONSES, body)[-1]["response"]["output"]] == [
        "incomplete"
    ]
    assert "tool_search_call" not in json.dumps(gateway.fetch(RESPONSES, body).json)


@pytest.mark.parametrize("stream", [False, True])
def test_the_ai_sdk_can_refer_to_an_answer_that_was_never_stored(gateway, stream):
    def output(**fields):
        body = scripted_body(
            RESPONSES, f"<think>Hmm</think>\n\nHello{EOS}", "thinker", stream=stream, **fields
        )
        with gateway.sent(RESPONSES, body, {"User-Agent": "ai/6.0 ai-sdk/provider-utils/4.0"}) as connection:
            response = connection.getresponse()
            if not stream:
                return json.load(response)["output"]
            return [event["item"] for event in events(response) if event["type"].endswith("item.done")]

    references = [{"type": "item_reference", "id": item["id"]} for item in output()]
    shown = gateway.transcript(RESPONSES, input=[HI, *references, HI])
    assert shown == ["user Hi", "thought Hmm", "assistant Hello", "user Hi"]
    for partly in (references[:2], [*references, references[0]]):
        assert "set store to false" in gateway.fetch(RESPONSES, {"input": partly}).complaint
    assert [item["type"] for item in output(store=False)] == ["reasoning", "message"]
