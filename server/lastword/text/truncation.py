"""Cuts a pair as sentence-transformers does."""

from lastword.text.long_texts import Reading


def shares(first: int, second: int, room: int) -> tuple[int, int]:
    """The shorter half has up to half of the room, and the longer one the rest."""
    shorter = min(first, second, room // 2)
    return (shorter, room - shorter) if first <= second else (room - shorter, shorter)


def kept_of_pair(first: Reading, second: Reading, room: int) -> tuple[int, int]:
    """How many ids of each half are kept. Reads no further than it takes to know."""
    halves = (first, second)
    for half in halves:
        half.reach(room + 1)
    if len(first.ids) + len(second.ids) <= room:
        return len(first.ids), len(second.ids)
    # An odd place goes to the longer half, so the shorter has to be read to its end.
    while room % 2 and not (shorter := min(halves, key=lambda half: (len(half.ids), half.is_whole))).is_whole:
        shorter.reach(4 * len(shorter.ids))
    return shares(len(first.ids), len(second.ids), room)
