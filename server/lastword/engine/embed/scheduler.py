"""Chooses the texts of an embedding step.

- Jobs rank by priority, then by what their keys have used, then by the work that they have left, so a query
  overtakes a bulk job.
- A job that has waited longest leads once it has been passed over MAX_PASSES times, by its own key or by a
  higher priority, so none starves.
- Jobs that fit in a step whole go together, and no bulk work is added to delay them.
- Otherwise a step has the leader's first unfinished text, so that vectors flow with every step, and the
  texts nearest to it in length, so that little is padded.
- A long text goes in chunks of work, each a step to itself, and holds a cache or activations meanwhile.
  Another may begin only if it is at most half as long, so together they hold less than two of the longest.
"""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lastword.core.events import Embedded, Result
from lastword.core.requests import EmbeddingRequest
from lastword.engine.embed.encoder import Floats
from lastword.engine.ledger import Ledger

LOOKAHEAD = 256
"""How far past its first unfinished text a job may run. It bounds the vectors that are held back."""

Reading = Iterator[Floats | None]
"""A text that is being encoded in chunks. It gives None for each but the last, and then the text's states."""


class Job:
    """One request's progress. Its texts run out of order, and their results leave in order."""

    def __init__(self, request: EmbeddingRequest, key: Hashable) -> None:
        self.request, self.key = request, key
        self.has_started = False
        self.reading: Reading | None = None
        """Always of its first unfinished text."""
        self.passes = 0
        """The steps that its key has had without it, while it has waited longest of that key's jobs."""
        self.lengths = np.array([len(text) for text in request.texts])
        self.tokens_left = int(self.lengths.sum())
        self.texts_left = len(request.texts)
        self.sent = 0
        """Also the index of the first unfinished text."""
        self._is_waiting = np.ones(len(request.texts), bool)
        self._held: dict[int, Result] = {}

    def candidates(self) -> NDArray[np.intp]:
        """The indices of the texts that may run next."""
        return self.sent + np.flatnonzero(self._is_waiting[self.sent : self.sent + LOOKAHEAD])

    def record(self, results: dict[int, Result]) -> Embedded | None:
        """Takes results by their texts' indices, and gives all that can now be sent."""
        self._held |= results
        self._is_waiting[list(results)] = False
        self.tokens_left -= int(self.lengths[list(results)].sum())
        self.texts_left -= len(results)
        start = self.sent
        while self.sent in self._held:
            self.sent += 1
        ready = [self._held.pop(index) for index in range(start, self.sent)]
        return Embedded(self.request, start, ready) if ready else None


MAX_PASSES = 3
_JOBS_MIXED = 4  # more would find closer lengths, but delay the leader

Plan = dict[Job, list[int]]
"""The indices of each job's texts."""


