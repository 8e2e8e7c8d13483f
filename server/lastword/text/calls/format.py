"""What a call format is: the grammar that holds a call to its tool, and how to read the call."""

import re
from collections.abc import Mapping, Sequence
from typing import Protocol

from lastword.text.grammar.grammars import Grammar, from_lark
from lastword.text.grammar.lark import literal

_CALL = re.compile(r'"name": "(?P<name>[^"]+)", "(?:arguments|parameters)": (?P<arguments>.*)\}\Z', re.DOTALL)

Tools = Mapping[str, Grammar]
"""The grammar of each tool's arguments, by its name."""


class CallFormat(Protocol):
    @property
    def tag(self) -> str:
        """What opens a call in the middle of prose, if anything does."""

    def is_used_in(self, trial_prompt: str) -> bool:
        """Whether a template wrote this format, when it showed `probe` being called with `{"key": "k"}`."""

    def starts(self, names: Sequence[str] = ()) -> tuple[str, ...]:
        """How an answer that is a call begins. The tools' `names` help to tell it from an answer in JSON."""

    def prose(self) -> Grammar:
        """Any text with no call in it."""

    def calls(self, tools: Tools, *, several: bool, after_prose: bool) -> Grammar: ...


def read_call(text: str) -> tuple[str, str]:
    """The tool's name, and its arguments exactly as the model wrote them."""
    match = _CALL.search(text)
    assert match, "a grammar has held it to this shape"
    return match["name"], match["arguments"]


def with_tools(tools: Tools, key: str, *rules: str) -> Grammar:
    """Each schema is a grammar of its own, so that its `$ref`s have the root that its author meant."""
    choices = (f"{literal(call_head(name, key))} @tool_{index}" for index, name in enumerate(tools))
    parts = {f"tool_{index}": arguments for index, arguments in enumerate(tools.values())}
    return from_lark(*rules, f"tool: {' | '.join(choices)}", **parts)


def call_head(name: str, key: str) -> str:
    return f' "{name}", "{key}": '
