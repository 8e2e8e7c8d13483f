"""Decides which tokens each step computes, and has the cache make room for them.

- Answers in progress get their token first. The step's budget goes to prompts, in `prompt_queue.py`'s order.
- Prompts also share a number of rows of logits, which bounds the memory that scoring one takes.
- A prompt that has come to an image spends its part of the budget on the tower instead (`tower.py`).
- A step with no prompt in it may also compute drafts, in blocks that nobody needs.
- A sequence is admitted only if there is a place, and room in the cache for its known tokens. Other keys'
  sequences may have to make way (`shares.py`). Failing that, only keys with nothing running may skip it.
- It also waits while another computes a prefix of its own.
- When an answer outgrows a pool, a young sequence gives its blocks back and is recomputed later.
- So is one whose tokens a shift has moved, or that has outgrown LongRoPE's short frequencies.
"""

import math
from dataclasses import dataclass, field

from lastword.engine.cache.layout import CacheLayout
from lastword.engine.cache.manager import CacheManager
from lastword.engine.cache.prefixes import Worth
from lastword.engine.generate.decoder import StepCosts
from lastword.engine.generate.prompt_queue import PromptQueue
from lastword.engine.generate.sequence import Sequence
from lastword.engine.generate.shares import Shares, end_of_turn
from lastword.engine.generate.tower import Encodings, Tower
from lastword.engine.ledger import Ledger

_KEYS_TRIED = 8  # once so many have found no room, a step looks no further


@dataclass(frozen=True)
class Limits:
    context_length: int
    max_sequences: int
    draft_tokens: int = 0
    """The most for one sequence in one step."""
    short_length: int | None = None
    """With LongRoPE, the longest sequence that takes the short frequencies."""


@dataclass
class Plan:
    token_counts: dict[Sequence, int] = field(default_factory=dict)
    piece_counts: dict[Sequence, int] = field(default_factory=dict)
    """Of the tower's work, for sequences that have no tokens in this step."""
    admitted: list[Sequence] = field(default_factory=list)
    has_prompt: bool = False
    preempted: list[Sequence] = field(default_factory=list)
    faults: dict[Sequence, Exception] = field(default_factory=dict)
    """Those that could not be planned for. They are in no step, and must be removed."""


