"""One model's embedding loop: `plan` a step, then `run` it.

Each request gets one Admitted if it starts, its results in order and one Ended, unless it is cancelled, after
which it gets nothing. A fault in one request's work ends only that request. Reranking and classifying are
the same loop, with other heads.
"""

import itertools
from collections.abc import Collection, Hashable

import numpy as np

from lastword.core.endings import Ending, StopReason, ending_for
from lastword.core.events import Admitted, Ended, Event, Result
from lastword.core.requests import EmbeddingRequest, Text
from lastword.engine.embed.encoder import (
    CausalEncoder,
    CrossEncoder,
    Encoder,
    Floats,
    PausingEncoder,
    PoolingEncoder,
)
from lastword.engine.embed.heads import AnyHead, Head, Pooling
from lastword.engine.embed.scheduler import EmbeddingLimits, EmbeddingScheduler, Job, Plan, Reading
from lastword.engine.faults import together_or_alone


class EmbeddingEngine:
    cache_usage = 0.0

    def __init__(self, encoder: Encoder, head: AnyHead, limits: EmbeddingLimits) -> None:
        self._encoder = encoder
        self._head = head
        self._pooled_head: Head | None = None
        """The head, if the encoder does its pooling."""
        if (
            isinstance(encoder, PoolingEncoder)
            and isinstance(head, Head)
            and Pooling.MAX not in head.poolings
        ):
            self._pooled_head = head
        chunk_tokens = encoder.chunk_tokens if isinstance(encoder, CausalEncoder | PausingEncoder) else None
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
        job.reading = job.reading or _read(self._encoder, job.request.texts[job.sent])
        if (states := next(job.reading)) is None:
            return {}
        job.reading = None
        return {job.sent: states}

    def _encode(self, texts: list[Text]) -> list[Floats]:
        if not texts:
            return []
        token_ids = [text.token_ids for text in texts]
        if self._pooled_head and isinstance(self._encoder, PoolingEncoder):
            return self._encoder.run_pooled(token_ids, [self._pooled_head.weights(text) for text in texts])
        if any(text.type_ids for text in texts) and isinstance(self._encoder, CrossEncoder):
            return self._encoder.run_pairs(token_ids, [text.type_ids or () for text in texts])
        return self._encoder.run(token_ids)

    def _advance(self, job: Job, states: dict[int, Floats]) -> list[Event]:
        results = {}
        for index, rows in states.items():
            if (result := self._result(job.request, index, rows)) is None:
                error = f"the model gave NaN or infinity for the text at index {index}"
                return [self._end(job, Ending(StopReason.ERROR, error=error))]
            results[index] = result
        events: list[Event] = [embedded] if (embedded := job.record(results)) else []
        if not job.texts_left:
            events.append(self._end(job, Ending(StopReason.COMPLETE)))
        return events

    def _result(self, request: EmbeddingRequest, index: int, states: Floats) -> Result | None:
        """None unless it is finite, and the states too, since an activation can hide an infinity."""
        if not np.isfinite(states).all():
            return None
        result: Result
        with np.errstate(all="ignore"):
            if self._pooled_head:
                result = self._pooled_head.after_pooling(states.ravel(), request)
            else:
                result = self._head.result(states, request.texts[index], request)
        is_finite = result.dtype.names or np.isfinite(result).all()  # no head that gives records can overflow
        # A view would keep the whole step's states for as long as the result waits.
        return result.copy() if is_finite else None

    def _end(self, job: Job, ending: Ending) -> Ended:
        self.cancel(job.request)
        return Ended(job.request, ending)


def _read(encoder: Encoder, text: Text) -> Reading:
    if isinstance(encoder, CausalEncoder):
        chunks = []
        for chunk in encoder.run_in_chunks(text.token_ids):
            chunks.append(chunk)
            yield np.concatenate(chunks) if sum(map(len, chunks)) == len(text) else None
    else:
        assert isinstance(encoder, PausingEncoder)
        yield from encoder.run_with_pauses(text.token_ids, text.type_ids or ())
