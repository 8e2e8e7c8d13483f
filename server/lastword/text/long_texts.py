"""The first or last ids of a long text, for about what those alone cost.

A window of the text is tokenized, and widened until the wanted ids are settled: far enough from the cut that
nothing beyond it can change them. Where that never happens, as in one endless word, all of it is tokenized.
"""

import itertools
from dataclasses import dataclass

from lastword.text.stitching import MARGIN_CHARACTERS, MARGIN_TOKENS, all_ids, is_margin
from lastword.text.tokenizer import Tokenizer, Window

WHOLE_CHARACTERS = 1 << 16
"""A text of no more is always tokenized whole. The count of a longer one's tokens may be an estimate."""

_UNIGRAM_CUTS = 24  # more than the characters of a piece
_DIGIT_GROUP = 3
_PROSE_CHARACTERS = 4  # of a token: a text that would fit as prose is not tried in part first


class Reading:
    """The ids that a text starts with, without special tokens. `reach` finds more."""

    def __init__(self, tokenizer: Tokenizer, text: str, whole: list[int] | None = None) -> None:
        self.ids = whole or []
        self.is_whole = whole is not None
        self.count = len(self.ids)
        """Of all its tokens. Until it is whole, an estimate that is above `len(ids)`."""
        self._tokenizer, self._text = tokenizer, text

    def reach(self, count: int) -> None:
        size = _first_size(count)
        while not self.is_whole and len(self.ids) < count:
            if len(self._text) <= max(WHOLE_CHARACTERS, 2 * size, _PROSE_CHARACTERS * count):
                self.ids, self.is_whole = all_ids(self._tokenizer, self._text), True
                self.count = len(self.ids)
            elif self._is_settled(window := self._tokenizer.window(self._text[:size]), size, count):
                self.ids, self.count = window.ids[:count], len(window) * len(self._text) // size
            else:
                size = _next_size(size, window, count)

    def _is_settled(self, window: Window, size: int, count: int) -> bool:
        if len(window) < count + MARGIN_TOKENS or not is_margin(self._text[window.span(count)[1] : size]):
            return False
        # Words are tokenized apart. Inside one, a merge reaches back only through merges of rising rank.
        if window.word(len(window) - 1) > window.word(count) + 1 or self._tokenizer.kind == "BPE":
            return True
        if self._tokenizer.kind != "Unigram" or size * _UNIGRAM_CUTS > len(self._text):
            return False
        # The best path through the whole word passes one of these cuts, and is up to there the best to it.
        shorter = (self._tokenizer.window(self._text[:cut]) for cut in range(size - _UNIGRAM_CUTS, size))
        return all(other.ids[:count] == window.ids[:count] for other in shorter)


@dataclass(frozen=True)
class Ends:
    """How many ids are wanted at each end of a prompt that is too long to be kept whole."""

    first: int
    last: int = 0

    def encode(self, tokenizer: Tokenizer, text: str, *, add_special_tokens: bool = False) -> list[int]:
        """The ids of a text that has no more than those. Of a longer one, zeros may stand for the rest."""
        if len(text) <= WHOLE_CHARACTERS:
            return tokenizer.encode(text, add_special_tokens=add_special_tokens)
        reading = Reading(tokenizer, text)
        reading.reach(self.first + self.last)
        ids = reading.ids if reading.is_whole else self._around_zeros(reading, tokenizer, text)
        return list(tokenizer.frame.ids([ids])) if add_special_tokens else ids

    def _around_zeros(self, reading: Reading, tokenizer: Tokenizer, text: str) -> list[int]:
        last = _last_ids(tokenizer, text, self.last) if self.last else []
        if last is None:
            return all_ids(tokenizer, text)
        return reading.ids[: self.first] + [0] * (reading.count - self.first - self.last) + last


def _last_ids(tokenizer: Tokenizer, text: str, count: int) -> list[int] | None:
    """None if no window settles them."""
    size = _first_size(count)
    while 2 * size < len(text):
        window = tokenizer.window(text[-size:])
        if _is_end_settled(tokenizer, text, window, size, count):
            return window.ids[-count:]
        size = _next_size(size, window, count)
    return None


def _is_end_settled(tokenizer: Tokenizer, text: str, window: Window, size: int, count: int) -> bool:
    first = len(window) - count
    if first < MARGIN_TOKENS or not is_margin(text[-size:][: window.span(first)[0]]):
        return False
    # A run of one token is merged from its start, and digits are grouped from theirs, however far off it is.
    ids = window.ids
    changes = sum(one != other for one, other in itertools.pairwise(ids[:first]))
    if window.word(first) <= 2 and not (tokenizer.kind == "BPE" and changes >= MARGIN_TOKENS):
        return False
    shifted = (tokenizer.window(text[-size + shift :]) for shift in range(1, _DIGIT_GROUP))
    return all(other.ids[-count:] == ids[-count:] for other in shifted)


def _first_size(count: int) -> int:
    return count + 8 * MARGIN_CHARACTERS


def _next_size(size: int, window: Window, count: int) -> int:
    """At the window's rate, with some to spare."""
    wanted = size * (count + count // 8 + 4 * MARGIN_TOKENS) // max(len(window), 1)
    return max(2 * size, min(wanted, 8 * size))
