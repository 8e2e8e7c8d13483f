"""Decides which tokens each step computes, and owns the blocks that they go into.

- Answers in progress get their token first; what is left of the step's budget goes to prompts, oldest first.
- Prompts also share a number of rows of logits, which bounds the memory that scoring one takes.
- A step with no prompt in it also computes the drafts that are likely enough to be worth their rows.
- A sequence is admitted only if blocks for all its known tokens are there, and nobody skips it meanwhile.
- When an answer outgrows the pool, the youngest sequence gives its blocks back and is recomputed later.
- A shift moves tokens to other positions, so it too is followed by recomputing.
"""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from lastword.engine.cache.pool import BlockPool, CacheLayout, Lease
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


@dataclass(frozen=True)
class Plan:
    token_counts: dict[Sequence, int]
    drafts: dict[Sequence, list[int]]
    preempted: list[Sequence]
    faults: dict[Sequence, Exception]
    """Those that could not be planned for. They are in no step, and must be removed."""


class Scheduler:
    def __init__(self, cache: CacheLayout, costs: StepCosts, limits: Limits) -> None:
        assert limits.context_length <= cache.token_capacity, "one sequence must always fit"
        self.pool = BlockPool(cache.block_count, cache.block_tokens)
        self.waiting: FairQueue[Sequence] = FairQueue()
        self.running: list[Sequence] = []  # the oldest first
        self._cache = cache
        self._costs = costs
        self._limits = limits

    def add(self, sequence: Sequence) -> None:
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
            counts[sequence] = min(sequence.gap, math.ceil(budget / cost), within_rows)
            budget -= math.ceil(counts[sequence] * cost)
            rows -= sequence.rows_in(counts[sequence])
        drafts = {}
        if self._limits.draft_tokens and len(counts) == answering:
            for sequence in list(counts):
                try:
                    drafts[sequence] = self._draft(sequence, answering)
                except Exception as error:
                    faults[sequence] = error
                    del counts[sequence]
        return Plan(counts, drafts, preempted, faults)

    def record(self, sequence: Sequence, token_count: int) -> None:
        sequence.computed += token_count
        if self._cache.is_paged:
            self.pool.publish(sequence.lease, sequence.tokens, sequence.computed)

    def remove(self, sequence: Sequence, *, keep_cached: bool) -> None:
        if not keep_cached:
            self.pool.unpublish(sequence.lease)
        self.pool.release(sequence.lease)
        (self.running if sequence in self.running else self.waiting).remove(sequence)

    def start_again(self, sequence: Sequence) -> None:
        """Takes a running sequence's blocks, and has it recomputed before any other is admitted."""
        self.running.remove(sequence)
        self.pool.release(sequence.lease)
        sequence.computed = 0
        self.waiting.put_back(sequence)

    def _token_cost(self, sequence: Sequence) -> float:
        cost = min(1 + sequence.computed / self._costs.doubling_depth, self._costs.dearest_token)
        return cost + self._costs.row_cost if sequence.unscored else cost

    def _draft(self, sequence: Sequence, answering: int) -> list[int]:
        """A guess costs one row. If it stands, it saves its sequence's share of a whole step."""
        break_even = answering / (answering + self._costs.fixed_cost)
        draft = sequence.drafter.draft(min(self._limits.draft_tokens, sequence.room - 1), break_even)
        blocks = self._cache.blocks_for(len(sequence.tokens) + len(draft))
        return draft if self.pool.extend(sequence.lease, blocks) else []

    def _make_room(self) -> list[Sequence]:
        """Gives each running sequence blocks for its known tokens, at the cost of the youngest."""
        preempted: list[Sequence] = []
        served = 0
        while served < len(self.running):
            sequence = self.running[served]
            if self.pool.extend(sequence.lease, self._cache.blocks_for(len(sequence.tokens))):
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
            lease = self._lease_for(sequence)
        except Exception as error:
            faults[sequence] = error
            return None
        if lease is None:
            return None
        sequence.lease, sequence.computed = lease, lease.cached_count * self._cache.block_tokens
        self.waiting.remove(sequence)
        self.running.append(sequence)
        return sequence

    def _lease_for(self, sequence: Sequence) -> Lease | None:
        if self._cache.is_paged and any(self._is_about_to_share(other, sequence) for other in self.running):
            return None
        reusable, blocks = (
            sequence.tokens[: sequence.first_wanted],
            self._cache.blocks_for(len(sequence.tokens)),
        )
        return self.pool.lease(sequence.request.cache_scope, reusable, blocks)

    def _is_about_to_share(self, other: Sequence, sequence: Sequence) -> bool:
        """Whether `other` is computing a block of prompt that `sequence` could use after this step."""
        end = (other.lease.cached_count + 1) * self._cache.block_tokens
        return (
            other.gap > 1
            and end <= sequence.first_wanted
            and other.request.cache_scope == sequence.request.cache_scope
            and other.tokens[:end] == sequence.tokens[:end]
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
