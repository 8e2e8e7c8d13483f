"""Granite 3's calls."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from lastword.text.calls.json_calls import JsonList, as_json
from lastword.text.calls.thought import THINK

_CALLS = "<|tool_call|>"


class Granite(JsonList):
    """`<|tool_call|>[{"name": ..., "arguments": ...}]`. Its template asks for that, and writes no calls."""

    tags = (_CALLS,)
    openers = (_CALLS, "<tool_call>")  # Granite 3.1 writes the second, as plain text
    thought = dataclasses.replace(THINK, gap="", around_answer=("<response>", "</response>"))

    def is_used_in(self, trial_prompt: str) -> bool:
        return f"{_CALLS} followed by a JSON list" in trial_prompt

    def written(self, calls: Sequence[Mapping[str, Any]]) -> list[str]:
        return [_CALLS, as_json(calls)]


FORMATS = (Granite(),)
