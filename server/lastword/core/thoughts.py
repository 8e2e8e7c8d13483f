"""Counts the tokens in an answer's thoughts.

A splitter also finds thoughts, but it holds text back and cannot be copied. This knows at each token whether
a thought is open, and is a value, so the engine can try guesses on it.
"""

import math
import re
from typing import NamedTuple

_LONGEST_MARK = 256  # bytes


class ThoughtMarks(NamedTuple):
    opening: re.Pattern[bytes]
    """Matches what opens a thought, in the group `opening`, or else that after which none can open."""
    closing: re.Pattern[bytes]
    recurs: bool


class Thoughts(NamedTuple):
    marks: ThoughtMarks | None
    """None once no more can come."""
    is_open: bool = False
    limit: float = math.inf
    token_count: int = 0
    """Those between the tags, up to `limit`."""
    tail: bytes = b""
    """The end of the text since the last mark."""

    def after(self, token: bytes) -> "Thoughts":
        marks, is_open, limit, count, tail = self
        if not marks:
            return self
        tail += token
        while marks and (mark := (marks.closing if is_open else marks.opening).search(tail)):
            if not (marks.recurs if is_open else mark["opening"]):
                marks = None
            is_open, tail = bool(marks) and not is_open, tail[mark.end() :]
        count += self.is_open and is_open and count < limit
        return Thoughts(marks, is_open, limit, count, tail[-_LONGEST_MARK:])


NO_THOUGHTS = Thoughts(None)


def thought_marks(*, opening: str, too_late: str, closing: str, recurs: bool) -> ThoughtMarks:
    """From regexes. `too_late` may be empty."""
    outside = f"(?P<opening>{opening})|{too_late or '(?!)'}"
    return ThoughtMarks(re.compile(outside.encode()), re.compile(closing.encode()), recurs)