@dataclass(frozen=True)
class EmbeddingLimits:
    step_tokens: int
    """A longer text has a step to itself."""
    step_texts: int = LOOKAHEAD

    @classmethod
    def for_width(cls, width: int, max_batch_size: int = 0) -> "EmbeddingLimits":
        """A token's cost grows with the square of the width, and below 128 tokens matmuls lose speed."""
        step_tokens = min(max(384**3 // width**2, 128), 384)
        return cls(step_tokens, min(max_batch_size or LOOKAHEAD, LOOKAHEAD))


class EmbeddingScheduler:
    def __init__(self, limits: EmbeddingLimits, chunk_tokens: int | None) -> None:
        """`chunk_tokens` is None for an encoder that must take each text whole."""
        self.ledger = Ledger(limits.step_tokens)
        self._limits = limits
        self._longest_whole = max(chunk_tokens, limits.step_tokens) if chunk_tokens else math.inf
        self._jobs: list[Job] = []  # longest wait first
        self._outranking = 0  # the steps in a row that the highest priority has had while a lower one waited

    def add(self, job: Job) -> None:
        self._jobs.append(job)

    def remove(self, job: Job) -> None:
        self._jobs.remove(job)
        job.reading = None
        if not self._jobs:
            self.ledger.clear()

    def is_chunked(self, job: Job, index: int) -> bool:
        return bool(job.lengths[index] > self._longest_whole)

    def plan(self) -> Plan:
        ready = self._ready()
        ranked = sorted(ready, key=self._rank)
        highest = ranked[0].request.priority
        lower = [job for job in ready if job.request.priority < highest]
        if lower and self._outranking >= MAX_PASSES:
            ranked.sort(key=lambda job: job is not lower[0])
        plan = self._whole_jobs(ranked) or self._by_length(ranked)

        left_out = any(job.request.priority < highest for job in self._jobs)
        self._outranking = self._outranking + 1 if left_out and plan.keys().isdisjoint(lower) else 0
        self._count_passes(ranked[0], ready, plan)
        self.ledger.charge((job.key, self._cost(job, indices)) for job, indices in plan.items())
        self._jobs.sort(key=lambda job: job in plan)
        return plan

    def faults(self) -> dict[Job, Exception]:
        """The jobs that cannot be planned for, even alone."""
        faults = {}
        for job in self._jobs:
            try:
                self._whole_jobs([job]) or self._by_length([job])
            except Exception as error:
                faults[job] = error
        return faults

    def _ready(self) -> list[Job]:
        """All but those that may not yet begin their long text."""
        if not (reading := [job.lengths[job.sent] for job in self._jobs if job.reading]):
            return self._jobs
        longest = max(min(reading) / 2, self._longest_whole)
        return [
            job for job in self._jobs if job.reading or not job.texts_left or job.lengths[job.sent] <= longest
        ]

    def _rank(self, job: Job) -> tuple[float, ...]:
        return -job.request.priority, self.ledger[job.key], 0 if job.passes >= MAX_PASSES else job.tokens_left

    def _count_passes(self, leader: Job, ready: list[Job], plan: Plan) -> None:
        for job in self._jobs:
            if job.key == leader.key and job.request.priority == leader.request.priority:
                job.passes += 1
                if job in ready:
                    break
        for job in plan:
            job.passes = 0

    def _cost(self, job: Job, indices: list[int]) -> float:
        return min(float(job.lengths[indices].sum()), self._longest_whole)

    def _whole_jobs(self, ranked: list[Job]) -> Plan:
        plan: Plan = {}
        tokens, texts = self._limits.step_tokens, self._limits.step_texts
        for job in ranked:
            tokens, texts = tokens - job.tokens_left, texts - job.texts_left
            if tokens < 0 or texts < 0:
                break
            plan[job] = job.candidates().tolist()
        return plan

    def _by_length(self, ranked: list[Job]) -> Plan:
        leader = ranked[0]
        jobs = [job for job in ranked[:_JOBS_MIXED] if _may_join(job, leader)]
        candidates = [job.candidates() for job in jobs]
        owners = np.repeat(np.arange(len(jobs)), [len(indices) for indices in candidates])
        lengths = np.concatenate(
            [job.lengths[indices] for job, indices in zip(jobs, candidates, strict=True)]
        )
        # The sort is stable, so the leader's first text stays first.
        nearest = np.argsort(np.abs(lengths - lengths[0]), kind="stable")[: self._limits.step_texts]
        fitting = np.count_nonzero(lengths[nearest].cumsum() <= self._limits.step_tokens)
        chosen = nearest[: max(int(fitting), 1)]
        plan: Plan = {}
        for owner, index in zip(owners[chosen], np.concatenate(candidates)[chosen], strict=True):
            plan.setdefault(jobs[owner], []).append(int(index))
        return plan


def _may_join(job: Job, leader: Job) -> bool:
    """A much larger job has more texts of every length, and would crowd the leader out of its own steps."""
    return job.request.priority >= leader.request.priority and job.tokens_left <= 2 * leader.tokens_left
