"""One model's generation loop: `plan` a step, then `run` it.

Each request gets one Admitted if it starts, its results and one Ended, unless it is cancelled, after which it
gets nothing. By the time that an Ended is returned, the request's place and blocks are free.

A fault in one request's work ends that request. Only one in what they all share, such as the pool, is raised.
"""

import itertools
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from dataclasses import replace

from lastword.core.endings import Ending, StopReason, ending_for
from lastword.core.events import Admitted, Ended, Event
from lastword.core.requests import Request
from lastword.engine.cache.group import Group
from lastword.engine.faults import together_or_alone
from lastword.engine.generate.decoder import Chunk, Decoder, Row
from lastword.engine.generate.drafts import Drafter, Speculator
from lastword.engine.generate.ngram_drafter import NgramDrafter
from lastword.engine.generate.sampling import FastSampling
from lastword.engine.generate.scheduler import Limits, Plan, Scheduler
from lastword.engine.generate.sequence import Sequence
from lastword.engine.generate.tower import Tower


class Engine:
    def __init__(
        self,
        decoder: Decoder,
        token_bytes: Callable[[int], bytes],
        limits: Limits,
        fast_sampling: FastSampling | None = None,
        *,
        tower: Tower | None = None,
        drafters: Iterable[Drafter] = (),
        on_drafter_fault: Callable[[str], None] = lambda error: None,
    ) -> None:
        """`drafters` are asked in order, where n-grams have no guess that is as likely."""
        self._decoder = decoder
        self._token_bytes = token_bytes
        self._limits = limits
        self._fast_sampling = fast_sampling
        self._scheduler = Scheduler(decoder.cache, decoder.costs, limits, tower)
        drafters = NgramDrafter(), *drafters
        self._speculator = Speculator(drafters, decoder.costs, limits.draft_tokens, on_drafter_fault)
        self._sequences: dict[Request, Sequence] = {}

    @property
    def is_idle(self) -> bool:
        return not self._sequences

    @property
    def blocks_in_use(self) -> dict[Group, int]:
        return {group: pool.in_use for group, pool in self._scheduler.cache.pools.items()}

    @property
    def cache_usage(self) -> float:
        """Of the fullest group, which is the one that keeps requests waiting."""
        return max(pool.in_use / pool.block_count for pool in self._scheduler.cache.pools.values())

    def add(self, request: Request, key: Hashable = None) -> None:
        """`key` is whose share it runs on. If this raises, the engine is as it was."""
        context, short = self._limits.context_length, self._limits.short_length
        sequence = Sequence(request, context, self._token_bytes, self._fast_sampling, short, key)
        sequence.catch_up()
        self._scheduler.add(sequence)
        self._sequences[request] = sequence

    def cancel(self, request: Request) -> None:
        """Does nothing if the request has already ended. Not to be called between `plan` and `run`."""
        if sequence := self._sequences.get(request):
            self._remove(sequence, keep_cached=True)

    def plan(self) -> tuple[Plan, list[Event]]:
        """Also gives the admissions, so that callers hear of them before a long step and not after it."""
        plan = self._scheduler.plan()
        for sequence in plan.preempted:
            self._forget(sequence)
        admitted = [
            sequence for sequence in plan.admitted if sequence.is_running and not sequence.has_started
        ]
        for sequence in admitted:
            sequence.has_started = True
        events: list[Event] = [Admitted(sequence.request, sequence.computed) for sequence in admitted]
        return plan, events + [
            self._end(sequence, ending_for(error)) for sequence, error in plan.faults.items()
        ]

    def run(self, plan: Plan) -> list[Event]:
        drafts = self._drafts_for(plan)

        def compute(sequences: Collection[Sequence]) -> list[list[Row]]:
            batch = [
                self._chunk_of(each, plan.token_counts[each], drafts.get(each, [])) for each in sequences
            ]
            rows = iter(self._decoder.run(batch))
            return [list(itertools.islice(rows, chunk.logit_count)) for chunk in batch]

        # Only a paged decoder can repeat a step. The others gain nothing from a batch.
        sequences = list(plan.token_counts)
        batches = [sequences] if self._decoder.cache.is_paged else [[sequence] for sequence in sequences]
        results = [result for batch in batches for result in together_or_alone(compute, batch)]

        events = list(self._run_tower(plan))
        for sequence, result in zip(sequences, results, strict=True):
            if isinstance(result, Ending):
                events.append(self._end(sequence, result))
                continue
            self._scheduler.record(sequence, plan.token_counts[sequence])
            try:
                for event in self._advance(sequence, result, drafts.get(sequence, [])):
                    events.append(event)
            except Exception as error:
                events.append(self._end(sequence, ending_for(error)))
        return events

    def _run_tower(self, plan: Plan) -> Iterator[Event]:
        for sequence, count in plan.piece_counts.items():
            try:
                self._scheduler.encodings.advance(sequence, count)
            except Exception as error:
                yield self._end(sequence, ending_for(error, "the vision tower"))

    def _chunk_of(self, sequence: Sequence, count: int, draft: list[int]) -> Chunk:
        start = sequence.computed
        token_ids = sequence.tokens[start : start + count] + draft
        rows = sequence.rows_in(len(token_ids))
        images = sequence.request.images, self._scheduler.encodings.embeddings(sequence)
        return Chunk(sequence, start, token_ids, sequence.lease.blocks, rows, sequence.is_long, *images)

    def _drafts_for(self, plan: Plan) -> dict[Sequence, list[int]]:
        if plan.has_prompt or not self._limits.draft_tokens:
            return {}
        drafts = self._speculator.propose(plan.token_counts)
        return {sequence: self._scheduler.fit(sequence, draft) for sequence, draft in drafts.items()}

    def _advance(self, sequence: Sequence, rows: list[Row], draft: list[int]) -> Iterator[Event]:
        """Scores the prompt, then draws from each row for as long as the draft guessed the token before."""
        unscored, placement = sequence.unscored, sequence.placement
        if unscored and rows:
            if isinstance(scored := sequence.score(rows[:unscored]), Ending):
                yield self._end(sequence, scored)
                return
            yield scored
        for index, (row, guess) in enumerate(zip(rows[unscored:], [*draft, None], strict=False)):
            token, ending = sequence.advance(row)
            if token and draft:
                token = replace(
                    token, was_guessed=token.token_id == guess, draft_size=0 if index else len(draft)
                )
            if token:
                yield token
            if ending:
                yield self._end(sequence, ending)
                return
            if sequence.placement != placement:
                self._scheduler.start_again(sequence)
                self._forget(sequence)
                return
            if sequence.tokens[-1] != guess:
                return
            self._scheduler.record(sequence, 1)

    def _end(self, sequence: Sequence, ending: Ending) -> Ended:
        self._remove(sequence, keep_cached=ending.reason is not StopReason.ERROR)
        return Ended(sequence.request, ending, sequence.stop_logprobs)

    def _remove(self, sequence: Sequence, *, keep_cached: bool) -> None:
        self._forget(sequence)
        self._scheduler.remove(sequence, keep_cached=keep_cached)
        del self._sequences[sequence.request]
        if self.is_idle:
            self._scheduler.ledger.clear()

    def _forget(self, sequence: Sequence) -> None:
        self._decoder.forget(sequence)
        self._speculator.forget(sequence)
