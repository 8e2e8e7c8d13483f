"""The vectors of one Embed call, across the streams that carry them."""

import copy
from dataclasses import dataclass

import grpc

from lastword_client._errors import LastwordError
from lastword_client._job import Job
from lastword_client.v1 import inference_pb2 as pb


@dataclass(frozen=True)
class Embeddings:
    embeddings: list[pb.Embedding]
    """One for each text, in order."""
    done: pb.EmbedDone


class Vectors(Job[pb.EmbedResponse]):
    def __init__(self, request: pb.EmbedRequest) -> None:
        super().__init__("Embed", pb.EmbedResponse)
        self._request = request
        self._embeddings: list[pb.Embedding] = []
        self._origin: pb.EmbeddingBatch | pb.EmbedDone | None = None  # names the model that made them
        self._kept_count = 0  # from earlier streams
        self._done = pb.EmbedDone()

    def next_request(self) -> pb.EmbedRequest:
        self._done = pb.EmbedDone()
        # Vectors of an unknown model are of no use. If only `done` is missing, one text is needed to get it.
        self._kept_count = min(len(self._embeddings), len(self._request.texts) - 1) if self._origin else 0
        del self._embeddings[self._kept_count :]
        if not (self._origin and self._kept_count):
            self._origin = None
            return self._request
        request = copy.deepcopy(self._request)
        del request.texts[: self._kept_count]
        request.model, request.model_version = self._origin.model, self._origin.model_version
        request.fingerprint = self._origin.fingerprint
        return request

    def receive(self, response: pb.EmbedResponse) -> bool:
        for embedding in response.batch.embeddings:
            embedding.index += self._kept_count
            self._embeddings.append(embedding)
        event = response.done if response.HasField("done") else response.batch
        if event.fingerprint:  # an older server's batches have none
            self._origin = event
        self._done = response.done
        self.is_whole = self._done.stop_reason == pb.STOP_REASON_COMPLETE
        return False

    def start_over(self) -> bool:
        """The caller has seen no vector yet, so all of them may come from another version."""
        was_tied, self._origin = self._origin is not None, None
        return was_tied

    def error_despite_ok(self) -> LastwordError:
        if self._done.stop_reason == pb.STOP_REASON_ERROR:
            return LastwordError(grpc.StatusCode.INTERNAL, self._done.error)
        return super().error_despite_ok()

    def result(self) -> Embeddings:
        done = copy.deepcopy(self._done)
        for embedding in self._embeddings[: self._kept_count]:
            done.usage.prompt_token_count += embedding.token_count
            done.usage.truncated_token_count += embedding.truncated_token_count
        return Embeddings(self._embeddings, done)
