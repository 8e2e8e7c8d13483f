"""Makes one call through a front, and says what came of it. A stream of the wrong shape raises."""

import asyncio
import struct
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import aiohttp
import grpc

from lastword.rpc.triton import protocol_pb2 as triton
from lastword.v1 import inference_pb2 as pb
from tests.support import gateway
from tests.support.gateway import Gateway
from tests.support.server import PATIENCE, finish, finish_embedding

_LASTWORD, _TRITON = "/lastword.v1.InferenceService/", "/inference.GRPCInferenceService/"
_WORDS_FOR_LENGTH = ("length", "limit", "incomplete", "max_tokens")
_FAILED_WRITE = "Internal error from Core"
_PAUSE_SECONDS = 0.03  # a slow reader's, before each read


class Heard(NamedTuple):
    """A part that the front does not tell is None."""

    reason: str | None = None
    """A stop reason, or a refusal's code or status."""
    text: str | None = None
    ids: Sequence[int] | None = None
    ran_out: bool | None = None
    """Whether the dialect's own word for the ending is the one for `max_tokens`."""
    numbers: Sequence[float] | None = None


@dataclass(frozen=True)
class Attempt:
    route: str
    """An HTTP path, or a method of either gRPC service."""
    body: bytes
    request_id: str
    key: str
    deadline_seconds: float = PATIENCE
    is_slow: bool = False

    @property
    def request_ids(self) -> list[str]:
        """A Triton stream has the request twice, so that responses interleave."""
        if self.route == "ModelStreamInfer":
            return [f"{self.request_id}.0", f"{self.request_id}.1"]
        return [self.request_id]


class Fronts:
    def __init__(
        self, usual: grpc.aio.Channel, narrow: grpc.aio.Channel, http: aiohttp.ClientSession
    ) -> None:
        self._usual, self._narrow, self._http = usual, narrow, http

    async def call(self, attempt: Attempt) -> list[Heard]:
        """One for each of its `request_ids`."""
        if attempt.route.startswith("/"):
            return [await self._post(attempt)]
        messages, code = await self._call(attempt)
        if not messages:
            return [Heard(code.name)] * len(attempt.request_ids)
        if attempt.route == "ModelStreamInfer":
            assert code is grpc.StatusCode.OK, code
            return _triton_stream(messages, attempt.request_ids)
        return [_READERS[attempt.route](_Ended(messages, code))]

    async def _call(self, attempt: Attempt) -> tuple[list[bytes], grpc.StatusCode]:
        channel = self._narrow if attempt.is_slow else self._usual
        path = (_TRITON if attempt.route.startswith("Model") else _LASTWORD) + attempt.route
        # Every request has its id as field 3, and protobuf merges messages that are joined.
        bodies = [attempt.body + b"\x1a%c%s" % (len(each), each.encode()) for each in attempt.request_ids]
        options = {
            "timeout": attempt.deadline_seconds,
            "metadata": [("authorization", f"Bearer {attempt.key}")],
        }
        is_stream, messages = len(bodies) > 1, []
        call = (
            channel.stream_stream(path)(**options)
            if is_stream
            else channel.unary_stream(path)(*bodies, **options)
        )
        try:
            if is_stream:
                with suppress(
                    asyncio.InvalidStateError, grpc.aio.InternalError
                ):  # it has ended: reading says how
                    for body in bodies:
                        await call.write(body)
                    await call.done_writing()
            async for message in call:
                messages.append(message)
                if attempt.is_slow:
                    await asyncio.sleep(_PAUSE_SECONDS)
        except grpc.RpcError as error:
            # Python's client makes up an INTERNAL of its own if the deadline passes while it writes.
            if error.code() is grpc.StatusCode.DEADLINE_EXCEEDED or error.details() == _FAILED_WRITE:
                raise TimeoutError from error
            return messages, error.code()
        finally:
            call.cancel()
        return messages, grpc.StatusCode.OK

    async def _post(self, attempt: Attempt) -> Heard:
        headers = {"Authorization": f"Bearer {attempt.key}", "X-Request-Id": attempt.request_id}
        async with (
            asyncio.timeout(attempt.deadline_seconds),
            self._http.post(attempt.route, data=attempt.body, headers=headers) as response,
        ):
            if attempt.is_slow:
                await asyncio.sleep(_PAUSE_SECONDS)
            data = await response.read()
        if response.status != 200:
            assert gateway.parse(data)["error"]
            return Heard(str(response.status))
        if attempt.route not in gateway.ROUTES:
            return Heard("COMPLETE", numbers=_vectors_in(gateway.parse(data)))
        is_stream = response.content_type != "application/json"
        events = gateway.events(_Lines(data, response.headers)) if is_stream else [gateway.parse(data)]
        told = gateway.tell(attempt.route, events, is_stream=is_stream)
        return Heard(told.reason, told.text, ran_out=told.finish in _WORDS_FOR_LENGTH)