class Scheduler:
    def __init__(
        self, cache: CacheLayout, costs: StepCosts, limits: Limits, tower: Tower | None = None
    ) -> None:
        assert cache.longest(limits.context_length) == limits.context_length, "one sequence must always fit"
        assert cache.can_rewind or not limits.draft_tokens
        self.cache = CacheManager(cache)
        self.ledger = Ledger(costs.step_tokens)
        self.encodings = Encodings(tower)
        self._queue = PromptQueue(costs, self.ledger, self.encodings)
        self._shares = Shares(limits.max_sequences, cache.token_capacity)
        self._running: list[Sequence] = []  # the oldest first
        self._costs = costs
        self._limits = limits

    def add(self, sequence: Sequence) -> None:
        self.encodings.check(sequence)
        self._give_lease(sequence)
        self._queue.add(sequence)

    def plan(self) -> Plan:
        plan = Plan()
        self._make_room(plan)
        plan.token_counts = {sequence: 1 for sequence in self._running if sequence.gap == 1}
        if prompts := self._plan_prompts(plan):
            self._queue.note_step(prompts)
            plan.has_prompt = True
        self.ledger.charge((each.key, count) for each, count in (plan.token_counts | prompts).items())
        return plan

    def fit(self, sequence: Sequence, draft: list[int]) -> list[int]:
        """As much of a draft as the cache has room for, in the step that was just planned."""
        if not self._reserve(sequence, len(draft)):
            return []
        return draft[: self.cache.room(sequence.lease, sequence.computed) - 1]

    def record(self, sequence: Sequence, token_count: int) -> None:
        sequence.computed += token_count
        self.cache.commit(sequence.lease, sequence.tokens, sequence.computed)
        self.encodings.record(sequence)

    def remove(self, sequence: Sequence, *, keep_cached: bool) -> None:
        self.cache.release(sequence.lease, keep_cached=keep_cached)
        self.encodings.release(sequence)
        self._queue.remove(sequence)
        if sequence.is_running:
            self._running.remove(sequence)

    def start_again(self, sequence: Sequence) -> None:
        """Takes a running sequence's place and blocks. It is recomputed before its key's other prompts."""
        self._running.remove(sequence)
        sequence.is_running, sequence.reached = False, 0
        self.cache.release(sequence.lease)
        self.encodings.release(sequence)
        self._give_lease(sequence)

    def _give_lease(self, sequence: Sequence) -> None:
        scope, images = (sequence.request.cache_scope, sequence.is_long), sequence.request.images
        # Different questions about the same pictures part after the last of them.
        checkpoints = [*sequence.checkpoints, *((tile.end, Worth.SHARED) for tile in images[-1:])]
        sequence.lease = self.cache.lease(scope, sequence.tokens, checkpoints, sequence.key, images)
        sequence.computed = self.cache.cached(sequence.lease, sequence.first_wanted)

    def _make_room(self, plan: Plan) -> None:
        """Gives each running sequence blocks for its known tokens."""
        for sequence in self._running[:]:
            while sequence.is_running and not self._reserve(sequence):
                self._preempt(self._shares.first_to_go(self._running), plan)

    def _preempt(self, sequence: Sequence, plan: Plan) -> None:
        reached = max(sequence.reached, sequence.computed)
        self.start_again(sequence)
        sequence.reached = reached
        plan.token_counts.pop(sequence, None)
        plan.piece_counts.pop(sequence, None)
        plan.preempted.append(sequence)

    def _plan_prompts(self, plan: Plan) -> dict[Sequence, int]:
        """Adds them to the plan, and gives what each takes, in tokens."""
        if len(plan.token_counts) == self._limits.max_sequences and self._queue.has_one_key:
            return {}  # nobody could be admitted, so a long queue is not sorted at every step
        counts, order = plan.token_counts, self._queue.in_order()
        budget = self._costs.shared_step_tokens if counts else self._costs.step_tokens
        rows = self._costs.prompt_rows
        without_room: list[Sequence] = []
        in_tower: dict[Sequence, int] = {}
        for sequence in order:
            if budget <= 0 or not rows:
                break
            if not (sequence.is_running or self._admit(sequence, without_room, plan)):
                continue
            if self.encodings.must_wait(sequence):
                continue
            if encoding := self.encodings.unfinished(sequence):
                pieces = min(math.ceil(budget / encoding.piece_cost), encoding.pieces_left)
                plan.piece_counts[sequence], in_tower[sequence] = (
                    pieces,
                    math.ceil(pieces * encoding.piece_cost),
                )
                budget -= in_tower[sequence]
                continue
            cost, within_rows = self._token_cost(sequence), sequence.first_wanted + rows - sequence.computed
            wanted = min(self._prefill_room(sequence, order), math.ceil(budget / cost), within_rows)
            counts[sequence] = self.encodings.chunk_size(sequence, wanted)
            budget -= math.ceil(counts[sequence] * cost)
            rows -= sequence.rows_in(counts[sequence])
        taken = counts | {sequence: in_tower[sequence] for sequence in plan.piece_counts}
        return {sequence: taken[sequence] for sequence in order if sequence in taken}

    def _prefill_room(self, sequence: Sequence, order: list[Sequence]) -> int:
        """Its key's next prompt is looked at now, since a recurrent layer cannot go back for a snapshot."""
        successors = (other for other in order if other.key == sequence.key and not other.is_running)
        if successor := next(successors, None):
            self._will_share(sequence, successor)
        return min(sequence.gap, self.cache.room(sequence.lease, sequence.computed))

    def _token_cost(self, sequence: Sequence) -> float:
        cost = self._costs.of_token(sequence.computed)
        return cost + self._costs.row_cost if sequence.unscored else cost

    def _reserve(self, sequence: Sequence, guesses: int = 0) -> bool:
        return self.cache.reserve(sequence.lease, len(sequence.tokens) + guesses)

    def _admit(self, sequence: Sequence, without_room: list[Sequence], plan: Plan) -> bool:
        """`without_room` are those ahead of it that could not be admitted, which it may join."""
        if without_room and not self._may_skip(sequence, without_room):
            return False
        try:
            if any(self._will_share(other, sequence) for other in self._running):
                return False
            if not self._find_room(sequence, plan):
                without_room.append(sequence)
                return False
        except Exception as error:
            plan.faults[sequence] = error
            return False
        self._queue.note_admission(sequence, without_room)
        self._running.append(sequence)
        plan.admitted.append(sequence)
        sequence.is_running, sequence.turn_end = True, end_of_turn(sequence.computed, sequence.reached)
        return True

    def _may_skip(self, sequence: Sequence, ahead: list[Sequence]) -> bool:
        if len(ahead) == _KEYS_TRIED or any(other.key == sequence.key for other in ahead):
            return False
        served = {other.key for other in self._running}
        is_starved = (other.key not in served and self._queue.is_overdue(other) for other in ahead)
        return sequence.key not in served and not any(is_starved)

    def _find_room(self, sequence: Sequence, plan: Plan) -> bool:
        """Preempts nobody unless that is sure to be enough."""
        has_place = len(self._running) < self._limits.max_sequences
        if not (has_place or any(self._shares.making_way(self._running, sequence))):
            return False
        sequence.computed = self.cache.match(sequence.lease, sequence.first_wanted)
        if has_place and self._reserve(sequence):
            return True
        leaving = list(self._shares.making_way(self._running, sequence))
        staying = [other.lease for other in self._running if other not in leaving]
        if leaving and self.cache.would_fit(sequence.lease, len(sequence.tokens), beside=staying):
            for other in leaving:
                self._preempt(other, plan)
                if self._reserve(sequence):
                    return True
        self.cache.release(sequence.lease)
        return False

    def _will_share(self, running: Sequence, waiting: Sequence) -> bool:
        return running.gap > 1 and self.cache.promise(
            running.lease, running.computed, waiting.lease, waiting.first_wanted
        )
