"""Shows a model its tools, its earlier calls and their results, through its chat template or in spite of it.

Messages and tools are dictionaries in the shapes that transformers gives to templates.
"""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lastword.core.errors import Refusal
from lastword.text import picture_marks, prefill
from lastword.text.calls import damaged
from lastword.text.calls.earlier_thoughts import EarlierThoughts
from lastword.text.calls.fallback import FALLBACK, with_instructions, without_tool_role
from lastword.text.calls.format import CallFormat
from lastword.text.calls.formats import known_formats
from lastword.text.calls.json_calls import as_json
from lastword.text.calls.thought import THINK, Thought
from lastword.text.calls.tool_text import ToolText
from lastword.text.chat_template import TRIAL_TOOL, TRIALS, ChatTemplate, sealed
from lastword.text.long_texts import Ends
from lastword.text.lossless import render_whole, with_one_call_each

Entry = Mapping[str, Any]


class ToolPrompts:
    """Finds out what a template does with tools by rendering it, since its source may mention anything."""

    def __init__(self, template: ChatTemplate) -> None:
        self._template = template
        own_format, trial = _own_format(template)
        self.is_native = own_format is not None
        self.format = own_format or FALLBACK
        self._writes_calls = "probe_value" in trial
        self._forgets_escapes = self._writes_calls and _forgets_escapes(template, self.format)
        self._writes_several_calls = not self._writes_calls or _writes_several_calls(template, self.format)
        self._prints_schemas = _prints_schemas(template, self.format)
        self.thought = _own_thought(template, self.format)
        """None for a model that marks no thoughts with a pair of tags."""
        self._thoughts = EarlierThoughts(self.thought, lambda trial: self._render_trial(trial, [TRIAL_TOOL]))
        self._tool_text = ToolText(template, self._render_trial)

    @property
    def tags(self) -> tuple[str, ...]:
        thought = self.thought or THINK
        return *self.format.tags, thought.tag, thought.closing

    def encode(
        self,
        messages: Sequence[Entry],
        tools: Sequence[Entry],
        variables: Entry,
        *,
        may_call: bool = True,
        continues: bool = False,
        ends: Ends | None = None,
        scope: str = "",
        slots: Sequence[picture_marks.Slot] = (),
    ) -> list[int]:
        """If it `continues`, the prompt stops in the last message. A damaged call's arguments are text.

        There is one of `slots` for each picture that is marked in the messages.
        """
        if continues:
            messages, variables = prefill.marked(messages), {**variables, "add_generation_prompt": False}
        given, damaged_texts = damaged.with_stand_ins(messages)
        messages = [*map(self._with_calls_shown, given)]
        if variables.get("enable_thinking", True):
            messages = self._thoughts.written(messages, given)
        render = functools.partial(self._render, variables=variables, may_call=may_call)

        def prompt(tools: Sequence[Entry]) -> str:
            text = damaged.restored(
                render(messages, tools), damaged_texts, self._template.tokenizer.as_plain_text
            )
            return picture_marks.filled(prefill.cut(text) if continues else text, slots)

        return self._tool_text.encode(prompt, tools, render, (variables, may_call), ends, scope)

    def _render(
        self, messages: Sequence[Entry], tools: Sequence[Entry], variables: Entry, may_call: bool = True
    ) -> str:
        tools_variable = self.format.tools_variable if self.is_native and tools else ""
        if tools_variable:
            variables = {**variables, tools_variable: [*map(self._shown, tools)]}
        if not self.is_native:
            messages = with_instructions(without_tool_role(messages), tools, may_call)
        if not self._writes_several_calls:
            messages = with_one_call_each(messages)
        render = functools.partial(render_whole, self._template, self.format.history(messages))
        try:
            prompt = render(variables, tools_variable)
        except Refusal:
            if not tools_variable or self._can_print(variables[tools_variable]):
                raise
            printable = [*map(self._printable, tools)]
            prompt = render({**variables, tools_variable: printable}, tools_variable)
        if variables.get("add_generation_prompt", True):
            return self.format.with_generation_prompt(prompt)
        return prompt

    def _render_trial(self, messages: Sequence[Entry], tools: Sequence[Entry]) -> str:
        variables = {"add_generation_prompt": False, "enable_thinking": True, "thinking": True}
        try:
            return self._render([*map(self._with_calls_shown, messages)], tools, variables)
        except Refusal:
            return ""

    def _shown(self, tool: Entry) -> Entry:
        if self._prints_schemas:
            return tool
        function = tool["function"]
        return {**tool, "function": function | {"parameters": self.format.shown(function["parameters"])}}

    def _printable(self, tool: Entry) -> Entry:
        """A template that walks a schema may fail on what its author did not expect, such as `false`."""
        if self._can_print([shown := self._shown(tool)]):
            return shown
        function = tool["function"]
        description = f"{function['description']} Its arguments: {as_json(function['parameters'])}"
        parameters = {"type": "object", "properties": {}}
        return {**tool, "function": function | {"description": description, "parameters": parameters}}

    def _can_print(self, tools: Sequence[Entry]) -> bool:
        return bool(self._template.trial("user", {self.format.tools_variable: tools}))

    def _with_calls_shown(self, message: Entry) -> Entry:
        if not self.is_native:
            return _with_calls_as_text(message, FALLBACK)
        if self._writes_calls and not (self._forgets_escapes and _needs_escapes(message)):
            return message
        return _with_calls_as_text(message, self.format, sealed)


