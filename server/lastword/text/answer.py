"""Turns an answer's bytes into text that never has to be taken back.

Two things are held back: an unfinished character, and text that may yet become a stop string.
"""

import codecs
from collections.abc import Sequence

from lastword.text.stops import StopStrings


class AnswerText:
    def __init__(self, stop_strings: Sequence[str]) -> None:
        self.stop_string: str | None = None
        """The one that ended the text, once one has."""
        self._stops = StopStrings(stop_strings) if stop_strings else None
        # The decoder never sees the prompt, so no part of the prompt can reach the answer.
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._possible_stop = ""

    def add(self, data: bytes, *, may_stop: bool = True) -> str:
        """Returns the text that is now certain. Text added without `may_stop` is in no later match."""
        assert self.stop_string is None
        text = self._possible_stop + self._decoder.decode(data)
        if may_stop and self._stops and (match := self._stops.earliest_match(text, len(self._possible_stop))):
            start, self.stop_string = match
            return text[:start]
        return self._hold_back(text, may_stop=may_stop)

    def skip(self, data: bytes, *, may_stop: bool = True) -> None:
        """As `add`, for bytes that are known to complete no stop. Only their end is looked at."""
        self._hold_back(self._possible_stop + self._decoder.decode(data), may_stop=may_stop)

    @property
    def held(self) -> str:
        """The rest of the text if no more bytes come."""
        if self.stop_string is not None:
            return ""
        unfinished, _ = self._decoder.getstate()
        return self._possible_stop + unfinished.decode(errors="replace")

    def _hold_back(self, text: str, *, may_stop: bool) -> str:
        certain = self._stops.start_of_partial_match(text) if may_stop and self._stops else len(text)
        self._possible_stop = text[certain:]
        return text[:certain]
