"""Who gives up a running place and its blocks, when there are too few.

A key's share is the larger of its parts of the places and of the cache. A sequence makes way for another
key's in three cases, none of which the one that made way can then claim against it:

- The other key has nothing running, and its own key keeps something.
- Its own key keeps something, and has a larger share than the other then would.
- It is its key's last, the other key has nothing running, and it has had its turn.

In the last two it makes way for no lower priority. The first gives every key a place, whatever priority the
others ask for.
"""

from collections.abc import Hashable, Iterator

from lastword.engine.generate.sequence import Sequence

TURN_TOKENS = 64
_WORK_PER_WASTE = 4  # a turn is longer by so many tokens for each that taking turns has to compute again


class Shares:
    """Each method takes the running sequences, the oldest first."""

    def __init__(self, places: int, cache_tokens: int) -> None:
        self._places, self._cache_tokens = places, cache_tokens

    def first_to_go(self, running: list[Sequence]) -> Sequence:
        """When answers outgrow the cache."""
        largest = max(_by_key(running).values(), key=self._weight)
        return largest[-1] if len(largest) > 1 else running[-1]

    def making_way(self, running: list[Sequence], waiting: Sequence) -> Iterator[Sequence]:
        """All that `waiting` may displace, in the order in which they would go."""
        held = _by_key(running)
        own = held.pop(waiting.key, [])
        claim = self._share([*own, waiting])
        is_tight = sum(len(each.tokens) for each in (*running, waiting)) > self._cache_tokens
        evicted = len(waiting.tokens) if is_tight else 0

        def must_yield(sequences: list[Sequence]) -> bool:
            last = sequences[-1]
            is_protected = last.request.priority > waiting.request.priority
            if len(sequences) > 1:
                return not own or (not is_protected and self._share(sequences) > claim)
            return not (own or is_protected) and last.computed >= last.turn_end + _WORK_PER_WASTE * evicted

        while yielding := [sequences for sequences in held.values() if sequences and must_yield(sequences)]:
            yield max(yielding, key=self._weight).pop()

    def _weight(self, sequences: list[Sequence]) -> tuple[bool, float]:
        return len(sequences) > 1, self._share(sequences)

    def _share(self, sequences: list[Sequence]) -> float:
        tokens = sum(len(sequence.tokens) for sequence in sequences)
        return max(len(sequences) / self._places, tokens / self._cache_tokens)


def end_of_turn(computed: int, reached: int) -> int:
    """For a sequence that is admitted with so many tokens cached, and that had once reached so many."""
    return max(computed, reached) + TURN_TOKENS + _WORK_PER_WASTE * max(0, reached - computed)


def _by_key(running: list[Sequence]) -> dict[Hashable, list[Sequence]]:
    """Each key's list ends with its first to go: the youngest of its lowest priority."""
    held: dict[Hashable, list[Sequence]] = {}
    for sequence in sorted(running, key=lambda sequence: -sequence.request.priority):
        held.setdefault(sequence.key, []).append(sequence)
    return held
