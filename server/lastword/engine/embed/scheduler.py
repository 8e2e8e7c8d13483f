"""Chooses the texts of an embedding step.

- Jobs rank by priority, then by the work that they have left, so a query overtakes a bulk job.
- The job that has waited longest leads a step once it has been passed over MAX_PASSES times, so none starves.
- Jobs that fit in a step whole go together, and no bulk work is added to delay them.
- Otherwise a step has the leader's first unfinished text, so that vectors flow with every step, and the
  texts nearest to it in length, so that little is padded.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lastword.core.events import Embedded
from lastword.core.requests import EmbeddingRequest
from lastword.engine.embed.encoder import Floats

LOOKAHEAD = 256
"""How far past its first unfinished text a job may run. It bounds the vectors that are held back."""


class Job:
    """One request's progress. Its texts run out of order, and their vectors leave in order."""

    def __init__(self, request: EmbeddingRequest) -> None:
        self.request = request
        self.has_started = False
        self.lengths = np.array([len(text) for text in request.texts])
        self.tokens_left = int(self.lengths.sum())
        self.texts_left = len(request.texts)
        self.sent = 0
        """Also the index of the first unfinished text."""
        self._is_waiting = np.ones(len(request.texts), bool)
        self._held: dict[int, Floats] = {}

    def candidates(self) -> NDArray[np.intp]:
        """The indices of the texts that may run next."""
        return self.sent + np.flatnonzero(self._is_waiting[self.sent : self.sent + LOOKAHEAD])

    def record(self, vectors: dict[int, Floats]) -> Embedded | None:
        """Takes vectors by their texts' indices, and gives all that can now be sent."""
        self._held |= vectors
        self._is_waiting[list(vectors)] = False
        self.tokens_left -= int(self.lengths[list(vectors)].sum())
        self.texts_left -= len(vectors)
        start = self.sent
        while self.sent in self._held:
            self.sent += 1
        ready = [self._held.pop(index) for index in range(start, self.sent)]
        return Embedded(self.request, start, np.stack(ready)) if ready else None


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
    def __init__(self, limits: EmbeddingLimits) -> None:
        self._limits = limits
        self._jobs: list[Job] = []  # longest wait first
        self._passes = 0

    def add(self, job: Job) -> None:
        self._jobs.append(job)

    def remove(self, job: Job) -> None:
        self._jobs.remove(job)

    def plan(self) -> Plan:
        ranked = sorted(self._jobs, key=lambda job: (-job.request.priority, job.tokens_left))
        if self._passes >= MAX_PASSES:
            ranked.sort(key=lambda job: job is not self._jobs[0])
        plan = self._whole_jobs(ranked) or self._by_length(ranked)
        self._passes = 0 if self._jobs[0] in plan else self._passes + 1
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
