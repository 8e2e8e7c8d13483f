"""gpt-oss's Harmony, in which an answer is a series of messages. The prompt has begun the first one's header.

<|channel|>analysis<|message|>a thought<|end|><|start|>assistant
<|channel|>commentary<|message|>words before a call<|end|><|start|>assistant
<|channel|>commentary to=functions.NAME <|constrain|>json<|message|>{...}<|call|>

In place of the call there may be `<|channel|>final<|message|>the answer<|return|>`.
"""

import functools
import re
from collections.abc import Sequence
from typing import Any

from lastword.core.endings import StopReason
from lastword.core.markup import Kind
from lastword.core.thoughts import Thoughts, thought_marks
from lastword.text.calls.arguments import Arguments
from lastword.text.calls.format import CallFormat, Expected
from lastword.text.calls.json_calls import as_json
from lastword.text.calls.shown_schema import Keywords, spelt_out
from lastword.text.chat_template import Message
from lastword.text.grammar.constraint import Form
from lastword.text.grammar.grammars import from_lark
from lastword.text.grammar.lark import any_of, literal, text_without
from lastword.text.markup import Reader, Scanner, Steps

_START, _CHANNEL, _CONSTRAIN = "<|start|>", "<|channel|>", "<|constrain|>"
_MESSAGE, _END = "<|message|>", "<|end|>"
_TO = " to=functions."
_END_OF_HEADER = any_of(kind + _MESSAGE for kind in ("", " json", f" {_CONSTRAIN}json", f"{_CONSTRAIN}json"))
_CALL_HEADER = re.compile(rf"{_TO}([^ <]+)[ a-z]*(<\|(channel|constrain)\|>[ a-z]+)*<\|message\|>")


class Harmony(CallFormat):
    tags = (_START, _CHANNEL, _CONSTRAIN, _MESSAGE, _END)
    end_tags = ("<|call|>", "<|return|>")
    ends_with_prose = True

    def is_used_in(self, trial_prompt: str) -> bool:
        return f"{_START}assistant{_TO}probe{_CHANNEL}commentary json{_MESSAGE}" in trial_prompt

    def sought_tags(self, expected: Expected) -> Sequence[str]:
        return self.tags

    def shown(self, schema: Keywords) -> Keywords:
        shown = spelt_out(schema)
        if isinstance(listed := shown.get("properties"), dict):
            return shown | {"properties": {name: _with_printable_default(listed[name]) for name in listed}}
        return shown

    def history(self, messages: Sequence[Message]) -> Sequence[Message]:
        """The template shows a call's words as its thought, and refuses a message that has both."""
        return [*map(_with_one_analysis, messages)]

    def forms(self, expected: Expected) -> list[Form]:
        if expected.may_think and not (expected.shows_tools or expected.constraint):
            return []
        forms = [self._call(expected)] if expected.tools else []
        return forms if expected.requires_call else [*forms, self._final(expected)]

    def reader(self, expected: Expected) -> Reader:
        return functools.partial(_read, expected, Arguments(self.notation, expected.tools))

    def thoughts(self, expected: Expected) -> Thoughts:
        start, channel, constrain, message, end = map(re.escape, self.tags)
        to_anyone = f"(analysis|commentary to=)[^<]*({constrain}[^<]*)?"
        last_headers = [_CALL_HEADER.pattern] * bool(expected.tools)
        last_headers += [f"{channel}final"] * bool(expected.constraint)
        marks = thought_marks(
            opening=f"{channel}{'analysis' if expected.tools else to_anyone}{message}",
            too_late="|".join(last_headers),
            closing=f"{end}|(?={start}|{channel})",
            recurs=True,
        )
        return Thoughts(marks)

    def closings(self, expected: Expected) -> Sequence[str]:
        """They name the next channel, which could otherwise be another thought."""
        channels = ["commentary"] * bool(expected.tools) + ["final"] * (not expected.requires_call)
        return [f"{_END}{_START}assistant{_CHANNEL}{channel}" for channel in channels]

    def _call(self, expected: Expected) -> Form:
        """The recipient may come before the channel or after it."""
        grammar = self.with_tools(
            expected.tools,
            lambda name: f"(TO {literal(name)} CHANNEL | CHANNEL TO {literal(name)}) END_OF_HEADER",
            "start: earlier tool",
            f"TO: {literal(_TO)}",
            f"CHANNEL: {any_of(_CHANNEL + name for name in ('commentary', 'analysis'))}",
            f"END_OF_HEADER: {_END_OF_HEADER}",
            *self._earlier(expected),
        )
        return Form(grammar, StopReason.TOOL_CALLS, (_CALL_HEADER.pattern,))

    def _final(self, expected: Expected) -> Form:
        answer = expected.constraint or Form(
            from_lark("start: TEXT", f"TEXT: {text_without(*self.tags)}"), None
        )
        header = f"{_CHANNEL}final"
        grammar = from_lark(
            "start: earlier HEADER @final",
            f"HEADER: {literal(header)} {_END_OF_HEADER}",
            *self._earlier(expected),
            final=answer.grammar,
        )
        return Form(grammar, answer.outcome, None if answer.json_after is None else (re.escape(header),))

    def _earlier(self, expected: Expected) -> list[str]:
        """The rules for the messages before the last."""
        channels = ["analysis"] * expected.may_think + ["commentary"] * expected.allows_prose
        if not channels:
            return ['earlier: ""']
        header = any_of(_CHANNEL + channel + _MESSAGE for channel in channels)
        end = literal(f"{_END}{_START}assistant")
        # A model that is kept from its own way on must not find more thoughts the easiest one.
        count = "*" if expected.allows_prose else "?"
        return [f"earlier: MESSAGE{count}", f"MESSAGE: {header} {text_without(*self.tags)} {end}"]


def _read(expected: Expected, arguments: Arguments, text: Scanner) -> Steps[None]:
    """With no grammar, a model may also write to a tool that it was not offered. That is only thought."""
    while (yield from text.ahead(Kind.MARKUP, _CHANNEL, _START, " to=")):
        header = (yield from text.past(Kind.MARKUP, _MESSAGE)) + _MESSAGE
        channel = header.rpartition(_CHANNEL)[2]
        if expected.tools and (call := _CALL_HEADER.search(header)):
            text.calls.append((yield from arguments.read(text, call[1])))
            yield from text.rest(Kind.MARKUP)
        if expected.constraint and channel.startswith("final"):
            break  # its strings may spell tags
        is_preamble = channel.startswith("commentary") and " to=" not in header
        is_prose = is_preamble or channel.startswith("final")
        yield from text.until(Kind.PROSE if is_prose else Kind.REASONING, _END, _START, _CHANNEL)
        yield from text.skip(Kind.MARKUP, _END)
    yield from text.rest(Kind.PROSE)


def _with_printable_default(parameter: Any) -> Any:
    """The template adds the default of a choice to a string, and fails if it is anything else."""
    match parameter:
        case {"default": default} if not isinstance(default, str) and parameter.keys() & {"enum", "oneOf"}:
            return parameter | {"default": as_json(default)}
    return parameter


def _with_one_analysis(message: Message) -> Message:
    if not (message.get("tool_calls") and message.get("reasoning") and message["content"]):
        return message
    return {**message, "content": f"{message['reasoning']}\n\n{message['content']}", "reasoning": ""}


FORMATS = (Harmony(),)
