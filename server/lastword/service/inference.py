"""The calls that run a model. A front converts to and from these, and adds no behaviour of its own."""

import functools
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager
from typing import Any, TypeVar

from lastword.core import limits
from lastword.core.endings import Ending, StopReason, ending_for
from lastword.core.errors import Reason, Refusal, invalid
from lastword.core.requests import Request, Task
from lastword.hosting.answer_stream import AnswerStream, SentAnswer
from lastword.hosting.call import Call
from lastword.hosting.embedding_streams import LabelStream, ScoreStream, SentVectors, VectorStream
from lastword.hosting.stream import Response, Stream
from lastword.hosting.version import Version
from lastword.repository.catalog import Catalog, State
from lastword.repository.repository import Repository
from lastword.requests.classify import validate_classify
from lastword.requests.embed import validate_embed, validate_rerank
from lastword.requests.generate import another_choice, out_of_time, time_limit, validate
from lastword.requests.model import Embedder, Generator, Model
from lastword.requests.resume import AnswerSoFar, resume
from lastword.requests.tokenize import detokenize, tokenize
from lastword.service.calls import CallTracker, Headers
from lastword.service.keys import Key
from lastword.v1 import inference_pb2 as pb

Responses = AbstractAsyncContextManager[AsyncGenerator[Response]]
"""Leaving the block stops the work. A Refusal comes before the first response, unless they are gathered.

A front that keeps them all, to make one reply of, says so. They then count as unread until its task ends.
"""

_Proto = (
    pb.GenerateRequest
    | pb.EmbedRequest
    | pb.RerankRequest
    | pb.ClassifyRequest
    | pb.TokenizeRequest
    | pb.DetokenizeRequest
)
_Result = TypeVar("_Result")

