"""Shows a model its tools, its earlier calls and their results, through its chat template or in spite of it.

Messages and tools are dictionaries in the shapes that transformers gives to templates.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lastword.core.errors import Refusal
from lastword.text.calls.format import CallFormat
from lastword.text.calls.formats import known_formats
from lastword.text.calls.formats.hermes import CALL, END_OF_CALL, Hermes
from lastword.text.calls.json_calls import as_json
from lastword.text.calls.thought import THINK, Thought
from lastword.text.chat_template import TRIAL_TOOL, TRIALS, ChatTemplate, sealed
from lastword.text.lossless import render_whole

Entry = Mapping[str, Any]

FALLBACK = Hermes()

# The wording is tuned on SmolLM2. Without the example it seldom calls a tool unless it must, and without the
# sentence after the results it calls again.
_BEFORE_TOOLS = "You can call these tools:"
_AFTER_TOOLS = f"""
To call a tool, reply with a {CALL} block, as in this example.

User: What time is it in UTC?
Assistant: {CALL}
{{"name": "get_time", "arguments": {{"zone": "UTC"}}}}
{END_OF_CALL}
User: The tool returned: 09:30
Assistant: It is 09:30 in UTC."""
_BEFORE_IDLE_TOOLS = "Answer in plain words. These tools cannot be called now:"
_AFTER_RESULTS = "If that is all you need, tell me in a sentence what this result says."


class ToolPrompts:
    """Finds out what a template does with tools by rendering it, since its source may mention anything."""

    def __init__(self, template: ChatTemplate) -> None:
        self._template = template
        own_format, trial = _own_format(template)
        self.is_native = own_format is not None
        self.format = own_format or FALLBACK
        self._writes_calls = "probe_value" in trial
        self._forgets_escapes = self._writes_calls and _forgets_escapes(template, self.format)
        self._prints_schemas = _prints_schemas(template, self.format)
        self.thought = _own_thought(template, self.format)
        """None for a model that marks no thoughts with a pair of tags."""

    @property
    def tags(self) -> tuple[str, ...]:
        thought = self.thought or THINK
        return *self.format.tags, thought.tag, thought.closing

    def encode(
        self, messages: Sequence[Entry], tools: Sequence[Entry], variables: Entry, *, may_call: bool = True
    ) -> list[int]:
        if not self.is_native:
            messages = _with_instructions(_without_tool_roles(messages), tools, may_call)
        else:
            messages = [*map(self._with_calls_shown, messages)]
        if self.is_native and tools:
            variables = {**variables, self.format.tools_variable: [*map(self._shown, tools)]}
        prompt = render_whole(self._template, self.format.history(messages), variables)
        if variables.get("add_generation_prompt", True):
            prompt = self.format.with_generation_prompt(prompt)
        return self._template.tokenize(prompt)

    def _shown(self, tool: Entry) -> Entry:
        if self._prints_schemas:
            return tool
        function = tool["function"]
        return {**tool, "function": function | {"parameters": self.format.shown(function["parameters"])}}

    def _with_calls_shown(self, message: Entry) -> Entry:
        if self._writes_calls and not (self._forgets_escapes and _needs_escapes(message)):
            return message
        return _with_calls_as_text(message, self.format, sealed)


def _prints_schemas(template: ChatTemplate, call_format: CallFormat) -> bool:
    """Whether it shows all of a tool's parameters, and so what a `$ref` points to."""
    parameters = {"type": "object", "properties": {"key": {}}, "$defs": {"probe_definition": {}}}
    function = {"name": "probe", "description": "probe_purpose", "parameters": parameters}
    tools = [{"type": "function", "function": function}]
    return "probe_definition" in template.trial("user", {call_format.tools_variable: tools})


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


def _with_instructions(messages: list[Entry], tools: Sequence[Entry], may_call: bool) -> list[Entry]:
    if not tools:
        return messages
    listed = [as_json(tool["function"]) for tool in tools]
    lines = [_BEFORE_TOOLS, *listed, _AFTER_TOOLS] if may_call else [_BEFORE_IDLE_TOOLS, *listed]
    (first, *rest), text = messages, "\n".join(lines)
    if first["role"] == "system":
        return [{"role": "system", "content": f"{first['content']}\n\n{text}"}, *rest]
    return [{"role": "system", "content": f"You are a helpful assistant. {text}"}, *messages]


def _without_tool_roles(messages: Sequence[Entry]) -> list[Entry]:
    """Results that come together share one message, since some templates want roles to alternate."""
    plain: list[Entry] = []
    for is_result, run in itertools.groupby(messages, lambda message: message["role"] == "tool"):
        if is_result:
            plain.append({"role": "user", "content": _results(list(run))})
        else:
            plain += (_with_calls_as_text(message, FALLBACK) for message in run)
    return plain


def _with_calls_as_text(message: Entry, call_format: CallFormat, as_tag: Callable[[str], str] = str) -> Entry:
    if not message.get("tool_calls"):
        return message
    parts = call_format.written([call["function"] for call in message["tool_calls"]])
    calls = "".join(as_tag(part) if part in call_format.tags else part for part in parts)
    rest = {key: value for key, value in message.items() if key != "tool_calls"}
    return rest | {"content": message["content"] + calls if message["content"] else calls.lstrip()}


def _results(messages: Sequence[Entry]) -> str:
    def line(message: Entry) -> str:
        name = f" {message['name']}" if len(messages) > 1 and message.get("name") else ""
        return f"The tool{name} returned: {message['content']}"

    return "\n".join([*map(line, messages), "", _AFTER_RESULTS])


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
