"""Hermes' calls."""

from collections.abc import Sequence

from lastword.text.calls.format import Tools, with_tools
from lastword.text.grammar.grammars import Grammar, from_lark
from lastword.text.grammar.lark import ANYTHING, literal
from lastword.text.markup import CALL, END_OF_CALL


class Hermes:
    """Also Qwen's: a line of `{"name": ..., "arguments": ...}` between `<tool_call>` and `</tool_call>`."""

    tag = CALL

    def is_used_in(self, trial_prompt: str) -> bool:
        return CALL in trial_prompt and '"arguments": {"key": "k"}' in trial_prompt

    def starts(self, names: Sequence[str] = ()) -> tuple[str, ...]:
        return (CALL,)

    def prose(self) -> Grammar:
        return from_lark("start: PROSE", f"PROSE: {ANYTHING} & ~({ANYTHING} {literal(CALL)} {ANYTHING})")

    def calls(self, tools: Tools, *, several: bool, after_prose: bool) -> Grammar:
        newline, name, close = map(literal, ("\n", '\n{"name":', f"}}\n{END_OF_CALL}"))
        # A model that starts a line in order to write prose must not find another call its only way on.
        more = f"({newline} {literal(CALL)} call)* {newline}?" if several else ""
        return with_tools(
            tools,
            "arguments",
            f"start: opening call {more}",
            f"opening[lazy]: {ANYTHING if after_prose else ''} {literal(CALL)}",
            f"call: {name} tool {close}",
        )


FORMAT = Hermes()
