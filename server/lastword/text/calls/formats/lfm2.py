"""LFM2's calls."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from lastword.text.calls.json_calls import as_json
from lastword.text.calls.python_calls import PythonCalls
from lastword.text.calls.thought import THINK

_CALLS, _END_OF_CALLS = "<|tool_call_start|>", "<|tool_call_end|>"


class Lfm2(PythonCalls):
    """`<|tool_call_start|>[name(key="text"), other()]<|tool_call_end|>`. Early templates write no calls."""

    tags = (_CALLS, _END_OF_CALLS)
    openers = (_CALLS,)
    thought = dataclasses.replace(THINK, gap="")
    before_calls, separators, endings = "[", (", ", ","), (f"]{_END_OF_CALLS}",)
    prose_follows = True

    def is_used_in(self, trial_prompt: str) -> bool:
        if "probe_value" in trial_prompt:
            return f"{_CALLS}[probe(key=" in trial_prompt
        return "<|im_start|>system\nList of tools: " in trial_prompt

    def written(self, calls: Sequence[Mapping[str, Any]]) -> list[str]:
        return [_CALLS, f"[{', '.join(map(_as_python, calls))}]", _END_OF_CALLS]


def _as_python(call: Mapping[str, Any]) -> str:
    def spelt(value: Any) -> str:
        return str(value) if isinstance(value, bool | None) else as_json(value)

    arguments = (f"{key}={spelt(value)}" for key, value in call["arguments"].items())
    return f"{call['name']}({', '.join(arguments)})"


FORMATS = (Lfm2(),)
