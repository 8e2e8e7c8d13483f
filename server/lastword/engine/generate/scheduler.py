"""Decides which tokens each step computes, and has the cache make room for them.

- Answers in progress get their token first; what is left of the step's budget goes to prompts, oldest first.
- Prompts also share a number of rows of logits, which bounds the memory that scoring one takes.
- A step with no prompt in it may also compute drafts, in blocks that nobody needs.
- A sequence is admitted only if the cache has room for its known tokens, and nobody skips it meanwhile.
- It also waits while another computes a prefix of its own.
- When an answer outgrows a pool, the youngest sequence gives its blocks back and is recomputed later.
- So is one whose tokens a shift has moved, or that has outgrown LongRoPE's short frequencies.
"""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from lastword.engine.cache.layout import CacheLayout
from lastword.engine.cache.manager import CacheManager
from lastword.engine.generate.decoder import StepCosts
from lastword.engine.generate.sequence import Sequence

MAX_OVERTAKES = 32
"""Once this many later arrivals have gone ahead of an item, no more can."""

Item = TypeVar("Item")


@dataclass(frozen=True)
class Limits:
    context_length: int
    max_sequences: int
    draft_tokens: int = 0
    """The most for one sequence in one step."""
    short_length: int | None = None
    """With LongRoPE, the longest sequence that takes the short frequencies."""


@dataclass(frozen=True)
class Plan:
    token_counts: dict[Sequence, int]
    has_prompt: bool
    preempted: list[Sequence]
    faults: dict[Sequence, Exception]
    """Those that could not be planned for. They are in no step, and must be removed."""


class Scheduler:
    def __init__(self, cache: CacheLayout, costs: StepCosts, limits: Limits) -> None:
        assert cache.longest(limits.context_length) == limits.context_length, "one sequence must always fit"
        assert cache.can_rewind or not limits.draft_tokens
        self.cache = CacheManager(cache)
        self.waiting: FairQueue[Sequence] = FairQueue()
        self.running: list[Sequence] = []  # the oldest first
        self._costs = costs
        self._limits = limits

    def add(self, sequence: Sequence) -> None:
        self._give_lease(sequence)
        self.waiting.add(sequence, sequence.request.priority)

    def plan(self) -> Plan:
        preempted = self._make_room()
        faults: dict[Sequence, Exception] = {}
        counts = {sequence: 1 for sequence in self.running if sequence.gap == 1}
        answering = len(counts)
        budget = self._costs.shared_step_tokens if answering else self._costs.step_tokens
        prompts = (sequence for sequence in self.running[:] if sequence.gap > 1)
        rows = self._costs.prompt_rows
        while budget > 0 and rows and (sequence := next(prompts, None) or self._admit(faults)):
            cost, within_rows = self._token_cost(sequence), sequence.first_wanted + rows - sequence.computed
            counts[sequence] = min(self._prefill_room(sequence), math.ceil(budget / cost), within_rows)
            budget -= math.ceil(counts[sequence] * cost)
            rows -= sequence.rows_in(counts[sequence])
        return Plan(counts, len(counts) > answering, preempted, faults)

    def fit(self, sequence: Sequence, draft: list[int]) -> list[int]:
        """As much of a draft as the cache has room for, in the step that was just planned."""
        if not self._reserve(sequence, len(draft)):
            return []
        return draft[: self.cache.room(sequence.lease, sequence.computed) - 1]

    def record(self, sequence: Sequence, token_count: int) -> None:
        sequence.computed += token_count
        self.cache.commit(sequence.lease, sequence.tokens, sequence.computed)

    def remove(self, sequence: Sequence, *, keep_cached: bool) -> None:
        self.cache.release(sequence.lease, keep_cached=keep_cached)
        (self.running if sequence in self.running else self.waiting).remove(sequence)

    def start_again(self, sequence: Sequence) -> None:
        """Takes a running sequence's blocks, and has it recomputed before any other is admitted."""
        self.running.remove(sequence)
        self.cache.release(sequence.lease)
        self._give_lease(sequence)
        self.waiting.put_back(sequence)

    def _give_lease(self, sequence: Sequence) -> None:
        scope = sequence.request.cache_scope, sequence.is_long
        sequence.lease, sequence.computed = self.cache.lease(scope, sequence.tokens, sequence.checkpoints), 0

    def _prefill_room(self, sequence: Sequence) -> int:
        """The next in the queue is looked at now, since a recurrent layer cannot go back for a snapshot."""
        if successor := next(iter(self.waiting), None):
            self._will_share(sequence, successor)
        return min(sequence.gap, self.cache.room(sequence.lease, sequence.computed))

    def _token_cost(self, sequence: Sequence) -> float:
        cost = min(1 + self._costs.of_attention(sequence.computed), self._costs.dearest_token)
        return cost + self._costs.row_cost if sequence.unscored else cost

    def _reserve(self, sequence: Sequence, guesses: int = 0) -> bool:
        return self.cache.reserve(sequence.lease, len(sequence.tokens) + guesses)

    def _make_room(self) -> list[Sequence]:
        """Gives each running sequence blocks for its known tokens, at the cost of the youngest."""
        preempted: list[Sequence] = []
        served = 0
        while served < len(self.running):
            if self._reserve(self.running[served]):
                served += 1
                continue
            preempted.append(self.running[-1])
            self.start_again(self.running[-1])
        return preempted

    def _admit(self, faults: dict[Sequence, Exception]) -> Sequence | None:
        sequence = next(iter(self.waiting), None)
        if sequence is None or len(self.running) == self._limits.max_sequences:
            return None
        try:
            if not self._find_room(sequence):
                return None
        except Exception as error:
            faults[sequence] = error
            return None
        self.waiting.remove(sequence)
        self.running.append(sequence)
        return sequence

    def _find_room(self, sequence: Sequence) -> bool:
        if any(self._will_share(other, sequence) for other in self.running):
            return False
        sequence.computed = self.cache.match(sequence.lease, sequence.first_wanted)
        if not (has_room := self._reserve(sequence)):
            self.cache.release(sequence.lease)
        return has_room

    def _will_share(self, running: Sequence, waiting: Sequence) -> bool:
        return running.gap > 1 and self.cache.promise(
            running.lease, running.computed, waiting.lease, waiting.first_wanted
        )


@dataclass
class _Place(Generic[Item]):
    item: Item
    priority: int
    overtakes_left: int


class FairQueue(Generic[Item]):
    """Orders by priority, then by arrival, and starves nobody."""

    def __init__(self) -> None:
        self._places: deque[_Place[Item]] = deque()

    def __len__(self) -> int:
        return len(self._places)

    def __iter__(self) -> Iterator[Item]:
        return (place.item for place in self._places)

    def add(self, item: Item, priority: int) -> None:
        index = len(self._places)
        for place in reversed(self._places):
            if place.priority >= priority or not place.overtakes_left:
                break
            place.overtakes_left -= 1
            index -= 1
        self._places.insert(index, _Place(item, priority, MAX_OVERTAKES))

    def put_back(self, item: Item) -> None:
        """For work that had already begun: it goes first and stays there."""
        self._places.appendleft(_Place(item, 0, overtakes_left=0))

    def remove(self, item: Item) -> None:
        del self._places[next(index for index, other in enumerate(self) if other is item)]
