"""Gemma 4's calls, and its channel for thoughts."""

from lastword.core.markup import Kind
from lastword.text.calls.arguments import Arguments
from lastword.text.calls.format import Tools
from lastword.text.calls.shown_schema import Keywords, spelt_out
from lastword.text.calls.tagged import Tagged
from lastword.text.calls.thought import Thought
from lastword.text.grammar.grammars import Grammar
from lastword.text.grammar.lark import literal
from lastword.text.grammar.schema.notation import Notation
from lastword.text.markup import Scanner, Steps

_CALL, _END_OF_CALL, _QUOTE = "<|tool_call>", "<tool_call|>", '<|"|>'


class Gemma(Tagged):
    """`<|tool_call>call:name{key:<|"|>text<|"|>,other:[1,true]}<tool_call|>` for each call."""

    tags = (_CALL, _END_OF_CALL, _QUOTE)
    end_tags = ("<|tool_response>", "<turn|>")
    openers = (_CALL,)
    thought = Thought("<|channel>", "<channel|>", channel="thought", recurs=True)
    interrupts_thoughts = True
    notation = Notation(opening="{", after_key=":", closing="}", quote=_QUOTE)

    def is_used_in(self, trial_prompt: str) -> bool:
        return f"{_CALL}call:probe{{key:{_QUOTE}probe_value" in trial_prompt

    def shown(self, schema: Keywords) -> Keywords:
        return spelt_out(schema, _for_template)

    def with_generation_prompt(self, prompt: str) -> str:
        """If words came with the last calls, the templates end the turn and open no other."""
        return prompt + "<|turn>model\n" * prompt.endswith("<turn|>\n")

    def calls(self, tools: Tools, before: str, *, several: bool) -> Grammar:
        return self.with_tools(
            tools,
            literal,
            f"start: opening call {f'({literal(_CALL)} call)*' * several}",
            self.opening(before),
            f'call: "call:" tool {literal(_END_OF_CALL)}',
        )

    def read_calls(self, text: Scanner, arguments: Arguments) -> Steps[None]:
        while True:
            yield from text.past(Kind.MARKUP, _CALL)
            yield from text.past(Kind.TOOL_CALL, "call:")
            name = yield from text.until(Kind.TOOL_CALL, "{")
            text.calls.append((yield from arguments.read(text, name)))


def _for_template(schema: Keywords) -> Keywords:
    """It prints no `oneOf`, and takes the keywords of an object with no `properties` for its properties."""
    match schema:
        case {"oneOf": [*branches]} if "type" not in schema:
            types = [each.get("type") for each in branches if isinstance(each, dict)]
            names = [*dict.fromkeys(name for name in types if isinstance(name, str))]
            if len(names) == 1:
                return _for_template(schema | {"type": names[0]})
            return schema | {"type": names} if names else schema
        case {"type": "object"} if "properties" not in schema:
            has_values = isinstance(schema.get("additionalProperties"), dict)
            words = ["type", "description", "required", "nullable", *["additionalProperties"] * has_values]
            return {word: schema[word] for word in words if word in schema}
    return schema


FORMATS = (Gemma(),)
