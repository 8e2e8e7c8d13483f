"""Cuts a text or a pair as sentence-transformers does: from the end, keeping every special token."""

import itertools
from collections.abc import Sequence

from lastword.core.requests import Text


def truncated(text: Text, parts: Sequence[int | None], limit: int) -> Text:
    """`parts` has, for each token, 0 or 1 for its half of a pair, or None if the tokenizer added it."""
    allowed = shares(parts.count(0), parts.count(1), room=limit - parts.count(None))
    seen = (itertools.count(), itertools.count())
    kept = [part is None or next(seen[part]) < allowed[part] for part in parts]
    return Text(
        tuple(itertools.compress(text.token_ids, kept)),
        text.type_ids and tuple(itertools.compress(text.type_ids, kept)),
        truncated_count=kept.count(False),
    )


def shares(first: int, second: int, room: int) -> tuple[int, int]:
    """The shorter half has up to half of the room, and the longer one the rest."""
    shorter = min(first, second, room // 2)
    return (shorter, room - shorter) if first <= second else (room - shorter, shorter)
