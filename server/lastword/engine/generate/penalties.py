"""Repetition, presence and frequency penalties. The counts are kept up, so no token recounts the answer."""

from array import array
from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lastword.core.requests import Sampling
from lastword.engine.generate.decoder import Logits

_HUGE = 1e30  # divided by any temperature that is not greedy, it still fits a float32


class Arithmetic(Protocol):
    """In place, for distinct ids. Only this grows with an answer, so kernels/penalize.c has it too."""

    def penalize_repeats(self, logits: Logits, ids: "array[int]", penalty: float) -> None: ...
    def penalize_counts(
        self, logits: Logits, ids: "array[int]", counts: "array[int]", each: float, once: float
    ) -> None: ...


class NumpyArithmetic:
    def penalize_repeats(self, logits: Logits, ids: "array[int]", penalty: float) -> None:
        seen = np.array(ids)
        values = logits[seen].astype(np.float64)
        logits[seen] = bounded(np.where(values > 0, values / penalty, values * penalty))

    def penalize_counts(
        self, logits: Logits, ids: "array[int]", counts: "array[int]", each: float, once: float
    ) -> None:
        seen = np.array(ids)
        logits[seen] = bounded(logits[seen] - each * np.array(counts, np.float64) - once)


class Penalties:
    def __init__(self, sampling: Sampling, arithmetic: Arithmetic | None = None) -> None:
        self._sampling = sampling
        self._arithmetic = arithmetic or NumpyArithmetic()
        self._repetition = min(max(sampling.repetition_penalty, 1 / _HUGE), _HUGE)
        self._each, self._once = bounded([sampling.frequency_penalty, sampling.presence_penalty]).tolist()
        self._repeats_matter = sampling.repetition_penalty != 1
        self._counts_matter = bool(sampling.presence_penalty or sampling.frequency_penalty)
        self._tokens: list[int] = []
        self._in_window, self._in_answer = _Tally(self._tokens), _Tally(self._tokens)

    def __bool__(self) -> bool:
        return self._repeats_matter or self._counts_matter

    def apply(self, logits: Logits, tokens: Sequence[int], answered: int, guesses: Sequence[int]) -> None:
        """In place. `tokens` only ever grow, and `guesses` are taken to follow them for this call alone."""
        self._tokens += [*tokens[len(self._tokens) :], *guesses]
        self._count(len(tokens) + len(guesses), prompt_length=len(tokens) - answered)
        self._penalize(logits)
        if guesses:
            self._count(len(tokens), prompt_length=len(tokens) - answered)
            del self._tokens[len(tokens) :]

    def _count(self, end: int, prompt_length: int) -> None:
        if self._repeats_matter:
            window = self._sampling.repetition_window
            self._in_window.cover(0 if window is None else max(0, end - window), end)
        if self._counts_matter:
            self._in_answer.cover(prompt_length, end)

    def _penalize(self, logits: Logits) -> None:
        if self._repeats_matter:
            self._arithmetic.penalize_repeats(logits, self._in_window.ids, self._repetition)
        if self._counts_matter:
            tally = self._in_answer
            self._arithmetic.penalize_counts(logits, tally.ids, tally.counts, self._each, self._once)


class _Tally:
    """The distinct ids in a span of some tokens, and how often each comes."""

    def __init__(self, tokens: list[int]) -> None:
        self.ids, self.counts = array("q"), array("q")
        self._tokens = tokens
        self._places: dict[int, int] = {}
        self._start = self._end = 0

    def cover(self, start: int, end: int) -> None:
        """Moves the span, at the cost of the tokens that enter or leave it."""
        tokens, old_start, old_end = self._tokens, self._start, self._end
        for token_id in tokens[old_start : min(start, old_end)] + tokens[max(end, old_start) : old_end]:
            self._remove(token_id)
        for token_id in tokens[start : min(old_start, end)] + tokens[max(old_end, start) : end]:
            self._add(token_id)
        self._start, self._end = start, end

    def _add(self, token_id: int) -> None:
        place = self._places.setdefault(token_id, len(self.ids))
        if place == len(self.ids):
            self.ids.append(token_id)
            self.counts.append(0)
        self.counts[place] += 1

    def _remove(self, token_id: int) -> None:
        place = self._places[token_id]
        self.counts[place] -= 1
        if not self.counts[place]:  # the last id takes its place
            self._places[self.ids[-1]] = place
            self.ids[place], self.counts[place] = self.ids[-1], self.counts[-1]
            del self._places[token_id], self.ids[-1], self.counts[-1]


def bounded(values: ArrayLike) -> NDArray[np.float64]:
    return np.clip(np.asarray(values, np.float64), -_HUGE, _HUGE)
