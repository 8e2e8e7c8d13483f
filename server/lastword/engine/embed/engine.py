"""One model's embedding loop: `plan` a step, then `run` it.

Each request gets one Admitted if it starts, its vectors in order and one Ended, unless it is cancelled, after
which it gets nothing. A fault in one request's work ends only that request. Reranking is the same loop, in
which a pair's vector is its score.
"""

import itertools
from collections.abc import Collection, Hashable

import numpy as np

from lastword.core.endings import Ending, StopReason, ending_for
from lastword.core.events import Admitted, Ended, Event
from lastword.core.requests import EmbeddingRequest, Text
from lastword.engine.embed.encoder import CausalEncoder, CrossEncoder, Encoder, Floats
from lastword.engine.embed.heads import Head, normalized
from lastword.engine.embed.scheduler import EmbeddingLimits, EmbeddingScheduler, Job, Plan, Reading
from lastword.engine.faults import together_or_alone


class EmbeddingEngine:
    cache_usage = 0.0

    def __init__(self, encoder: Encoder, head: Head, limits: EmbeddingLimits) -> None:
        self._encoder = encoder
        self._head = head
        chunk_tokens = encoder.chunk_tokens if isinstance(encoder, CausalEncoder) else None
        self._scheduler = EmbeddingScheduler(limits, chunk_tokens)
        self._jobs: dict[EmbeddingRequest, Job] = {}

    @property
    def is_idle(self) -> bool:
        return not self._jobs

    def add(self, request: EmbeddingRequest, key: Hashable = None) -> None:
        """`key` is whose share it runs on. If this raises, the engine is as it was."""
        job = Job(request, key)
        self._scheduler.add(job)
        self._jobs[request] = job

    def cancel(self, request: EmbeddingRequest) -> None:
        """Does nothing if the request has already ended. Not to be called between `plan` and `run`."""
        if job := self._jobs.pop(request, None):
            self._scheduler.remove(job)

    def plan(self) -> tuple[Plan, list[Event]]:
        """Also gives the admissions, so that callers hear of them before a long step and not after it."""
        try:
            plan = self._scheduler.plan() if self._jobs else {}
        except Exception:
            if not (faults := self._scheduler.faults()):
                raise
            return {}, [self._end(job, ending_for(error)) for job, error in faults.items()]
        admitted = [job for job in plan if not job.has_started]
        for job in admitted:
            job.has_started = True
        return plan, [Admitted(job.request, cached_token_count=0) for job in admitted]

    def run(self, plan: Plan) -> list[Event]:
        def encode(jobs: Collection[Job]) -> list[dict[int, Floats]]:
            if any(self._scheduler.is_chunked(job, index) for job in jobs for index in plan[job][:1]):
                return [self._read_on(job) for job in jobs]
            states = iter(self._encode([job.request.texts[i] for job in jobs for i in plan[job]]))
            return [
                dict(zip(plan[job], itertools.islice(states, len(plan[job])), strict=True)) for job in jobs
            ]

        events: list[Event] = []
        for job, result in zip(plan, together_or_alone(encode, list(plan)), strict=True):
            try:
                events += (
                    [self._end(job, result)] if isinstance(result, Ending) else self._advance(job, result)
                )
            except Exception as error:
                events.append(self._end(job, ending_for(error)))
        return events

    def _read_on(self, job: Job) -> dict[int, Floats]:
        """Encodes the next chunk of its first unfinished text. Gives the text's states once it has all."""
        assert isinstance(self._encoder, CausalEncoder)
        text = job.request.texts[job.sent]
        reading = job.reading = job.reading or Reading(self._encoder.run_in_chunks(text.token_ids))
        reading.states.append(next(reading.chunks))
        if sum(map(len, reading.states)) < len(text):
            return {}
        job.reading = None
        return {job.sent: np.concatenate(reading.states)}

    def _encode(self, texts: list[Text]) -> list[Floats]:
        if not texts:
            return []
        token_ids = [text.token_ids for text in texts]
        if texts[0].type_ids is None:
            return self._encoder.run(token_ids)
        assert isinstance(self._encoder, CrossEncoder)
        return self._encoder.run_pairs(token_ids, [text.type_ids or () for text in texts])

    def _advance(self, job: Job, states: dict[int, Floats]) -> list[Event]:
        vectors = {}
        for index, tokens in states.items():
            vectors[index] = self._vector(job.request, index, tokens)
            # The states too, since an activation can hide an infinity.
            if not (np.isfinite(tokens).all() and np.isfinite(vectors[index]).all()):
                error = f"the model gave NaN or infinity for the text at index {index}"
                return [self._end(job, Ending(StopReason.ERROR, error=error))]
        events: list[Event] = [embedded] if (embedded := job.record(vectors)) else []
        if not job.texts_left:
            events.append(self._end(job, Ending(StopReason.COMPLETE)))
        return events

    def _vector(self, request: EmbeddingRequest, index: int, states: Floats) -> Floats:
        with np.errstate(all="ignore"):
            vector = self._head.apply(states, request.texts[index].unpooled_count)[: request.dimensions]
            return normalized(vector) if request.normalize else vector

    def _end(self, job: Job, ending: Ending) -> Ended:
        self.cancel(job.request)
        return Ended(job.request, ending)
