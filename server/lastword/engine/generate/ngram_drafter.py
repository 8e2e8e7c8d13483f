"""Guesses that what followed a sequence's last few tokens before will follow them again.

It checks its guess against every token, whether or not that guess was run, so it learns at no cost.
"""

import math
from collections.abc import Collection

from lastword.engine.generate.drafts import ChanceCorrection, Draft, Guess, StepEstimate
from lastword.engine.generate.sequence import Sequence

_MATCH_LENGTHS = (1, 2, 3, 4, 6, 8, 16, 32)
_EVEN_ODDS_LENGTH, _ODDS_POWER = 3.3, 1.5  # fitted to chats, stories and rewritten passages


class NgramDrafter:
    def __init__(self) -> None:
        self._matchers: dict[Sequence, _Matcher] = {}

    def guess(self, step: StepEstimate, drafts: Collection[Draft]) -> list[Guess | None]:
        return [self._matcher_of(draft.sequence).guess(draft.guesses) for draft in drafts]

    def forget(self, sequence: Sequence) -> None:
        self._matchers.pop(sequence, None)

    def _matcher_of(self, sequence: Sequence) -> "_Matcher":
        if sequence not in self._matchers:
            self._matchers[sequence] = _Matcher(sequence.tokens)
        self._matchers[sequence].catch_up(sequence.tokens)
        return self._matchers[sequence]


class _Matcher:
    def __init__(self, tokens: list[int]) -> None:
        self._history = _as_text(tokens)
        self._correction = ChanceCorrection()
        self._source, self._length = _longest_match(self._history)
        """Where the next token is expected to be copied from, and how many tokens match before that."""

    def catch_up(self, tokens: list[int]) -> None:
        for token_id in tokens[len(self._history) :]:
            self._add(chr(token_id))

    def guess(self, guesses: list[int]) -> Guess | None:
        """Only for a draft that has followed the match so far."""
        # A match that reaches the history's end is a loop, and is expected to go round again.
        end = self._source + len(guesses) + 1
        expected = self._history[self._source : end] + (drafted := _as_text(guesses))
        if not self._length or not expected.startswith(drafted):
            return None
        chance = self._correction.chance(_usual_chance(self._length + len(guesses)))
        return Guess(ord(expected[len(guesses)]), chance)

    def _add(self, token: str) -> None:
        is_hit = False
        if self._length:
            is_hit = self._history[self._source] == token
            self._correction.learn(_usual_chance(self._length), is_hit)
        self._history += token
        if is_hit:
            self._source, self._length = self._source + 1, self._length + 1
        else:
            self._source, self._length = _longest_match(self._history)


def _longest_match(history: str) -> tuple[int, int]:
    """Where the latest earlier copy of the history's end stops, and its length, which is 0 for none."""
    match = 0, 0
    for length in _MATCH_LENGTHS:
        if (start := history.rfind(history[-length:], 0, -1)) < 0:
            break
        match = start + length, length
    return match


def _usual_chance(match_length: int) -> float:
    odds = math.pow(match_length / _EVEN_ODDS_LENGTH, _ODDS_POWER)
    return odds / (1 + odds)


def _as_text(token_ids: list[int]) -> str:
    """For the speed of `rfind`."""
    return "".join(map(chr, token_ids))
