"""Llama 3's calls."""

from collections.abc import Sequence

from lastword.text.calls.format import Tools, call_head, with_tools
from lastword.text.grammar.grammars import Grammar, from_lark
from lastword.text.grammar.lark import ANYTHING, any_of, literal
from lastword.text.markup import LEAD, PYTHON_TAG


class Llama:
    """Llama 3's: the whole answer is one `{"name": ..., "parameters": ...}`, perhaps after a tag."""

    tag = ""
    _OPENINGS = ('{"name":', '{"type": "function", "name":')

    def is_used_in(self, trial_prompt: str) -> bool:
        return '{"name": "probe", "parameters": {"key": "k"}}' in trial_prompt

    def starts(self, names: Sequence[str] = ()) -> tuple[str, ...]:
        rests = [call_head(name, "parameters") for name in names] or [""]
        return PYTHON_TAG, *(opening + rest for opening in self._OPENINGS for rest in rests)

    def prose(self) -> Grammar:
        call = f"/{LEAD}/ {any_of(self.starts())} {ANYTHING}"
        return from_lark("start: PROSE", f"PROSE: {ANYTHING} & ~({call})")

    def calls(self, tools: Tools, *, several: bool, after_prose: bool) -> Grammar:
        lead = f"/{LEAD}/" if after_prose else ""
        opening = f"OPENING: {lead} {literal(PYTHON_TAG)}? {any_of(self._OPENINGS)}"
        return with_tools(tools, "parameters", 'start: OPENING tool "}"', opening)


FORMAT = Llama()
