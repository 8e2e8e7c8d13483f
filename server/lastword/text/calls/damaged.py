"""Shows an earlier call as it was written, where its arguments are cut short or are no JSON object.

Templates need an object, so they are given one with a mark in it, and the text then takes its place.
"""

import re
from collections.abc import Callable, Sequence

from lastword.text.chat_template import Message
from lastword.text.marks import secret_mark

_MARK = secret_mark()
_KEY = "arguments"
# In a notation other than JSON, the text stays the value of that one key.
_STAND_IN = re.compile(rf'\{{"{_KEY}": "{_MARK}(\d{{7}})"\}}|{_MARK}(\d{{7}})')


def with_stand_ins(messages: Sequence[Message]) -> tuple[list[Message], list[str]]:
    """Also gives the texts that were taken out: those `arguments` that are strings."""
    texts: list[str] = []

    def mended(call: Message) -> Message:
        if not isinstance(text := call["function"]["arguments"], str):
            return call
        texts.append(text)
        return {**call, "function": {**call["function"], "arguments": {_KEY: f"{_MARK}{len(texts) - 1:07}"}}}

    return [
        {**each, "tool_calls": [*map(mended, each["tool_calls"])]} if each.get("tool_calls") else each
        for each in messages
    ], texts


def restored(prompt: str, texts: Sequence[str], as_plain_text: Callable[[str], str]) -> str:
    if not texts:
        return prompt
    return _STAND_IN.sub(lambda mark: as_plain_text(texts[int(mark[1] or mark[2])]), prompt)
