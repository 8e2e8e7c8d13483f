"""Embed's stream of vectors, and Rerank's, which yields nothing until its one reply."""

from collections import deque

import numpy as np
from numpy.typing import NDArray

from lastword.core.endings import Ending, StopReason
from lastword.core.errors import Reason, Refusal
from lastword.core.events import Embedded, Event
from lastword.core.requests import EmbeddingRequest
from lastword.hosting.call import Call
from lastword.hosting.stream import Response, Stream, fill_in_error, stop_reason
from lastword.requests.model import Embedder, Model
from lastword.v1 import inference_pb2 as pb

_BATCH_BYTES = 512 << 10  # a batch closes once it is this large, which keeps it under 1 MiB
_BYTES_PER_RECORD = 24
_MEMORY_PER_TEXT = 1024  # with something for its vector, which a front may keep for a whole reply
_MEMORY_PER_VECTOR = 200


class _EmbeddingStream(Stream[Response]):
    def __init__(self, request: EmbeddingRequest, call: Call) -> None:
        super().__init__(request, call)
        self._texts = request.texts
        self._vectors: deque[tuple[int, NDArray[np.float32]]] = deque()

    @property
    def request_bytes(self) -> int:
        """Ids take about as much as the text that they came from, which is counted already."""
        return _MEMORY_PER_TEXT * len(self._texts)

    def _clear_backlog(self) -> None:
        self._vectors.clear()

    def _add(self, event: Event, at: float) -> None:
        assert isinstance(event, Embedded)
        self.call.first_result_at = self.call.first_result_at or at
        self._vectors.extend(enumerate(event.vectors, event.start))
        for text in self._texts[event.start : event.start + len(event.vectors)]:
            self.call.usage.prompt_token_count += len(text)
            self.call.usage.truncated_token_count += text.truncated_count


class VectorStream(_EmbeddingStream[pb.EmbedResponse]):
    def __init__(self, request: EmbeddingRequest, model: Model, call: Call) -> None:
        super().__init__(request, call)
        self._fingerprint = model.fingerprint

    @property
    def backlog_bytes(self) -> int:
        return len(self._vectors) * (self._vectors[0][1].nbytes + _MEMORY_PER_VECTOR) if self._vectors else 0

    def _has_unsent(self) -> bool:
        return bool(self._vectors)

    def _take(self) -> pb.EmbedResponse:
        batch = pb.EmbeddingBatch(
            model=self.call.model, model_version=self.call.model_version, fingerprint=self._fingerprint
        )
        response, size = pb.EmbedResponse(batch=batch), 0
        while self._vectors and size < _BATCH_BYTES:
            index, vector = self._vectors.popleft()
            text = self._texts[index]
            response.batch.embeddings.add(
                index=index,
                values=vector.tolist(),
                token_count=len(text),
                truncated=text.truncated_count > 0,
                truncated_token_count=text.truncated_count,
            )
            size += vector.nbytes + _BYTES_PER_RECORD
        return response

    def _done(self, ending: Ending) -> pb.EmbedResponse:
        done = pb.EmbedDone(
            stop_reason=stop_reason(ending),
            error=ending.error,
            usage=self.call.usage,
            timings=self.call.timings,
            model=self.call.model,
            model_version=self.call.model_version,
            fingerprint=self._fingerprint,
        )
        return pb.EmbedResponse(done=done)


class ScoreStream(_EmbeddingStream[pb.RerankResponse]):
    def __init__(
        self, request: EmbeddingRequest, model: Embedder, call: Call, proto: pb.RerankRequest
    ) -> None:
        super().__init__(request, call)
        self._activation = None if proto.raw_scores else model.score_activation
        self._top_n = proto.top_n or None

    @property
    def backlog_bytes(self) -> int:
        return 0

    def _has_unsent(self) -> bool:
        return False

    def _take(self) -> pb.RerankResponse:
        raise AssertionError("nothing is ever unsent")

    def _done(self, ending: Ending) -> pb.RerankResponse:
        """Nothing has been sent, so an interruption can still be a plain status."""
        if ending.reason is StopReason.SHUTDOWN:
            raise Refusal(Reason.DRAINING, "the server shut down before it had every score: retry on another")
        if ending.reason is StopReason.ERROR:
            raise Refusal(Reason.STEP_FAILED, ending.error)
        # A sigmoid gives every large logit the score 1, so the logits set the order.
        logits = np.concatenate([vector for _, vector in self._vectors])
        ranked = np.argsort(-logits, kind="stable")[: self._top_n]
        scores = self._activation(logits) if self._activation else logits
        return pb.RerankResponse(
            results=[pb.RerankResult(index=index, score=scores[index]) for index in ranked],
            usage=self.call.usage,
            model=self.call.model,
            model_version=self.call.model_version,
        )


class SentVectors:
    can_open = True

    def __init__(self, fingerprint: str) -> None:
        self._fingerprint = fingerprint
        self._token_count = 0

    def note(self, sent: pb.EmbedResponse) -> None:
        self._token_count += sum(embedding.token_count for embedding in sent.batch.embeddings)

    def done(self, call: Call, error: str) -> pb.EmbedResponse:
        call.usage.prompt_token_count = self._token_count
        done = pb.EmbedDone(fingerprint=self._fingerprint)
        fill_in_error(done, call, error)
        return pb.EmbedResponse(done=done)
