"""The calls of Qwen3-Coder, and of Qwen3.5 and its successors.

<tool_call>
<function=NAME>
<parameter=KEY>
a string with no quotes, or any other value as JSON
</parameter>
</function>
</tool_call>
"""

from lastword.core.markup import Kind
from lastword.text.calls.arguments import Arguments
from lastword.text.calls.format import Tools
from lastword.text.calls.tagged import Tagged
from lastword.text.grammar.grammars import Grammar
from lastword.text.grammar.lark import literal
from lastword.text.grammar.schema.notation import Notation
from lastword.text.markup import Scanner, Steps

_CALL, _END_OF_CALL, _FUNCTION = "<tool_call>", "</tool_call>", "<function="
_TRIAL_CALL = f"{_CALL}\n{_FUNCTION}probe>\n<parameter=key>\nprobe_value\n</parameter>\n</function>\n"


class QwenXml(Tagged):
    tags = (_CALL, _END_OF_CALL)
    openers: tuple[str, ...] = (_CALL,)
    interrupts_thoughts = True
    notation = Notation(
        opening=">",
        before_key="\n<parameter=",
        after_key=">\n",
        after_value="</parameter>",
        closing="\n</function>",
    )

    def is_used_in(self, trial_prompt: str) -> bool:
        return _TRIAL_CALL in trial_prompt and self.thought.is_mentioned_in(trial_prompt)

    def calls(self, tools: Tools, before: str, *, several: bool) -> Grammar:
        function, close = map(literal, (f"\n{_FUNCTION}", f"\n{_END_OF_CALL}"))
        # A model that starts a line in order to write prose must not find another call its only way on.
        more = f"(GAP? {literal(_CALL)} {function} call)* GAP?" if several else ""
        return self.with_tools(
            tools,
            literal,
            f"start: (tag {function} {'| no_tag' * (_FUNCTION in self.openers)}) call {more}",
            f"tag[lazy]: {before} {literal(_CALL)}",
            f"no_tag[lazy]: {before} {literal(_FUNCTION)}",
            f"call: tool {close}",
            r"GAP: /\n\n?/",
        )

    def read_calls(self, text: Scanner, arguments: Arguments) -> Steps[None]:
        while True:
            yield from text.until(Kind.MARKUP, _FUNCTION)
            text.give(Kind.TOOL_CALL, len(_FUNCTION))
            name = yield from text.until(Kind.TOOL_CALL, ">")
            text.calls.append((yield from arguments.read(text, name)))


class QwenCoder(QwenXml):
    """It never thinks, and at times leaves out the first `<tool_call>`."""

    openers = (_CALL, _FUNCTION)

    def is_used_in(self, trial_prompt: str) -> bool:
        return _TRIAL_CALL in trial_prompt and not self.thought.is_mentioned_in(trial_prompt)


FORMATS = (QwenXml(), QwenCoder())
