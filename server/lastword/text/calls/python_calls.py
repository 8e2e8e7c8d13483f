"""Formats in which a call is written as in Python: `name(key=value, ...)`."""

from lastword.core.markup import Kind
from lastword.text.calls.arguments import Arguments
from lastword.text.calls.format import Tools
from lastword.text.calls.tagged import Tagged
from lastword.text.grammar.grammars import Grammar
from lastword.text.grammar.lark import any_of, literal
from lastword.text.grammar.schema.notation import Notation
from lastword.text.markup import Scanner, Steps


class PythonCalls(Tagged):
    notation = Notation(opening="(", after_key="=", closing=")")
    before_calls = ""
    """What follows the opener."""
    separators: tuple[str, ...]
    after_calls: str

    def calls(self, tools: Tools, before: str, *, several: bool) -> Grammar:
        more = "(SEPARATOR tool)*" * several
        return self.with_tools(
            tools,
            literal,
            f"start: opening {literal(self.before_calls)} tool {more} {literal(self.after_calls)}",
            self.opening(before),
            f"SEPARATOR: {any_of(self.separators)}",
        )

    def read_calls(self, text: Scanner, arguments: Arguments) -> Steps[None]:
        yield from text.past(Kind.MARKUP, self.openers[0] + self.before_calls)
        while True:
            name = yield from text.until(Kind.TOOL_CALL, "(")
            text.calls.append((yield from arguments.read(text, name)))
            if not (yield from text.skip(Kind.MARKUP, *self.separators)):
                return
