"""Looks for stop strings in a text that grows, at a cost for each character that does not grow with them.

An automaton would do that too, but building one takes an object for each character of each stop. Here the
stops are only sorted, so that one bisection finds the single stop that is worth comparing.
"""

import bisect
import functools
from collections.abc import Iterable


class StopStrings:
    def __init__(self, stops: Iterable[str]) -> None:
        self._stops = sorted(stops)
        self._longest = max(map(len, self._stops), default=0)
        self._firsts = {stop[0] for stop in self._stops}
        self._lasts = {stop[-1] for stop in self._stops}

    def earliest_match(self, text: str, searched: int) -> tuple[int, str] | None:
        """Its start, and the stop. None ends in the first `searched` characters.

        Of two that start together the shorter wins, so the order of the stops never matters.
        """
        if not any(self._ends_at(text, end) for end in range(searched + 1, len(text) + 1)):
            return None
        return min((start, stop) for stop in self._stops if (start := text.find(stop)) >= 0)

    def start_of_partial_match(self, text: str) -> int:
        """Where the longest end of `text` that begins a stop starts, or the text's length.

        What comes before that is never asked about again, so each character is passed over once.
        """
        for start in range(max(0, len(text) - self._longest + 1), len(text)):
            if text[start] in self._firsts:
                place = bisect.bisect_left(self._stops, end := text[start:])
                if place < len(self._stops) and self._stops[place].startswith(end):
                    return start
        return len(text)

    def _ends_at(self, text: str, end: int) -> bool:
        if text[end - 1] not in self._lasts:
            return False
        backwards = text[max(0, end - self._longest) : end][::-1]
        place = bisect.bisect_right(self._backwards, backwards)
        return place > 0 and backwards.startswith(self._backwards[place - 1])

    @functools.cached_property
    def _backwards(self) -> list[str]:
        """Sorted, and without any that ends with another, which would come between that one and a text."""
        kept: list[str] = []
        for stop in sorted(stop[::-1] for stop in self._stops):
            if not (kept and stop.startswith(kept[-1])):
                kept.append(stop)
        return kept
