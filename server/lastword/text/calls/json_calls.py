"""Formats in which a call is a JSON object, with the tool's name and then its arguments."""

import json
from typing import Any

from lastword.core.markup import Kind
from lastword.text.calls.arguments import Arguments, read_json_object
from lastword.text.calls.format import Tools
from lastword.text.calls.tagged import Tagged
from lastword.text.grammar.grammars import Grammar
from lastword.text.grammar.lark import literal
from lastword.text.markup import Scanner, Steps

NAME = '{"name":'


class JsonCalls(Tagged):
    arguments_key = "arguments"

    def after_name_key(self, name: str) -> str:
        return f' "{name}", "{self.arguments_key}": '

    def head(self, name: str) -> str:
        return literal(self.after_name_key(name))

    def read_calls(self, text: Scanner, arguments: Arguments) -> Steps[None]:
        while True:
            yield from text.until(Kind.MARKUP, "{")
            yield from text.past(Kind.TOOL_CALL, '"name": "')
            name = yield from text.past(Kind.TOOL_CALL, '"')
            yield from text.until(Kind.TOOL_CALL, "{")
            call = yield from arguments.read(text, name)
            yield from read_json_object(text, depth=1)
            text.calls.append(call)


class JsonList(JsonCalls):
    """The calls are one list, with no tag after it."""

    after_arguments = ""
    """An expression for any further keys of a call."""

    def calls(self, tools: Tools, before: str, *, several: bool) -> Grammar:
        return self.with_tools(
            tools,
            self.head,
            rf'start: opening /[ \n]?\[/ call {"(/, ?/ call)*" * several} "]"',
            self.opening(before),
            f'call: {literal(NAME)} tool {self.after_arguments} "}}"',
        )


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
