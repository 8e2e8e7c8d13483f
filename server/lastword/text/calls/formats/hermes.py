"""Hermes' calls, which are also those of Qwen2.5, Qwen3, Granite 4 and SmolLM3."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from lastword.text.calls.format import Tools
from lastword.text.calls.json_calls import NAME, JsonCalls, as_json
from lastword.text.calls.thought import THINK
from lastword.text.grammar.grammars import Grammar
from lastword.text.grammar.lark import literal

CALL, END_OF_CALL = "<tool_call>", "</tool_call>"


class Hermes(JsonCalls):
    """A line of `{"name": ..., "arguments": ...}` between `<tool_call>` and `</tool_call>`."""

    tags = (CALL, END_OF_CALL)
    openers = (CALL,)

    def is_used_in(self, trial_prompt: str) -> bool:
        return CALL in trial_prompt and '"arguments": {"key": "probe_value"}' in trial_prompt

    def calls(self, tools: Tools, before: str, *, several: bool) -> Grammar:
        newline, name, close = map(literal, ("\n", f"\n{NAME}", f"}}\n{END_OF_CALL}"))
        # A model that starts a line in order to write prose must not find another call its only way on.
        more = f"({newline} {literal(CALL)} call)* {newline}?" if several else ""
        rules = (f"start: opening call {more}", self.opening(before), f"call: {name} tool {close}")
        return self.with_tools(tools, self.head, *rules)

    def written(self, calls: Sequence[Mapping[str, Any]]) -> list[str]:
        return [part for call in calls for part in ("\n", CALL, f"\n{as_json(call)}\n", END_OF_CALL)]


class SmolLM3(Hermes):
    """Its template asks for such calls, and writes none."""

    tools_variable = "xml_tools"
    # After a tool's result it may close its thought twice.
    thought = dataclasses.replace(
        THINK, gap="\n", is_tight_before_calls=True, around_answer=(f"{THINK.closing}\n", THINK.closing)
    )

    def is_used_in(self, trial_prompt: str) -> bool:
        return f"{CALL}\n{NAME} <function-name>" in trial_prompt and "probe_value" not in trial_prompt


FORMATS = (Hermes(), SmolLM3())
