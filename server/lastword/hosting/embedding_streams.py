"""Embed's stream of vectors, and Rerank's and Classify's, which yield nothing until their one reply."""

from abc import abstractmethod
from collections import deque
from collections.abc import Iterable

import numpy as np

from lastword.core.endings import Ending, StopReason
from lastword.core.errors import Reason, Refusal
from lastword.core.events import Embedded, Event, Result
from lastword.core.requests import EmbeddingRequest
from lastword.engine.embed.encoder import Floats
from lastword.engine.embed.heads import Stage
from lastword.engine.embed.spans import span_label
from lastword.hosting.call import Call
from lastword.hosting.stream import Response, Stream, fill_in_error, stop_reason
from lastword.requests.model import Embedder
from lastword.v1 import inference_pb2 as pb

_BATCH_BYTES = 512 << 10  # a batch closes once it is this large, which keeps it under 1 MiB
_BYTES_PER_RECORD = 24
_MEMORY_PER_VECTOR = 200
_MEMORY_PER_LABEL = 100
_MEMORY_PER_ID = 4


class _EmbeddingStream(Stream[Response]):
    def __init__(self, request: EmbeddingRequest, call: Call) -> None:
        super().__init__(request, call)
        self._texts = request.texts
        self._word_bytes = _MEMORY_PER_ID * sum(len(text.words) for text in request.texts)

    @property
    def request_bytes(self) -> int:
        """Ids take about as much as the text that they came from, which is counted already."""
        return self._word_bytes

    def _add(self, event: Event, at: float) -> None:
        assert isinstance(event, Embedded)
        self.call.first_result_at = self.call.first_result_at or at
        for index, result in enumerate(event.results, event.start):
            self._keep(index, result)
            self.call.usage.prompt_token_count += len(self._texts[index])
            self.call.usage.truncated_token_count += self._texts[index].truncated_count

    @abstractmethod
    def _keep(self, index: int, result: Result) -> None: ...

    def _describe(self, index: int, record: pb.Embedding | pb.Classification) -> None:
        text = self._texts[index]
        record.token_count = len(text)
        record.truncated, record.truncated_token_count = text.truncated_count > 0, text.truncated_count


class VectorStream(_EmbeddingStream[pb.EmbedResponse]):
    def __init__(self, request: EmbeddingRequest, model: Embedder, call: Call) -> None:
        super().__init__(request, call)
        self._fingerprint, self._is_sparse = model.fingerprint, model.is_sparse
        self._vectors: deque[tuple[int, Result]] = deque()
        self._vector_bytes = 0

    @property
    def backlog_bytes(self) -> int:
        return self._vector_bytes + _MEMORY_PER_VECTOR * len(self._vectors)

    def _clear_backlog(self) -> None:
        self._vectors.clear()
        self._vector_bytes = 0

    def _keep(self, index: int, result: Result) -> None:
        self._vectors.append((index, result))
        self._vector_bytes += result.nbytes

    def _has_unsent(self) -> bool:
        return bool(self._vectors)

    def _take(self) -> pb.EmbedResponse:
        batch = pb.EmbeddingBatch(
            model=self.call.model, model_version=self.call.model_version, fingerprint=self._fingerprint
        )
        response, size = pb.EmbedResponse(batch=batch), 0
        while self._vectors and size < _BATCH_BYTES:
            index, vector = self._vectors.popleft()
            self._vector_bytes -= vector.nbytes
            values, token_ids = (
                (vector["value"], vector["token_id"].tolist()) if self._is_sparse else (vector, ())
            )
            embedding = response.batch.embeddings.add(
                index=index, values=values.tolist(), token_ids=token_ids
            )
            self._describe(index, embedding)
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


class _OneReply(_EmbeddingStream[Response]):
    def _has_unsent(self) -> bool:
        return False

    def _take(self) -> Response:
        raise AssertionError("nothing is ever unsent")

    def _done(self, ending: Ending) -> Response:
        """Nothing has been sent, so an interruption can still be a plain status."""
        if ending.reason is StopReason.SHUTDOWN:
            raise Refusal(Reason.DRAINING, "the server shut down before it had every score: retry on another")
        if ending.reason is StopReason.ERROR:
            raise Refusal(Reason.STEP_FAILED, ending.error)
        return self._reply()

    @abstractmethod
    def _reply(self) -> Response: ...


class ScoreStream(_OneReply[pb.RerankResponse]):
    def __init__(
        self, request: EmbeddingRequest, model: Embedder, call: Call, proto: pb.RerankRequest
    ) -> None:
        super().__init__(request, call)
        self._activation = None if proto.raw_scores else model.score_activation
        self._top_n = proto.top_n or None
        self._logits = np.empty(len(request.texts), np.float32)

    @property
    def backlog_bytes(self) -> int:
        return 0

    def _clear_backlog(self) -> None:
        """Its logits are counted with the request."""

    def _keep(self, index: int, result: Result) -> None:
        self._logits[index] = result.item()

    def _reply(self) -> pb.RerankResponse:
        ranked = _ranked(self._logits, self._activation, self._top_n)
        return pb.RerankResponse(
            results=[pb.RerankResult(index=index, score=score) for index, score in ranked],
            usage=self.call.usage,
            model=self.call.model,
            model_version=self.call.model_version,
        )


class LabelStream(_OneReply[pb.ClassifyResponse]):
    """Its reply is written as the results come, so that a large one never holds up the event loop."""

    def __init__(
        self, request: EmbeddingRequest, model: Embedder, call: Call, proto: pb.ClassifyRequest
    ) -> None:
        super().__init__(request, call)
        self._gives_spans = model.gives_spans
        self._labels = list(map(span_label, model.labels)) if model.gives_spans else model.labels
        self._activation = None if proto.raw_scores else model.label_activation
        self._top_n = proto.top_n or None
        self._clear_backlog()

    @property
    def backlog_bytes(self) -> int:
        return _MEMORY_PER_LABEL * self._label_count

    def _clear_backlog(self) -> None:
        self._response, self._label_count = pb.ClassifyResponse(), 0

    def _keep(self, index: int, result: Result) -> None:
        self._describe(index, record := self._response.results.add())
        if self._gives_spans:
            columns = ["label", "score" if self._activation else "logit", "start", "end"]
            for label, score, start, end in result[columns].tolist():
                record.spans.add(label=self._labels[label], score=score, start=start, end=end)
        else:
            for label, score in _ranked(result, self._activation, self._top_n):
                record.labels.add(label=self._labels[label], score=score)
        self._label_count += len(record.spans) + len(record.labels)

    def _reply(self) -> pb.ClassifyResponse:
        self._response.usage.CopyFrom(self.call.usage)
        self._response.model, self._response.model_version = self.call.model, self.call.model_version
        return self._response


def _ranked(logits: Floats, activation: Stage | None, top_n: int | None) -> Iterable[tuple[int, float]]:
    """Indices and scores. A sigmoid gives every large logit the score 1, so the logits set the order."""
    best = np.argsort(-logits, kind="stable")[:top_n]
    scores = activation(logits) if activation else logits
    return zip(best.tolist(), scores[best].tolist(), strict=True)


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
