"""Tools and results as plain messages, for a template that ignores them or whose calls we cannot read."""

import itertools
from collections.abc import Sequence

from lastword.text.calls.formats.hermes import CALL, END_OF_CALL, Hermes
from lastword.text.calls.json_calls import as_json
from lastword.text.chat_template import Message
from lastword.text.lossless import result_in_words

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


def with_instructions(
    messages: Sequence[Message], tools: Sequence[Message], may_call: bool
) -> Sequence[Message]:
    if not tools:
        return messages
    listed = [as_json(tool["function"]) for tool in tools]
    lines = [_BEFORE_TOOLS, *listed, _AFTER_TOOLS] if may_call else [_BEFORE_IDLE_TOOLS, *listed]
    (first, *rest), text = messages, "\n".join(lines)
    if first["role"] == "system":
        return [{"role": "system", "content": f"{first['content']}\n\n{text}"}, *rest]
    return [{"role": "system", "content": f"You are a helpful assistant. {text}"}, *messages]


def without_tool_role(messages: Sequence[Message]) -> list[Message]:
    """Results that come together share one message, since some templates want roles to alternate."""
    plain: list[Message] = []
    for is_result, run in itertools.groupby(messages, lambda message: message["role"] == "tool"):
        together = list(run)
        plain += [{"role": "user", "content": _results(together)}] if is_result else together
    return plain


def _results(messages: Sequence[Message]) -> str:
    lines = (result_in_words(each["content"], each.get("name") if messages[1:] else "") for each in messages)
    return "\n".join([*lines, "", _AFTER_RESULTS])
