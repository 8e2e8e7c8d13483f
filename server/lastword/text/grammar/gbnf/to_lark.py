"""Translates GBNF into Lark with the same language.

GBNF has no lexer. llguidance has a greedy one, which never gives back a character that a terminal could take,
so `[a-z]+` as a terminal would swallow the "s" that must follow it. Two cuts into terminals are always safe:
one for the whole grammar, if that is regular, and one for each character. The second is 30 times slower
inside a wide class, so there a run is one terminal wherever that changes nothing.
"""

import graphlib
from collections.abc import Collection, Iterator, Mapping

from lastword.text.grammar.gbnf.parser import (
    ROOT,
    Character,
    Choice,
    Expression,
    Reference,
    Repeat,
    Rules,
    Series,
    Token,
    read_rules,
)
from lastword.text.grammar.gbnf.runs import greedy_loops
from lastword.text.grammar.lark import either, literal, repeated


def gbnf_as_lark(text: str, token_ids: Mapping[str, int], end_ids: Collection[int]) -> str:
    """No negated token matches one of `end_ids`, which would end the answer."""
    return _Writer(_used(read_rules(text, token_ids)), end_ids).lark()


class _Writer:
    def __init__(self, rules: Rules, end_ids: Collection[int]) -> None:
        self._rules = rules
        self._end_ids = end_ids
        self._is_regular = _is_regular(rules)
        self._loops = {} if self._is_regular else greedy_loops(rules)
        # In Lark, a name in capitals is a terminal's.
        self._prefix = "RULE" if self._is_regular else "rule"
        self._names = {name: f"{self._prefix}_{index}" for index, name in enumerate(rules)}
        self._parts: dict[int, str] = {}
        self._lines: list[str] = []

    def lark(self) -> str:
        rules = [f"{self._names[name]}: {self._written(body)}" for name, body in self._rules.items()]
        return "\n".join([f"start: {self._names[ROOT]}", *rules, *self._lines])

    def _written(self, expression: Expression) -> str:
        match expression:
            case Character([(first, last)]) if first == last:
                return literal(chr(first))
            case Character():
                return f"/{_class(expression)}/"
            case Token(ranges, is_negated):
                ids = [f"{first}-{last}" for first, last in ranges]
                return (
                    f"<[^{','.join([*ids, *map(str, self._end_ids)])}]>"
                    if is_negated
                    else f"<[{','.join(ids)}]>"
                )
            case Reference(name):
                return self._names[name]
            case Series(items):
                return " ".join(map(self._written, items)) or '""'
        return self._part(expression)

    def _part(self, expression: Choice | Repeat) -> str:
        """It gets a rule of its own, since Lark limits nesting and a loop may be among its own options."""
        if id(expression) not in self._parts:
            name = self._parts[id(expression)] = f"{self._prefix}_{len(self._names) + len(self._parts)}"
            self._lines.append(f"{name}: {self._body(expression)}")
        return self._parts[id(expression)]

    def _body(self, expression: Choice | Repeat) -> str:
        if isinstance(expression, Choice):
            return " | ".join(map(self._written, expression.options))
        item, least = self._written(expression.item), expression.least
        if not (loop := self._loops.get(expression)):
            return repeated(item, least, expression.most)
        options = either([f"/{_class(loop.character)}+/", *map(self._written, loop.others)])
        return f"{repeated(item, least, least)} {options}*"


def _class(character: Character) -> str:
    return "[" + "".join(rf"\x{{{first:x}}}-\x{{{last:x}}}" for first, last in character.ranges) + "]"


def _used(rules: Rules) -> Rules:
    used, waiting = {}, [ROOT]
    while waiting:
        if (name := waiting.pop()) not in used:
            used[name] = rules[name]
            waiting += _names_in(rules[name])
    return used


def _is_regular(rules: Rules) -> bool:
    try:
        graphlib.TopologicalSorter({name: _names_in(body) for name, body in rules.items()}).prepare()
    except graphlib.CycleError:
        return False
    return not any(isinstance(leaf, Token) for body in rules.values() for leaf in _leaves(body))


def _names_in(expression: Expression) -> list[str]:
    return [leaf.name for leaf in _leaves(expression) if isinstance(leaf, Reference)]


def _leaves(expression: Expression) -> Iterator[Expression]:
    match expression:
        case Series(parts) | Choice(parts):
            for part in parts:
                yield from _leaves(part)
        case Repeat(item):
            yield from _leaves(item)
        case _:
            yield expression
