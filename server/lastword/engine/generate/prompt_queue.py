"""The order in which prompts are served, whether they wait or are partly computed.

1. The highest priority. One that has been overtaken MAX_OVERTAKES times counts as the highest. For a key
   with nothing running, each step that a higher priority takes is such a time.
2. The key that has used the least.
3. Within a key, answers that were set aside, and then the prompt with the fewest steps left.

The oldest prompt of each key gets as many tokens as all that pass it, so a long one is never starved.
"""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass

from lastword.engine.generate.decoder import StepCosts
from lastword.engine.generate.sequence import Sequence
from lastword.engine.generate.tower import Encodings
from lastword.engine.ledger import Ledger

MAX_OVERTAKES = 32


@dataclass
class _Ticket:
    overtakes: int = 0
    owed: int = 0
    """While it is its key's oldest, how many more tokens the others have had than it has."""


class PromptQueue:
    def __init__(self, costs: StepCosts, ledger: Ledger, encodings: Encodings) -> None:
        self._costs = costs
        self._ledger = ledger
        self._encodings = encodings
        self._tickets: dict[
            Sequence, _Ticket
        ] = {}  # of answers too, which may be set aside; the oldest first

    def add(self, sequence: Sequence) -> None:
        self._tickets[sequence] = _Ticket()

    def remove(self, sequence: Sequence) -> None:
        del self._tickets[sequence]

    @property
    def has_one_key(self) -> bool:
        return len({sequence.key for sequence in self._tickets}) == 1

    def is_overdue(self, sequence: Sequence) -> bool:
        return self._tickets[sequence].overtakes >= MAX_OVERTAKES

    def in_order(self) -> list[Sequence]:
        prompts = list(filter(_has_prompt, self._tickets))
        highest = max((sequence.request.priority for sequence in prompts), default=0)

        def rank(sequence: Sequence) -> tuple[float, ...]:
            priority = highest if self.is_overdue(sequence) else sequence.request.priority
            return -priority, self._ledger[sequence.key], self._rank_within_key(sequence)

        return sorted(prompts, key=rank)

    def note_admission(self, admitted: Sequence, without_room: Collection[Sequence]) -> None:
        """`without_room` were ahead of it."""
        for sequence, ticket in self._tickets.items():
            if sequence is admitted:
                break
            is_outranked = sequence.request.priority < admitted.request.priority
            ticket.overtakes += _has_prompt(sequence) and (is_outranked or sequence in without_room)

    def note_step(self, token_counts: Mapping[Sequence, int]) -> None:
        """Takes the step's prompts, before they are computed."""
        oldest: dict[tuple[Hashable, int], Sequence] = {}
        for sequence in self._tickets:
            if sequence in token_counts or _has_prompt(sequence):
                oldest.setdefault((sequence.key, sequence.request.priority), sequence)
        for sequence, count in token_counts.items():
            first = oldest[sequence.key, sequence.request.priority]
            ticket = self._tickets[first]
            ticket.owed = max(0, ticket.owed - count) if sequence is first else ticket.owed + count

        lowest = min(sequence.request.priority for sequence in token_counts)
        served = {sequence.key for sequence in self._tickets if sequence.is_running}
        for (key, priority), first in oldest.items():
            self._tickets[first].overtakes += priority < lowest and key not in served

    def _rank_within_key(self, sequence: Sequence) -> int:
        if sequence.has_started and not sequence.is_running:
            return -2
        if self.is_overdue(sequence) or self._tickets[sequence].owed >= self._costs.step_tokens:
            return -1
        return int(sequence.gap + self._encodings.cost_left(sequence)) // self._costs.shared_step_tokens


def _has_prompt(sequence: Sequence) -> bool:
    return not sequence.is_running or sequence.gap > 1
