"""Formats in which a call is written as in Python: `name(key=value, ...)`."""

from lastword.core.markup import Kind
from lastword.text.calls.arguments import Arguments
from lastword.text.calls.format import Tools
from lastword.text.calls.tagged import Tagged
from lastword.text.grammar.grammars import Grammar
from lastword.text.grammar.lark import any_of, literal, text_without
from lastword.text.grammar.schema.notation import Notation
from lastword.text.markup import Scanner, Steps


class PythonCalls(Tagged):
    notation = Notation(opening="(", after_key="=", closing=")")
    before_calls = ""
    """What follows the opener."""
    separators: tuple[str, ...]
    endings: tuple[str, ...]
    prose_follows = False
    """Whether these models go on after their calls, to say what they are doing."""

    def calls(self, tools: Tools, before: str, *, several: bool) -> Grammar:
        more = "(SEPARATOR tool)*" * several
        after = "AFTER" * bool(self.prose_follows and before and several)
        return self.with_tools(
            tools,
            literal,
            f"start: opening {literal(self.before_calls)} tool {more} ENDING {after}",
            self.opening(before),
            f"SEPARATOR: {any_of(self.separators)}",
            f"ENDING: {any_of(self.endings)}",
            f"AFTER: {text_without(*self.tags)}",
        )

    def read_calls(self, text: Scanner, arguments: Arguments) -> Steps[None]:
        yield from text.past(Kind.MARKUP, self.openers[0] + self.before_calls)
        while True:
            name = yield from text.until(Kind.TOOL_CALL, "(")
            text.calls.append((yield from arguments.read(text, name)))
            if (yield from text.skip(Kind.MARKUP, *self.endings, *self.separators)) in self.endings:
                yield from text.rest(Kind.PROSE)
