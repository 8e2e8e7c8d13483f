"""Closes a thought that has reached its limit, by allowing no token but those that close it."""

import codecs
import copy
from collections.abc import Callable, Collection, Sequence

import numpy as np

from lastword.core.constraint import Constraint, ConstraintError, TokenIds
from lastword.core.endings import StopReason
from lastword.core.thoughts import Thoughts
from lastword.text.grammar.vocabulary import Vocabulary

_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


class ThoughtLimit:
    """A Constraint. It goes around the answer's grammar, if there is one, which must allow the `closings`."""

    def __init__(
        self,
        thoughts: Thoughts,
        closings: Sequence[str],
        grammar: Constraint | None,
        vocabulary: Vocabulary,
        token_bytes: Callable[[int], bytes],
    ) -> None:
        self._thoughts, self._grammar, self._token_bytes = thoughts, grammar, token_bytes
        self._closings = [vocabulary(closing.encode()) for closing in closings]
        self._continuation_ids = np.unique(vocabulary.bytewise(_CONTINUATION_BYTES))
        self._due = self._closings if self._is_over_limit else []
        """What is left of each closing that the answer may be in."""

    @property
    def is_free(self) -> bool:
        return not (self._grammar or self._due or self._is_over_limit)

    @property
    def is_finished(self) -> bool:
        return bool(self._grammar and self._grammar.is_finished)

    @property
    def outcome(self) -> StopReason | None:
        return self._grammar.outcome if self._grammar else None

    def allowed_ids(self, stops: Collection[int]) -> TokenIds:
        if self._due:
            return np.unique([token_ids[0] for token_ids in self._due])
        if not self._grammar:
            return self._continuation_ids
        allowed = self._grammar.allowed_ids(stops)
        return np.intersect1d(allowed, self._continuation_ids) if self._is_over_limit else allowed

    def accept(self, token_id: int) -> None:
        rests = [token_ids[1:] for token_ids in self._due if token_ids[0] == token_id]
        if self._due and not rests:
            raise ConstraintError(f"the id {token_id} goes on with a thought that has reached its limit")
        if self._grammar:
            self._grammar.accept(token_id)
        self._thoughts = self._thoughts.after(self._token_bytes(token_id))
        self._due = rests if all(rests) else []
        # A character that has been begun is finished first.
        if not self._due and self._is_over_limit and not _ends_inside_character(self._thoughts.tail):
            self._due = self._closings

    def copy(self) -> "ThoughtLimit":
        twin = copy.copy(self)
        twin._grammar = self._grammar.copy() if self._grammar else None
        return twin

    @property
    def _is_over_limit(self) -> bool:
        return self._thoughts.is_open and self._thoughts.token_count == self._thoughts.limit


def _ends_inside_character(text: bytes) -> bool:
    _, whole = codecs.utf_8_decode(text, "replace", False)
    return whole < len(text)
