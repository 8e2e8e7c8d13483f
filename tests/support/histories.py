"""Conversations as agents really send them. Each text has a word such as Text3, by which it is found."""

import json
import re

TOOL = {
    "name": "find",
    "description": "Finds a port.",
    "parameters": json.dumps({"type": "object", "properties": {"port": {"type": "string"}}}),
}
DAMAGED = [
    '{"port": "Ob',
    "null",
    "[]",
    '"{\\"port\\": 1}"',
    '{"port": NaN}',
    '{"port": "\\ud83d"}',
    "port=Oban",
]


def history(*turns):
    """Each is a role, `empty`, `call:ID,ID`, `words:ID` for a call with words, or `result:ID`."""
    messages = []
    for index, turn in enumerate(turns):
        (kind, _, ids), text = turn.partition(":"), f"Text{index}."
        calls = [
            {"id": each, "name": "find", "arguments": json.dumps({"port": f"Port{index}{number}"})}
            for number, each in enumerate(ids.split(","))
        ]
        known = {
            "empty": {"role": "assistant"},
            "call": {"role": "assistant", "tool_calls": calls},
            "words": {"role": "assistant", "content": text, "tool_calls": calls},
            "result": {"role": "tool", "content": text, "tool_call_id": ids},
        }
        messages.append(known.get(kind, {"role": kind, "content": text}))
    return messages


def _with_calls(*calls):
    messages = history("user", "call:0", *(f"result:{index}" for index in range(len(calls))))
    messages[1]["tool_calls"] = [{"id": str(index)} | call for index, call in enumerate(calls)]
    return messages


HISTORIES = {
    "a question after a result": history("system", "user", "call:a", "result:a", "user"),
    "two calls": history("user", "words:a,b", "result:b", "result:a", "assistant", "user"),
    "calls in two messages": history("user", "assistant", "call:a", "call:b", "result:a", "result:b"),
    "empty answers": history(
        "user", "empty", "user", "empty", "assistant", "call:a", "result:a", "empty", "user"
    ),
    "late system messages": history("system", "user", "call:a", "system", "result:a", "system", "user"),
    "a result first": history("system", "result:a", "assistant", "user"),
    "a result after a question": history("user", "result:a"),
    "a result too many": history("user", "call:a", "result:a", "result:b"),
    "a result of another call": history("user", "call:a", "result:b"),
    "a late result": history("user", "call:a", "user", "assistant", "result:a"),
    "a call with no result": history("user", "words:a", "user"),
    "one result for two calls": history("user", "call:a,b", "result:b", "user"),
    "a call last": history("user", "call:a"),
    "no question": history("system", "call:a", "result:a"),
    "odd ids": history("user", 'call:,"é\n|' + "x" * 300, "result:", 'result:"é\n|' + "x" * 300),
    "damaged calls": _with_calls(*({"name": "find", "arguments": text} for text in DAMAGED)),
    "odd names": _with_calls({"name": ""}, {"name": "a b<c>"}),
}


def lost(prompt, messages):
    arguments = [call.get("arguments") for each in messages for call in each.get("tool_calls", ())]
    wanted = re.findall(r"(?:Text|Port)\d+", json.dumps(messages)) + [
        each for each in arguments if each in DAMAGED
    ]
    return [text for text in [*wanted, TOOL["description"]] if text not in prompt]
