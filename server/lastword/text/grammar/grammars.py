"""Writes each kind of constraint as a grammar. Translating and compiling it, later, find most faults."""

import json
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from lastword.text.grammar.gbnf.parser import NAMED_TOKEN, RULE
from lastword.text.grammar.lark import ANYTHING, any_of, literal
from lastword.text.markup import END_OF_THOUGHT, LEAD, THOUGHT


@dataclass(frozen=True)
class Grammar:
    own: Mapping[str, Any]
    parts: Mapping[str, "Grammar"] = field(default_factory=dict)
    """Those that it names, as `@name`."""

    @property
    def source(self) -> str:
        return json.dumps(self._flattened("answer"))

    def _flattened(self, name: str) -> list[Mapping[str, Any]]:
        inner = (entry for name, part in self.parts.items() for entry in part._flattened(name))
        return [{"name": name, **self.own}, *inner]


def from_lark(*lines: str, **parts: Grammar) -> Grammar:
    return Grammar({"lark_grammar": "\n".join(lines)}, parts)


def from_schema(schema: Mapping[str, Any] | bool) -> Grammar:
    """It lets an object repeat a key, so its `Form` must say where the JSON is."""
    return Grammar({"schema": schema})


def from_regex(pattern: str) -> Grammar:
    from llguidance import regex_to_lark

    return from_lark(f"start: /{regex_to_lark(pattern, use_ascii='d')}/")


def from_choices(choices: Iterable[str]) -> Grammar:
    return from_lark("start: CHOICE", f"CHOICE: {any_of(choices)}")


def from_lark_or_gbnf(text: str, token_id: Callable[[str], int | None], end_ids: Collection[int]) -> Grammar:
    if not RULE.search(text):
        return from_lark(text)
    token_ids = {name: token_id(name) for name in NAMED_TOKEN.findall(text)}
    return Grammar({"gbnf": text, "token_ids": token_ids, "end_ids": sorted(end_ids)})


def after_lead(answer: Grammar) -> Grammar:
    return from_lark(f"start: /{LEAD}/ @after_lead", after_lead=answer)


def after_thought(answer: Grammar, *, is_open: bool) -> Grammar:
    """The blank line is forced, so that no white space could be either markup or the answer's."""
    blank_line = literal("\n\n")
    opening = "" if is_open else f"/{LEAD}/ {literal(THOUGHT)}"
    return from_lark(
        f"start: thought {blank_line} @after_thought",
        f"thought[lazy]: {opening} {ANYTHING} {literal(END_OF_THOUGHT)}",
        after_thought=answer,
    )
