"""The ways in which models write calls: the grammar that holds a call to its tool, and how to read one."""

import re
from collections.abc import Mapping, Sequence
from typing import Protocol

from lastword.text.grammar.grammars import Grammar, from_lark
from lastword.text.grammar.lark import ANYTHING, any_of, literal
from lastword.text.markup import CALL, END_OF_CALL, LEAD, PYTHON_TAG

_CALL = re.compile(r'"name": "(?P<name>[^"]+)", "(?:arguments|parameters)": (?P<arguments>.*)\}\Z', re.DOTALL)

Tools = Mapping[str, Grammar]
"""The grammar of each tool's arguments, by its name."""


class CallFormat(Protocol):
    @property
    def tag(self) -> str:
        """What opens a call in the middle of prose, if anything does."""

    def starts(self, names: Sequence[str] = ()) -> tuple[str, ...]:
        """How an answer that is a call begins. The tools' `names` help to tell it from an answer in JSON."""

    def prose(self) -> Grammar:
        """Any text with no call in it."""

    def calls(self, tools: Tools, *, several: bool, after_prose: bool) -> Grammar: ...


class Hermes:
    """Also Qwen's: a line of `{"name": ..., "arguments": ...}` between `<tool_call>` and `</tool_call>`."""

    tag = CALL

    def starts(self, names: Sequence[str] = ()) -> tuple[str, ...]:
        return (CALL,)

    def prose(self) -> Grammar:
        return from_lark("start: PROSE", f"PROSE: {ANYTHING} & ~({ANYTHING} {literal(CALL)} {ANYTHING})")

    def calls(self, tools: Tools, *, several: bool, after_prose: bool) -> Grammar:
        newline, name, close = map(literal, ("\n", '\n{"name":', f"}}\n{END_OF_CALL}"))
        # A model that starts a line in order to write prose must not find another call its only way on.
        more = f"({newline} {literal(CALL)} call)* {newline}?" if several else ""
        return _with_tools(
            tools,
            "arguments",
            f"start: opening call {more}",
            f"opening[lazy]: {ANYTHING if after_prose else ''} {literal(CALL)}",
            f"call: {name} tool {close}",
        )


class Llama:
    """Llama 3's: the whole answer is one `{"name": ..., "parameters": ...}`, perhaps after a tag."""

    tag = ""
    _OPENINGS = ('{"name":', '{"type": "function", "name":')

    def starts(self, names: Sequence[str] = ()) -> tuple[str, ...]:
        rests = [_head(name, "parameters") for name in names] or [""]
        return PYTHON_TAG, *(opening + rest for opening in self._OPENINGS for rest in rests)

    def prose(self) -> Grammar:
        call = f"/{LEAD}/ {any_of(self.starts())} {ANYTHING}"
        return from_lark("start: PROSE", f"PROSE: {ANYTHING} & ~({call})")

    def calls(self, tools: Tools, *, several: bool, after_prose: bool) -> Grammar:
        lead = f"/{LEAD}/" if after_prose else ""
        opening = f"OPENING: {lead} {literal(PYTHON_TAG)}? {any_of(self._OPENINGS)}"
        return _with_tools(tools, "parameters", 'start: OPENING tool "}"', opening)


def read_call(text: str) -> tuple[str, str]:
    """The tool's name, and its arguments exactly as the model wrote them."""
    match = _CALL.search(text)
    assert match, "a grammar has held it to this shape"
    return match["name"], match["arguments"]


def _with_tools(tools: Tools, key: str, *rules: str) -> Grammar:
    """Each schema is a grammar of its own, so that its `$ref`s have the root that its author meant."""
    choices = (f"{literal(_head(name, key))} @tool_{index}" for index, name in enumerate(tools))
    parts = {f"tool_{index}": arguments for index, arguments in enumerate(tools.values())}
    return from_lark(*rules, f"tool: {' | '.join(choices)}", **parts)


def _head(name: str, key: str) -> str:
    return f' "{name}", "{key}": '
