"""The readers of calls and thoughts. An input names a format and a request, then what a model wants."""

import functools

from jsonschema import Draft202012Validator

from lastword.core.endings import StopReason
from lastword.core.thoughts import Thoughts
from tests.fuzz.byte_model import byte_model, written
from tests.fuzz.mutations import words_in
from tests.hosting.test_streamed_calls import CALLS, TEMPLATES
from tests.support.answers import read, request_of
from tests.support.formats import FORMATS

WORDS = [
    *words_in("text/calls/formats/*.py", "text/calls/arguments.py", "text/calls/thought.py"),
    *[
        *" \n\t\\'\"{}[](),:=é🦉",
        "\\x",
        "\\u",
        "\\U0001",
        "\\ud83e",
        "None",
        "true",
        "-1.5e3",
        "\n<parameter=",
    ],
]
_TEXT = {"type": ["string", "integer", "null", "array"]}
TOOLS = {"save": {"properties": {"text": _TEXT}, "additionalProperties": True}, "clock": {}}
REQUESTS = {
    "free": {},
    "auto": {"schemas": TOOLS},
    "required": {"schemas": TOOLS, "tool_choice": "required"},
    "json": {"schemas": TOOLS, "json_schema": '{"type": "array"}'},
    "limited": {"schemas": TOOLS, "max_reasoning_tokens": 6},
}


def seeds():
    for name, calls in CALLS.items():
        thought, prose = (FORMATS[name].thought, FORMATS[name].prose) if name in FORMATS else ("", "")
        for asked in REQUESTS:
            yield f"{name} {asked} {thought}{prose * (asked == 'auto')}{calls}"


@functools.cache
def _request(name, asked):
    return request_of(byte_model(TEMPLATES[name]), **REQUESTS[asked])


def check(text):
    name, asked, wanted = [*text.split(" ", 2), "", ""][:3]
    if name not in TEMPLATES or asked not in REQUESTS:
        return
    request = _request(name, asked)
    answer, outcome = written(request, wanted[:1500])
    reading = read(request, answer)
    assert reading.calls or outcome is not StopReason.TOOL_CALLS
    for tool, arguments in reading.calls:
        Draft202012Validator(TOOLS[tool]).validate(arguments)
    if request.constraint:  # without one, Harmony's headers may be nonsense
        thoughts = functools.reduce(
            Thoughts.after, (bytes([byte]) for byte in answer.encode()), request.thoughts
        )
        assert len(reading.text("REASONING")) <= thoughts.token_count + (asked == "limited")