_MEMORY_PER_OFFSET = 48
_MEMORY_PER_TEXT = 1024  # with something for its vector, which a front may keep for a whole reply
_QUERY_BYTES = 1024  # a text that is tokenized about as soon as a thread is woken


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

    def generate(
        self, proto: pb.GenerateRequest, headers: Headers, *, is_gathered: bool = False
    ) -> Responses[pb.GenerateResponse]:
        return next(self.generate_choices(proto, headers, [proto.request_id], is_gathered=is_gathered))

    def generate_choices(
        self, proto: pb.GenerateRequest, headers: Headers, request_ids: Sequence[str], *, is_gathered: bool
    ) -> Iterator[Responses[pb.GenerateResponse]]:
        """A call for each id, each with the next seed. The request is validated, and held, only once."""
        # By fingerprint, since another version may go live between two calls.
        validated: dict[str, Request] = {}
        hold_pixels = self._tracker.pixels.holder()

        def make_stream(index: int, model: Generator, call: Call, key: Key) -> AnswerStream:
            if model.fingerprint not in validated:
                validated[model.fingerprint] = validate(proto, model, key.digest, hold_pixels)
            request = another_choice(proto, validated[model.fingerprint], index)
            return self._answer_stream(*resume(proto, request, model), model, call)

        for index, request_id in enumerate(request_ids):
            make = functools.partial(make_stream, index)
            yield self._run(
                Task.GENERATE, proto, headers, make, request_id, is_repeat=index > 0, is_gathered=is_gathered
            )

    def _answer_stream(self, request: Request, so_far: AnswerSoFar, model: Model, call: Call) -> AnswerStream:
        stream = AnswerStream(request, so_far, model, call, self._gaps_of(call))
        stream.sent = SentAnswer(request.resumed, so_far.text[: so_far.received], request.sampling.seed)
        return stream

    def embed(
        self, proto: pb.EmbedRequest, headers: Headers, *, is_gathered: bool = False
    ) -> Responses[pb.EmbedResponse]:
        def make_stream(model: Embedder, call: Call, key: Key) -> VectorStream:
            stream = VectorStream(validate_embed(proto, model), model, call)
            stream.sent = SentVectors(model.fingerprint)
            return stream

        return self._run(Task.EMBED, proto, headers, make_stream, proto.request_id, is_gathered=is_gathered)

    async def rerank(self, proto: pb.RerankRequest, headers: Headers) -> pb.RerankResponse:
        def make_stream(model: Embedder, call: Call, key: Key) -> ScoreStream:
            return ScoreStream(validate_rerank(proto, model), model, call, proto)

        async with self._run(Task.RERANK, proto, headers, make_stream, proto.request_id) as responses:
            return await anext(responses)

    async def classify(self, proto: pb.ClassifyRequest, headers: Headers) -> pb.ClassifyResponse:
        def make_stream(model: Embedder, call: Call, key: Key) -> LabelStream:
            return LabelStream(validate_classify(proto, model), model, call, proto)

        async with self._run(Task.CLASSIFY, proto, headers, make_stream, proto.request_id) as responses:
            return await anext(responses)

    async def tokenize(self, proto: pb.TokenizeRequest, headers: Headers) -> pb.TokenizeResponse:
        return await self._with_tokenizer("Tokenize", proto, headers, functools.partial(tokenize, proto))

    async def detokenize(self, proto: pb.DetokenizeRequest, headers: Headers) -> pb.DetokenizeResponse:
        return await self._with_tokenizer(
            "Detokenize", proto, headers, lambda model, _: detokenize(proto, model)
        )

    async def _with_tokenizer(
        self, method: str, proto: _Proto, headers: Headers, work: Callable[[Model, bytes], _Result]
    ) -> _Result:
        """`work` also gets the digest of the caller's key."""
        with self._tracker.receive(method, headers, proto.request_id) as (call, _):
            async with self._admit(proto, call, Task.GENERATE) as version:
                reply = await self._prepare(
                    functools.partial(work, version.model, call.key_digest), proto, call
                )
            if isinstance(reply, pb.TokenizeResponse):  # which may be fifty times its request
                self._tracker.unread.gatherer(call.key_digest)(_MEMORY_PER_OFFSET * len(reply.offsets))
            return reply

    @asynccontextmanager
    async def _run(
        self,
        task: Task,
        proto: _Proto,
        headers: Headers,
        make_stream: Callable[[Any, Call, Key], Stream[Response]],
        request_id: str,
        *,
        is_repeat: bool = False,
        is_gathered: bool = False,
    ) -> AsyncIterator[AsyncGenerator[Response]]:
        """`make_stream` validates, so it is given a thread. It gets the kind of model that the task has."""
        with self._tracker.receive(task.name.title(), headers, request_id) as (call, key):
            async with self._admit(proto, call, task) as version:
                runner = version.runner(task)
                runner.check_room(key.digest)
                work = functools.partial(make_stream, runner.model, call, key)
                try:
                    stream: Stream[Any] = await self._prepare(work, proto, call)
                except TimeoutError:
                    stream = self._unprepared(proto, runner.model, call)
                self._tracker.requests.hold(key.digest, 0 if is_repeat else stream.request_bytes)
                stream.on_unread = self._tracker.unread.update
                stream.gather = self._gatherer(task, key) if is_gathered else None
                self._tracker.check_accepting()  # again, since a drain may have begun meanwhile
                if not stream.foregone_ending:
                    runner.submit(stream)
                stream.on_close.enter_context(version.in_use())
            if stream.foregone_ending:
                stream.end(stream.foregone_ending)
            try:
                async with aclosing(stream.responses()) as responses:
                    yield responses
            except Refusal as refusal:
                stream.leave()
                call.refusal = None if call.ending else refusal
                raise
            except ConnectionError:
                raise
            except Exception as error:  # the front's own, which it tells its caller of
                call.ending = ending_for(error)
                raise
            finally:
                stream.leave()
                self._tracker.count(call)

    def _gatherer(self, task: Task, key: Key) -> Callable[[int], None]:
        hold = self._tracker.unread.gatherer(key.digest)

        def gather(size: int) -> None:
            if hold(size) > limits.WHOLE_ANSWER_BYTES and task is Task.GENERATE:
                most = f"{limits.WHOLE_ANSWER_BYTES >> 20} MiB"
                raise invalid(
                    "logprobs", f"took over {most}, which is too much for one reply: ask for fewer, or stream"
                )

        return gather

    def _unprepared(self, proto: _Proto, model: Model, call: Call) -> AnswerStream:
        """For a request whose time was up before it had been read."""
        assert isinstance(proto, pb.GenerateRequest), "no other has a time limit"
        if proto.HasField("resume"):  # whose `done` would need the answer so far
            raise Refusal(Reason.QUEUE_TIMEOUT, "time_limit ran out before the answer had been replayed")
        so_far = AnswerSoFar(ending=Ending(StopReason.TIME_LIMIT))
        return self._answer_stream(out_of_time(proto), so_far, model, call)

    @asynccontextmanager
    async def _admit(self, proto: _Proto, call: Call, task: Task) -> AsyncIterator[Version]:
        """Holds the version that a call means, while the call is prepared."""
        self._tracker.unread.check_room(call.key_digest)
        self._tracker.requests.hold_unless_held(call.key_digest, proto)
        with self._tracker.preparing.one_more(call.key_digest):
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
            await self._tracker.wait_for(self._repository.demand(entry), _time_limit(proto))
        version = entry.version(tag)
        call.model_version = version.model.version
        return version

    async def _prepare(self, work: Callable[[], _Result], proto: _Proto, call: Call) -> _Result:
        def unless_draining() -> _Result:
            self._tracker.check_accepting()
            return work()

        seconds, size = _time_limit(proto), self._tracker.requests.size
        if text_count := _text_count(proto):  # before the work, which would be in vain if there is no room
            self._tracker.requests.hold(call.key_digest, _MEMORY_PER_TEXT * min(text_count, limits.TEXTS))
        if isinstance(proto, pb.EmbedRequest) and text_count == 1 and size <= _QUERY_BYTES:
            return unless_draining()
        return await self._tracker.preparation.run(
            call.key_digest,
            unless_draining,
            is_long=size > limits.BULK_BYTES,
            deadline=seconds and call.arrived_at + seconds,
        )


def _text_count(proto: _Proto) -> int:
    if isinstance(proto, pb.RerankRequest):
        return len(proto.documents)
    return len(proto.texts) if isinstance(proto, pb.EmbedRequest | pb.ClassifyRequest) else 0


def _time_limit(proto: _Proto) -> float | None:
    return time_limit(proto) if isinstance(proto, pb.GenerateRequest) else None
