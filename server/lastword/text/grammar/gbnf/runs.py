"""Finds the loops of a GBNF grammar in which a run of characters can be taken greedily.

In `( [^"\\\\] | escape )*` a run of the class may be one terminal, provided that nothing else in the grammar
could match one of its characters at that point. To see that, the grammar is read as a finite automaton, which
forgets large counts and where a rule was called from. It so finds too many rivals, and never too few.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from lastword.text.grammar.gbnf.parser import (
    ROOT,
    Character,
    Choice,
    Expression,
    Ranges,
    Reference,
    Repeat,
    Rules,
    Series,
)

_MOST_COPIES = 8
_MOST_WORK = 300_000  # the sets of states can grow exponentially, and without runs a grammar is only slower


@dataclass(frozen=True)
class Loop:
    """What a repeat with no upper limit repeats: one character of a class, or else one of the others."""

    character: Character
    others: tuple[Expression, ...]


@dataclass(eq=False)
class _State:
    following: list["_State"] = field(default_factory=list)
    ranges: Ranges = ()
    """The first bytes of the characters that take it to the following states. With none, nothing need."""


def greedy_loops(rules: Rules) -> dict[Repeat, Loop]:
    automaton = _Automaton(rules)
    contested: set[_State] = set()
    met: set[frozenset[_State]] = set()
    waiting, work = [[automaton.start]], 0
    while waiting:
        reached = _reached(waiting.pop())
        if (work := work + len(reached)) > _MOST_WORK:
            return {}
        for rivals in _by_byte(reached) - met:
            met.add(rivals)
            contested.update(rivals if len(rivals) > 1 else ())
            waiting.append([after for state in rivals for after in state.following])
    return {repeat: loop for repeat, (state, loop) in automaton.loops.items() if state not in contested}


class _Automaton:
    def __init__(self, rules: Rules) -> None:
        self.loops: dict[Repeat, tuple[_State, Loop]] = {}
        self._rules = rules
        self._entries = {name: _State() for name in rules}
        self._exits = {name: _State() for name in rules}
        self._hubs: dict[Repeat, tuple[_State, _State]] = {}
        for name, body in rules.items():
            self._entries[name].following.append(self._before(body, self._exits[name]))
        self.start = self._entries[ROOT]

    def _before(self, expression: Expression, after: _State) -> _State:
        """The state from which `expression` leads to `after`."""
        match expression:
            case Character(ranges):
                return _State([after], tuple((_lead(first), _lead(last)) for first, last in ranges))
            case Reference() if character := self._character(expression):
                return self._before(character, after)
            case Reference(name):
                self._exits[name].following.append(after)
                return self._entries[name]
            case Series(items):
                for item in reversed(items):
                    after = self._before(item, after)
                return after
            case Choice(options):
                return _State([self._before(option, after) for option in options])
            case Repeat():
                if expression not in self._hubs:
                    end = _State()
                    self._hubs[expression] = (start := _State()), end
                    start.following.append(self._repeat(expression, end))
                start, end = self._hubs[expression]
                end.following.append(after)
                return start
        return _State([after], ((0, 0xFF),))  # a token, whose text may begin with anything

    def _repeat(self, repeat: Repeat, after: _State) -> _State:
        is_short = repeat.least == repeat.most and repeat.least <= _MOST_COPIES
        if is_short and (character := self._character(repeat.item)):
            return self._before(Series((character,) * repeat.least), after)
        again = _State([after])
        if repeat.most is None and (loop := self._loop(repeat.item)):
            self.loops[repeat] = (run := self._before(loop.character, again)), loop
            again.following += [run, *(self._before(other, again) for other in loop.others)]
            # The copies that must come are not part of the run.
            return self._repeat(Repeat(repeat.item, 1, repeat.least), again) if repeat.least else again
        once = self._before(repeat.item, again)
        if repeat.most is None or repeat.most > 1:
            again.following.append(once)
        return once if repeat.least else _State([once, after])

    def _character(self, expression: Expression) -> Character | None:
        """If that is all it is. Such a rule is copied, so that the digits of an escape contest no run."""
        options = self._options(expression, set())
        loop = self._loop(expression) if all(isinstance(option, Character) for option in options) else None
        return loop.character if loop else None

    def _loop(self, item: Expression) -> Loop | None:
        options = list(self._options(item, set()))
        ranges = [each for option in options if isinstance(option, Character) for each in option.ranges]
        others = tuple(option for option in options if not isinstance(option, Character))
        return Loop(Character(tuple(ranges)), others) if ranges else None

    def _options(self, expression: Expression, opened: set[str]) -> Iterator[Expression]:
        match expression:
            case Choice(options):
                for option in options:
                    yield from self._options(option, opened)
            case Reference(name) if name not in opened:
                opened.add(name)
                yield from self._options(self._rules[name], opened)
            case _:
                yield expression


def _reached(states: list[_State]) -> set[_State]:
    reached: set[_State] = set()
    while states:
        if (state := states.pop()) not in reached:
            reached.add(state)
            states += [] if state.ranges else state.following
    return reached


def _by_byte(states: Iterable[_State]) -> set[frozenset[_State]]:
    """For each byte, the states that take it."""
    takers = defaultdict(set)
    for state in states:
        for first, last in state.ranges:
            for byte in range(first, last + 1):
                takers[byte].add(state)
    return set(map(frozenset, takers.values()))


def _lead(code: int) -> int:
    """The lexer reads UTF-8, and decides at a character's first byte whether a run goes on."""
    return chr(code).encode()[0]
