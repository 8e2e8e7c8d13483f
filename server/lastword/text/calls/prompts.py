"""Shows a model its tools, its earlier calls and their results, through its chat template or in spite of it.

Messages and tools are dictionaries in the shapes that transformers gives to templates.
"""

import itertools
import json
from collections.abc import Mapping, Sequence
from typing import Any

from lastword.text.calls.format import CallFormat
from lastword.text.calls.formats import find_format
from lastword.text.calls.formats.hermes import Hermes
from lastword.text.chat_template import ChatTemplate
from lastword.text.lossless import render_whole
from lastword.text.markup import CALL, END_OF_CALL

Entry = Mapping[str, Any]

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
        own_format = _own_format(template)
        self.is_native = own_format is not None
        self.format = own_format or Hermes()

    def encode(
        self, messages: Sequence[Entry], tools: Sequence[Entry], variables: Entry, *, may_call: bool = True
    ) -> list[int]:
        if not self.is_native:
            messages = _with_instructions(_without_tool_roles(messages), tools, may_call)
        elif tools:
            variables = {**variables, "tools": list(tools)}
        return self._template.tokenize(render_whole(self._template, messages, variables))


def _with_instructions(messages: list[Entry], tools: Sequence[Entry], may_call: bool) -> list[Entry]:
    if not tools:
        return messages
    listed = [_json(tool["function"]) for tool in tools]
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
            plain += map(_with_calls_as_text, run)
    return plain


def _with_calls_as_text(message: Entry) -> Entry:
    calls = (f"{CALL}\n{_json(call['function'])}\n{END_OF_CALL}" for call in message.get("tool_calls", ()))
    rest = {key: value for key, value in message.items() if key != "tool_calls"}
    return rest | {"content": "\n".join(filter(None, (message["content"], *calls)))}


def _results(messages: Sequence[Entry]) -> str:
    def line(message: Entry) -> str:
        name = f" {message['name']}" if len(messages) > 1 and message.get("name") else ""
        return f"The tool{name} returned: {message['content']}"

    return "\n".join([*map(line, messages), "", _AFTER_RESULTS])


def _own_format(template: ChatTemplate) -> CallFormat | None:
    """None unless the template shows a tool, a call and a result, and writes the call in a way we know."""
    text = template.trial("tool")
    return find_format(text) if "probe_purpose" in text and "probe_tool" in text else None


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
