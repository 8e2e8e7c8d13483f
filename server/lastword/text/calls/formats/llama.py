"""Llama 3's calls."""

import re
from collections.abc import Sequence

from lastword.text.calls.format import Tools
from lastword.text.calls.json_calls import NAME, JsonCalls
from lastword.text.grammar.grammars import Grammar
from lastword.text.grammar.lark import ANYTHING, any_of, literal
from lastword.text.markup import LEAD

_PYTHON_TAG = "<|python_tag|>"
_OPENINGS = (NAME, '{"type": "function", "name":')


class Llama(JsonCalls):
    """The whole answer is one `{"name": ..., "parameters": ...}`, perhaps after a tag."""

    tags = (_PYTHON_TAG,)
    openers = ()
    arguments_key = "parameters"
    # The reader decides at the space after the colon, and no token reaches from inside the key to there.
    decided_by = re.compile(b', "parameters"')

    def is_used_in(self, trial_prompt: str) -> bool:
        return '{"name": "probe", "parameters": {"key": "probe_value"}}' in trial_prompt

    def starts(self, names: Sequence[str] = ()) -> tuple[str, ...]:
        rests = [*map(self.after_name_key, names)] or [""]
        return _PYTHON_TAG, *(opening + rest for opening in _OPENINGS for rest in rests)

    def prose(self) -> str:
        return f"{ANYTHING} & ~(/{LEAD}/ {any_of(self.starts())} {ANYTHING})"

    def calls(self, tools: Tools, before: str, *, several: bool) -> Grammar:
        lead = f"/{LEAD}/" if before else ""
        opening = f"OPENING: {lead} {literal(_PYTHON_TAG)}? {any_of(_OPENINGS)}"
        return self.with_tools(tools, self.head, 'start: OPENING tool "}"', opening)


FORMATS = (Llama(),)
