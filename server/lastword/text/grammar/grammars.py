"""Writes each kind of constraint as a grammar. Translating and compiling it, later, find most faults."""

import json
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from lastword.text.grammar.gbnf.parser import NAMED_TOKEN, RULE
from lastword.text.grammar.lark import any_of
from lastword.text.grammar.schema.notation import Notation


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


def from_schema(schema: Mapping[str, Any] | bool, notation: Notation | None = None) -> Grammar:
    """In JSON it lets an object repeat a key, so its `Form` must say where the JSON is."""
    return Grammar({"schema": schema, **({"notation": asdict(notation)} if notation else {})})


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
