"""Guesses a sequence's next tokens from what followed its last few tokens before.

A step computes the guesses too, and each one stands only if the sampler then draws it. So a draft changes
when tokens come, and never which. The drafter checks its guess against every token whether or not that guess
was run, so it learns at no cost when drafting does not pay.
"""

import itertools
import math
from collections.abc import Iterable

MAX_DRAFT_TOKENS = 11

_MATCH_LENGTHS = (5, 3, 2)
_LEARNING_RATE = 0.2
_FIRST_HIT_RATE = 0.3


class Drafter:
    def __init__(self, tokens: Iterable[int]) -> None:
        self._history = "".join(map(chr, tokens))  # a string, for the speed of `rfind`
        self._hit_rate = _FIRST_HIT_RATE
        self._source: int | None = None
        """Where in the history the next token is expected to be copied from."""

    def add(self, token_id: int) -> None:
        self._history += chr(token_id)
        if self._source is not None:
            is_hit = self._history[self._source] == self._history[-1]
            self._hit_rate += _LEARNING_RATE * (is_hit - self._hit_rate)
            self._source = self._source + 1 if is_hit else None
        if self._source is None:
            self._source = self._after_last_match()

    def draft(self, most: int, least_chance: float) -> list[int]:
        """The guesses that have at least `least_chance` of standing, with all those before them."""
        if self._source is None or self._hit_rate < least_chance:
            return []
        count = min(most, int(math.log(least_chance) / math.log(min(self._hit_rate, 0.99))))
        # A match that reaches the history's end is a loop, and is expected to go round again.
        guesses = itertools.cycle(self._history[self._source : self._source + count])
        return [ord(guess) for guess in itertools.islice(guesses, count)]

    def _after_last_match(self) -> int | None:
        for length in _MATCH_LENGTHS:
            if (start := self._history.rfind(self._history[-length:], 0, -1)) >= 0:
                return start + length
        return None
