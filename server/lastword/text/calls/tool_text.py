"""Keeps the part of a prompt that shows many tools, since an agent sends the same ones at every turn.

A hundred real tools are some 40,000 tokens, and rendering and tokenizing them would be most of a turn's work.
So the conversation is rendered with two stand-in tools, whose text is then exchanged for the real ones'.
Both texts come from a fixed question, so no prompt depends on which came before it.
"""

import itertools
import json
import operator
from array import array
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from lastword.core.errors import Refusal
from lastword.core.lru import Lru
from lastword.text.chat_template import TRIALS, ChatTemplate, Message
from lastword.text.long_texts import WHOLE_CHARACTERS, Ends
from lastword.text.marks import secret_mark

Render = Callable[[Sequence[Message], Sequence[Message]], str]
"""From messages and tools to a prompt."""

_FEW_CHARACTERS = 8 << 10  # for which the two further renderings would not pay
_CACHE_BYTES = 8 << 20
_NEIGHBOURS = 64  # characters
_MARK = secret_mark()


def _tool(name: str, key: str, kind: str) -> Message:
    parameters = {
        "type": "object",
        "properties": {key: {"type": kind, "description": key}},
        "required": [key],
    }
    return {"type": "function", "function": {"name": name, "description": key, "parameters": parameters}}


_STAND_INS = (_tool(f"_{_MARK}_a", f"_{_MARK}_", "string"), _tool(f"_{_MARK}_b", f"_{_MARK}_", "string"))


class _Exchange(NamedTuple):
    stand_ins: str
    tools: str

    def parts(self, prompt: str) -> tuple[str, str] | None:
        """What comes before the stand-ins and after them, if they are there once, and as for the question."""
        before, found, after = prompt.partition(self.stand_ins) if self.stand_ins else ("", "", "")
        return (before, after) if found and _MARK not in before + after else None


class ToolText:
    def __init__(self, template: ChatTemplate, trial: Render) -> None:
        """`trial` gives nothing for messages that are refused."""
        self._template = template
        self._is_separable = _is_separable(trial)
        self._exchanges = Lru[_Exchange](_CACHE_BYTES, lambda exchange: 2 * sum(map(len, exchange)))
        self._ids = Lru["array[int]"](_CACHE_BYTES, lambda ids: ids.itemsize * len(ids))

    def encode(
        self,
        prompt: Callable[[Sequence[Message]], str],
        tools: Sequence[Message],
        render: Render,
        settings: Any,
        ends: Ends | None,
        scope: str,
    ) -> list[int]:
        """The ids of `prompt(tools)`, which uses `render`. `settings` is all else that `render` reads.

        Text is shared only within a `scope`, or a quick answer would tell what another caller has sent.
        """
        if self._is_separable and len(listed := json.dumps(tools)) > _FEW_CHARACTERS:
            exchange = self._exchanges.get(
                json.dumps([scope, settings]) + listed, lambda: _exchange(render, tools)
            )
            if parts := exchange.parts(prompt(_STAND_INS)):
                return self._tokenize(parts[0], exchange.tools, parts[1], ends, scope)
        return self._template.tokenize(prompt(tools), ends)

    def _tokenize(self, before: str, tools: str, after: str, ends: Ends | None, scope: str) -> list[int]:
        """A tokenizer starts afresh at a control token, so the text between two always has the same ids."""
        text, tokenize = before + tools + after, self._template.tokenize
        control_starts, offset = self._template.tokenizer.control_starts, len(before) + len(tools)
        start = max(control_starts(before), default=0)
        end = offset + next(control_starts(after), len(after))
        has_long_message = end - start - len(tools) > WHOLE_CHARACTERS  # of which only `ends` may be wanted
        if has_long_message or not (self._is_seam(text, start) and self._is_seam(text, end)):
            return tokenize(text, ends)
        middle = text[start:end]
        kept = self._ids.get(json.dumps(scope) + middle, lambda: array("i", tokenize(middle)))
        return [*tokenize(text[:start], ends), *kept, *tokenize(text[end:], ends)]

    def _is_seam(self, text: str, index: int) -> bool:
        """Some control tokens take the white space before them, or need a word's boundary."""
        left, right = text[max(0, index - _NEIGHBOURS) : index], text[index : index + _NEIGHBOURS]
        tokenize = self._template.tokenize
        return tokenize(left) + tokenize(right) == tokenize(left + right)


def _exchange(render: Render, tools: Sequence[Message]) -> _Exchange:
    try:
        short, long = (render(TRIALS["user"], each) for each in (_STAND_INS, tools))
    except Refusal:
        return _Exchange("", "")
    start = _common_length(short, long)
    short, long = short[start:], long[start:]
    end = _common_length(reversed(short), reversed(long))
    return _Exchange(short[: len(short) - end], long[: len(long) - end])


def _common_length(first: Iterable[str], second: Iterable[str]) -> int:
    return sum(itertools.takewhile(bool, map(operator.eq, first, second)))


def _is_separable(render: Render) -> bool:
    """Not if the template looks a call's tool up, for instance to print an argument's type."""
    tools = [_tool("probe", "key", "integer")]
    exchange = _exchange(render, tools)
    parts = exchange.parts(render(TRIALS["tool"], _STAND_INS))
    return parts is not None and exchange.tools.join(parts) == render(TRIALS["tool"], tools)