@asynccontextmanager
async def connected(server: Gateway) -> AsyncIterator[Fronts]:
    own = [("grpc.use_local_subchannel_pool", 1)]
    small_window = [
        ("grpc.http2.bdp_probe", 0),
        ("grpc.http2.lookahead_bytes", 256),
    ]  # so the server must wait
    async with (
        grpc.aio.insecure_channel(server.address, own) as usual,
        grpc.aio.insecure_channel(server.address, own + small_window) as narrow,
        aiohttp.ClientSession(server.url, timeout=aiohttp.ClientTimeout()) as http,
    ):
        yield Fronts(usual, narrow, http)


class _Lines(list[bytes]):
    """A reply that has been read, in the shape that `gateway.events` takes."""

    def __init__(self, data: bytes, headers: Any) -> None:
        super().__init__(data.splitlines(keepends=True))
        self.headers = headers


class _Ended(list[Any]):
    """A call that has been read, in the shape that `finish` takes."""

    def __init__(self, messages: Any, code: grpc.StatusCode) -> None:
        super().__init__(messages)
        self.code = lambda: code

    def parsed(self, kind: Any) -> "_Ended":
        return _Ended(map(kind.FromString, self), self.code())

    def only(self, kind: Any) -> Any:
        assert (len(self), self.code()) == (1, grpc.StatusCode.OK)
        return kind.FromString(self[0])


def _answer(call: _Ended) -> Heard:
    answer = finish(call.parsed(pb.GenerateResponse))
    return Heard(answer.reason, answer.text, answer.ids)


def _embeddings(call: _Ended) -> Heard:
    embeddings, done = finish_embedding(call.parsed(pb.EmbedResponse))
    reason = pb.StopReason.Name(done.stop_reason).removeprefix("STOP_REASON_")
    return Heard(reason, numbers=[value for embedding in embeddings for value in embedding.values])


def _scores(call: _Ended) -> Heard:
    results = sorted(call.only(pb.RerankResponse).results, key=lambda result: result.index)
    return Heard("COMPLETE", numbers=[result.score for result in results])


def _triton_result(responses: Sequence[triton.ModelInferResponse]) -> Heard:
    outputs = [
        {output.name: raw for output, raw in zip(each.outputs, each.raw_output_contents, strict=True)}
        for each in responses
    ]
    if vectors := outputs[-1].get("embedding"):
        return Heard("COMPLETE", numbers=struct.unpack(f"<{len(vectors) // 4}f", vectors))
    *earlier, word = (each.get("finish_reason", b"")[4:] for each in outputs)
    assert word in (b"stop", b"length")
    assert not any(earlier)
    text = b"".join(each["text_output"][4:] for each in outputs).decode()
    return Heard(text=text, ran_out=word == b"length")


def _triton_stream(messages: Sequence[bytes], request_ids: Sequence[str]) -> list[Heard]:
    by_id: dict[str, list[triton.ModelStreamInferResponse]] = {each: [] for each in request_ids}
    for message in map(triton.ModelStreamInferResponse.FromString, messages):
        by_id[message.infer_response.id].append(message)
    heard = []
    for own in by_id.values():
        responses = [message.infer_response for message in own]
        finals = [response.parameters["triton_final_response"].bool_param for response in responses]
        assert finals == [False] * (len(own) - 1) + [True], finals
        code = own[-1].error_message.partition("] ")[2].partition(":")[0]
        heard.append(Heard(code) if own[-1].error_message else _triton_result(responses))
    return heard


def _vectors_in(reply: Any) -> list[float]:
    vectors = reply.get("embeddings") or [item["embedding"] for item in reply["data"]]
    return [value for vector in vectors for value in vector]


_READERS = {
    "Generate": _answer,
    "Embed": _embeddings,
    "Rerank": _scores,
    "ModelInfer": lambda call: _triton_result([call.only(triton.ModelInferResponse)]),
}
