"""Mistral's calls, in both of their forms, and its thoughts."""

import hashlib
import re
from collections.abc import Sequence

from lastword.core.markup import Kind
from lastword.text.calls.arguments import Arguments
from lastword.text.calls.format import Tools
from lastword.text.calls.json_calls import JsonList
from lastword.text.calls.tagged import Tagged
from lastword.text.calls.thought import Thought
from lastword.text.chat_template import Message
from lastword.text.grammar.grammars import Grammar
from lastword.text.grammar.lark import literal
from lastword.text.markup import Scanner, Steps

_CALLS, _CALL_ID, _ARGUMENTS = "[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"
_ID = "[A-Za-z0-9]{9}"


class Mistral(Tagged):
    """`[TOOL_CALLS]name[ARGS]{...}` for each call. Mistral Small 3.2 writes an id after the name."""

    tags = (_CALLS, _CALL_ID, _ARGUMENTS)
    openers = (_CALLS,)
    thought = Thought("[THINK]", "[/THINK]")
    interrupts_thoughts = True

    def is_used_in(self, trial_prompt: str) -> bool:
        return f"{_CALLS}probe[" in trial_prompt

    def history(self, messages: Sequence[Message]) -> Sequence[Message]:
        return [*map(_with_short_ids, messages)]

    def calls(self, tools: Tools, before: str, *, several: bool) -> Grammar:
        return self.with_tools(
            tools,
            lambda name: f"{literal(name)} AFTER_NAME",
            f"start: opening tool {f'({literal(_CALLS)} tool)*' * several}",
            self.opening(before),
            f"AFTER_NAME: ({literal(_CALL_ID)} /{_ID}/)? {literal(_ARGUMENTS)}",
        )

    def read_calls(self, text: Scanner, arguments: Arguments) -> Steps[None]:
        while True:
            yield from text.past(Kind.MARKUP, _CALLS)
            name = yield from text.until(Kind.TOOL_CALL, "[")
            yield from text.past(Kind.TOOL_CALL, _ARGUMENTS)
            text.calls.append((yield from arguments.read(text, name)))


class MistralList(JsonList):
    """Mistral 7B's and Nemo's: `[TOOL_CALLS][{"name": ..., "arguments": ..., "id": ...}]`."""

    tags = openers = (_CALLS,)
    after_arguments = f'(/, "id": "{_ID}"/)?'

    def is_used_in(self, trial_prompt: str) -> bool:
        return bool(re.search(re.escape(_CALLS) + r' ?\[\{"name": "probe"', trial_prompt))

    def history(self, messages: Sequence[Message]) -> Sequence[Message]:
        return [*map(_with_short_ids, messages)]


def _with_short_ids(message: Message) -> Message:
    """The templates refuse any other, and a conversation may have begun with any model."""
    if message["role"] == "tool":
        return {**message, "tool_call_id": _short(message.get("tool_call_id", ""))}
    calls = [{**call, "id": _short(call["id"])} for call in message.get("tool_calls", ())]
    return {**message, "tool_calls": calls} if calls else message


def _short(call_id: str) -> str:
    return call_id if re.fullmatch(_ID, call_id) else hashlib.sha256(call_id.encode()).hexdigest()[:9]


FORMATS = (Mistral(), MistralList())
