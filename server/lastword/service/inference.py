"""The calls that run a model. A front converts to and from these, and adds no behaviour of its own."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager
from typing import Any, TypeVar

from lastword.core import limits
from lastword.core.endings import ending_for
from lastword.core.errors import Reason, Refusal
from lastword.core.requests import Task
from lastword.hosting.answer_stream import AnswerStream, SentAnswer
from lastword.hosting.call import Call
from lastword.hosting.embedding_streams import ScoreStream, SentVectors, VectorStream
from lastword.hosting.stream import Response, Stream
from lastword.hosting.version import InFlight, Version
from lastword.repository.catalog import Catalog, State
from lastword.repository.repository import Repository
from lastword.requests.embed import validate_embed, validate_rerank
from lastword.requests.generate import time_limit, validate
from lastword.requests.model import Embedder, Generator, Model
from lastword.requests.resume import resume
from lastword.requests.tokenize import detokenize, tokenize
from lastword.service.calls import CallTracker, Headers
from lastword.service.keys import Key
from lastword.v1 import inference_pb2 as pb

Responses = AbstractAsyncContextManager[AsyncGenerator[Response]]
"""A Refusal comes before the first response or not at all. Leaving the block stops the work."""

_Proto = pb.GenerateRequest | pb.EmbedRequest | pb.RerankRequest | pb.TokenizeRequest | pb.DetokenizeRequest
_Result = TypeVar("_Result")


class Inference:
    def __init__(
        self,
        catalog: Catalog,
        repository: Repository,
        tracker: CallTracker,
        gaps_of: Callable[[Call], Callable[[float], None]],
    ) -> None:
        """`gaps_of` gives, for a call, where to record the times between its tokens."""
        self._catalog = catalog
        self._repository = repository
        self._tracker = tracker
        self._gaps_of = gaps_of
        self._preparing = InFlight()
        self._bulk_threads = ThreadPoolExecutor(2, "bulk")

    def generate(self, proto: pb.GenerateRequest, headers: Headers) -> Responses[pb.GenerateResponse]:
        def make_stream(model: Generator, call: Call, key: Key) -> AnswerStream:
            request, so_far = resume(proto, validate(proto, model, key.digest), model)
            stream = AnswerStream(request, so_far, model, call, self._gaps_of(call))
            stream.sent = SentAnswer(request.resumed, so_far.text[: so_far.received], request.sampling.seed)
            return stream

        return self._run(Task.GENERATE, proto, headers, make_stream)

    def embed(self, proto: pb.EmbedRequest, headers: Headers) -> Responses[pb.EmbedResponse]:
        def make_stream(model: Embedder, call: Call, key: Key) -> VectorStream:
            stream = VectorStream(validate_embed(proto, model), model, call)
            stream.sent = SentVectors(model.fingerprint)
            return stream

        return self._run(Task.EMBED, proto, headers, make_stream)

    async def rerank(self, proto: pb.RerankRequest, headers: Headers) -> pb.RerankResponse:
        def make_stream(model: Embedder, call: Call, key: Key) -> ScoreStream:
            return ScoreStream(validate_rerank(proto, model), model, call, proto)

        async with self._run(Task.RERANK, proto, headers, make_stream) as responses:
            return await anext(responses)

    async def tokenize(self, proto: pb.TokenizeRequest, headers: Headers) -> pb.TokenizeResponse:
        return await self._with_tokenizer("Tokenize", proto, headers, lambda model: tokenize(proto, model))

    async def detokenize(self, proto: pb.DetokenizeRequest, headers: Headers) -> pb.DetokenizeResponse:
        return await self._with_tokenizer(
            "Detokenize", proto, headers, lambda model: detokenize(proto, model)
        )

    async def _with_tokenizer(
        self, method: str, proto: _Proto, headers: Headers, work: Callable[[Model], _Result]
    ) -> _Result:
        with self._tracker.receive(method, headers, proto.request_id) as (call, _):
            async with self._prepare(proto, call, Task.GENERATE) as version:
                return await self._in_thread(proto, work, version.model)

    @asynccontextmanager
    async def _run(
        self,
        task: Task,
        proto: _Proto,
        headers: Headers,
        make_stream: Callable[[Any, Call, Key], Stream[Response]],
    ) -> AsyncIterator[AsyncGenerator[Response]]:
        """`make_stream` validates, so it is given a thread. It gets the kind of model that the task has."""
        with self._tracker.receive(task.name.title(), headers, proto.request_id) as (call, key):
            async with self._prepare(proto, call, task) as version:
                runner = version.runner(task)
                runner.check_room(key.digest)
                stream = await self._in_thread(proto, make_stream, runner.model, call, key)
                self._tracker.check_accepting()  # again, since a drain may have begun meanwhile
                if not stream.foregone_ending:
                    runner.submit(stream)
                stream.on_close.enter_context(version.in_use())
            if stream.foregone_ending:
                stream.end(stream.foregone_ending)
            try:
                async with aclosing(stream.responses()) as responses:
                    yield responses
            except (Refusal, ConnectionError):
                raise
            except Exception as error:  # the front's own, which it tells its caller of
                call.ending = ending_for(error)
                raise
            finally:
                stream.leave()
                self._tracker.count(call)

    @asynccontextmanager
    async def _prepare(self, proto: _Proto, call: Call, task: Task) -> AsyncIterator[Version]:
        """Holds the version that a call means, while the call is validated."""
        if self._preparing.count >= limits.CALLS_BEING_PREPARED:
            raise Refusal(Reason.QUEUE_FULL, "too many calls are waiting to be read: retry shortly")
        with self._preparing.one_more():
            version = await self._find(proto, call, task)
            with version.in_use():
                yield version

    async def _find(self, proto: _Proto, call: Call, task: Task) -> Version:
        if isinstance(proto, pb.GenerateRequest):
            call.note(proto)
        number = proto.model_version if proto.HasField("model_version") else None
        if self._catalog.loads_on_demand and not self._catalog.has_ready(proto.model, task):
            await self._repository.refresh(proto.model)
        entry, tag = self._catalog.find(proto.model, number, task)
        call.model = entry.name
        if self._catalog.loads_on_demand and entry.state is not State.READY:
            limit = time_limit(proto) if isinstance(proto, pb.GenerateRequest) else None
            await self._tracker.wait_for(self._repository.demand(entry), limit)
        version = entry.version(tag)
        call.model_version = version.model.version
        return version

    async def _in_thread(self, proto: _Proto, work: Callable[..., _Result], *arguments: object) -> _Result:
        """Large requests have threads of their own, so that a small one is never read behind them."""
        threads = self._bulk_threads if proto.ByteSize() > limits.BULK_BYTES else None
        return await asyncio.get_running_loop().run_in_executor(threads, work, *arguments)