def _prints_schemas(template: ChatTemplate, call_format: CallFormat) -> bool:
    """Whether it shows all of a tool's parameters, and so what a `$ref` points to."""
    parameters = {"type": "object", "properties": {"key": {}}, "$defs": {"probe_definition": {}}}
    function = {"name": "probe", "description": "probe_purpose", "parameters": parameters}
    tools = [{"type": "function", "function": function}]
    return "probe_definition" in template.trial("user", {call_format.tools_variable: tools})


def _writes_several_calls(template: ChatTemplate, call_format: CallFormat) -> bool:
    """Llama 3's refuses a message that has two, and gpt-oss's shows only the first."""
    question, message, result = TRIALS["tool"]
    calling = {**message, "tool_calls": message["tool_calls"] * 2}
    with contextlib.suppress(Refusal):
        prompt = template.render(
            [question, calling, result, result], {call_format.tools_variable: [TRIAL_TOOL]}
        )
        return prompt.count("probe_value") > 1
    return False


def _forgets_escapes(template: ChatTemplate, call_format: CallFormat) -> bool:
    """Whether it only puts quotes around a string, in a format whose calls we can write in its place."""
    question, message, result = TRIALS["tool"]
    function = {"name": "probe", "arguments": {"key": "probe\\value"}}
    calling = {**message, "tool_calls": [message["tool_calls"][0] | {"function": function}]}
    with contextlib.suppress(Refusal):
        if call_format.written([function]):
            return "probe\\value" in template.render([question, calling, result], {"tools": [TRIAL_TOOL]})
    return False


def _needs_escapes(message: Entry) -> bool:
    calls = message.get("tool_calls", ())
    values = (value for call in calls for value in call["function"]["arguments"].values())
    return any(mark in value for value in values if isinstance(value, str) for mark in "\\'\"")


def _with_calls_as_text(message: Entry, call_format: CallFormat, as_tag: Callable[[str], str] = str) -> Entry:
    if not message.get("tool_calls"):
        return message
    parts = call_format.written([call["function"] for call in message["tool_calls"]])
    calls = "".join(as_tag(part) if part in call_format.tags else part for part in parts)
    rest = {key: value for key, value in message.items() if key != "tool_calls"}
    return rest | {"content": message["content"] + calls if message["content"] else calls.lstrip()}


def _own_format(template: ChatTemplate) -> tuple[CallFormat | None, str]:
    """With its trial prompt. None unless the template shows a tool and a result, in a format that we know."""
    trial = functools.cache(lambda variable: template.trial("tool", {variable: [TRIAL_TOOL]}))
    for each in known_formats():
        text = trial(each.tools_variable)
        shows_calls = "probe_value" in text or each.written([{"name": "probe", "arguments": {}}])
        if shows_calls and "probe_purpose" in text and "probe_tool" in text and each.is_used_in(text):
            return each, text
    return None, ""


def _own_thought(template: ChatTemplate, call_format: CallFormat) -> Thought | None:
    thoughts = (call_format.thought, THINK, *(each.thought for each in known_formats()))
    return next((thought for thought in thoughts if thought.is_mentioned_in(template.source)), None)
