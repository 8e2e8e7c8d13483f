"""The `done` of a stream that is itself at fault.

Such a stream's own state cannot be trusted, so this is made from nothing but what its caller was sent.
"""

from collections.abc import Sequence
from typing import Protocol, TypeVar

from lastword.hosting.call import Call
from lastword.v1 import inference_pb2 as pb

Response = TypeVar("Response")


class Salvage(Protocol[Response]):
    can_open: bool
    """Whether `done` may be the stream's first message."""

    def note(self, sent: Response) -> None: ...
    def done(self, call: Call, error: str) -> Response: ...


class AnswerSalvage:
    can_open = False

    def __init__(self, resumed_ids: Sequence[int], resumed_text: str, seed: int) -> None:
        self._token_ids = list(resumed_ids)
        self._texts = [resumed_text]
        self._seed = seed

    def note(self, sent: pb.GenerateResponse) -> None:
        self._token_ids += sent.delta.token_ids
        self._texts.append(sent.delta.text)

    def done(self, call: Call, error: str) -> pb.GenerateResponse:
        call.usage.completion_token_count = len(self._token_ids)
        done = pb.Done(text="".join(self._texts), token_ids=self._token_ids, seed=self._seed)
        _fill_in(done, call, error)
        return pb.GenerateResponse(done=done)


class VectorSalvage:
    can_open = True

    def __init__(self, fingerprint: str) -> None:
        self._fingerprint = fingerprint
        self._token_count = 0

    def note(self, sent: pb.EmbedResponse) -> None:
        self._token_count += sum(embedding.token_count for embedding in sent.batch.embeddings)

    def done(self, call: Call, error: str) -> pb.EmbedResponse:
        call.usage.prompt_token_count = self._token_count
        done = pb.EmbedDone(fingerprint=self._fingerprint)
        _fill_in(done, call, error)
        return pb.EmbedResponse(done=done)


def _fill_in(done: pb.Done | pb.EmbedDone, call: Call, error: str) -> None:
    done.stop_reason, done.error = pb.STOP_REASON_ERROR, error
    done.model, done.model_version = call.model, call.model_version
    done.usage.CopyFrom(call.usage)
    done.timings.CopyFrom(call.timings)
