"""Runs the choices of one request, and has a dialect's writer tell of them.

No byte is sent until every choice has been let in and one has started, so a refusal is a status. After that
a stream ends once: with the writer's `close` if every answer is whole, and else with its `fail`. However the
request ends, all its choices stop.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field

from aiohttp import web

from lastword.core import limits
from lastword.core.errors import Refusal, invalid
from lastword.http.answer import Answer
from lastword.http.body import Json
from lastword.http.exchange import Exchange
from lastword.http.large_replies import write_in_pieces
from lastword.http.status import check_whole
from lastword.v1 import inference_pb2 as pb

CHOICES = 128
"""The most answers that one request may ask for."""

_BULK_TOKENS = 256
_PING_SECONDS = 2

_Event = tuple[Answer, pb.GenerateResponse]
_Arrivals = asyncio.Queue[tuple[int, pb.GenerateResponse] | Exception]


@dataclass
class Job:
    """Each of `prompts` is answered `copies` times, with the settings in `proto`."""

    proto: pb.GenerateRequest
    streams: bool
    copies: int = 1
    prompts: Sequence[pb.GenerateRequest] = field(default_factory=lambda: [pb.GenerateRequest()])
    reports_progress: bool = False

    def __post_init__(self) -> None:
        if self.size > CHOICES:
            raise invalid("prompt", f"comes to {self.size:,} answers: ask for at most {CHOICES} at once")
        if len(self.prompts) > 1 and len(self.prompts) * self.proto.ByteSize() > limits.MESSAGE_BYTES:
            raise invalid("prompt", "has too many entries for each to have a copy of such large settings")

    @property
    def size(self) -> int:
        return len(self.prompts) * self.copies

    def requests(self, request_id: str) -> Iterator[tuple[pb.GenerateRequest, list[str]]]:
        """One for each prompt, with the ids of its copies."""
        ids = [f"{request_id}.{index}" for index in range(self.size)] if self.size > 1 else [request_id]
        for first, prompt in zip(range(0, self.size, self.copies), self.prompts, strict=True):
            request = pb.GenerateRequest()
            request.MergeFrom(self.proto)
            request.MergeFrom(prompt)
            if request.sampling.HasField("seed"):
                request.sampling.seed = (request.sampling.seed + first) % 2**64
            yield request, ids[first : first + self.copies]


class Writer(ABC):
    """`whole` makes a reply that is not streamed. The rest make a stream's frames."""

    ping = b""
    """Sent in a pause, as while a long prompt is read, or clients and proxies would give the stream up."""
    repeats_logprobs = False
    """Whether a stream's last frames have them all again."""

    @abstractmethod
    def whole(self, answers: Sequence[Answer]) -> object: ...

    def begin(self, answer: Answer) -> Iterable[bytes]:
        return ()

    def progress(self, answer: Answer, report: Json) -> Iterable[bytes]:
        """When the reading of a prompt begins and ends, if the job asks for that."""
        return ()

    @abstractmethod
    def add(self, answer: Answer, delta: pb.Delta) -> Iterable[bytes]: ...

    @abstractmethod
    def end(self, answer: Answer) -> Iterable[bytes]: ...

    def close(self, answers: Sequence[Answer]) -> Iterable[bytes]:
        return ()

    @abstractmethod
    def fail(self, refusal: Refusal) -> Iterable[bytes]: ...


async def generate(exchange: Exchange, job: Job, writer: Writer) -> web.StreamResponse:
    if job.streams:
        return await _stream(exchange, job, writer)
    async with _running(exchange, job, is_gathered=True) as choices:
        async for answer, event in choices:
            if event.HasField("delta"):
                answer.deltas.append(event.delta)
    is_large = sum(answer.token_count + answer.score_count for answer in choices.answers) > _BULK_TOKENS
    return await exchange.build_reply(lambda: writer.whole(choices.answers), is_large=is_large)


async def _stream(exchange: Exchange, job: Job, writer: Writer) -> web.StreamResponse:
    response, ends_large = None, writer.repeats_logprobs and job.proto.HasField("logprobs")
    try:
        async with _running(exchange, job, is_gathered=ends_large) as choices:
            first = await anext(choices)
            response = await exchange.open_stream()
            await response.write(b"".join(_frames(job, writer, *first)))
            while not choices.have_ended:
                frames = await _next_frames(job, writer, choices)
                if ends_large and choices.have_ended:
                    while part := await exchange.take(frames):
                        await write_in_pieces(response, part)
                else:
                    await response.write(b"".join(frames))
        last_frames = b"".join(writer.close(choices.answers))
    except Exception as error:
        if response is None or isinstance(error, ConnectionError):
            raise
        last_frames = b"".join(writer.fail(exchange.explain(error)))
    await response.write_eof(last_frames)
    return response


async def _next_frames(job: Job, writer: Writer, choices: "_Choices") -> Iterator[bytes]:
    try:
        async with asyncio.timeout(_PING_SECONDS if writer.ping else None):
            return _frames(job, writer, *await anext(choices))
    except TimeoutError:
        return iter([writer.ping])


def _frames(job: Job, writer: Writer, answer: Answer, event: pb.GenerateResponse) -> Iterator[bytes]:
    if has_begun := event.HasField("started"):
        yield from writer.begin(answer)
    new_count = len(event.delta.token_ids)
    has_read_prompt = answer.token_count == new_count and (new_count > 0 or event.HasField("done"))
    if job.reports_progress and (has_begun or has_read_prompt):
        yield from writer.progress(answer, answer.progress(has_read_prompt=has_read_prompt))
    if event.HasField("delta"):
        yield from writer.add(answer, event.delta)
    if event.HasField("done"):
        yield from writer.end(answer)


class _Choices:
    """The events of all choices as they come, until each has ended or one has failed."""

    def __init__(self, count: int) -> None:
        self._unfinished = count
        self._answers: dict[int, Answer] = {}
        self._arrivals = _Arrivals(1)  # so that tokens for a slow reader merge in the service's buffer

    @property
    def answers(self) -> list[Answer]:
        return [self._answers[index] for index in sorted(self._answers)]

    @property
    def have_ended(self) -> bool:
        return not self._unfinished

    async def forward(self, index: int, events: AsyncIterator[pb.GenerateResponse]) -> None:
        try:
            async for event in events:
                await self._arrivals.put((index, event))
        except Exception as error:
            await self._arrivals.put(error)

    def __aiter__(self) -> "_Choices":
        return self

    async def __anext__(self) -> _Event:
        if self.have_ended:
            raise StopAsyncIteration
        if isinstance(arrival := await self._arrivals.get(), Exception):
            raise arrival
        index, event = arrival
        if event.HasField("started"):
            self._answers[index] = Answer(index, event.started)
        answer = self._answers[index]
        if event.HasField("delta"):
            answer.note(event.delta)
        if event.HasField("done"):
            check_whole(event.done)
            answer.done = event.done
            self._unfinished -= 1
        return answer, event


@asynccontextmanager
async def _running(exchange: Exchange, job: Job, *, is_gathered: bool) -> AsyncIterator[_Choices]:
    choices = _Choices(job.size)
    async with AsyncExitStack() as calls:
        streams = [
            await calls.enter_async_context(call)
            for request, ids in job.requests(exchange.request_id)
            for call in exchange.services.inference.generate_choices(
                request, exchange.headers, ids, is_gathered=is_gathered
            )
        ]
        readers = [asyncio.create_task(choices.forward(*numbered)) for numbered in enumerate(streams)]
        try:
            yield choices
        finally:
            for reader in readers:
                reader.cancel()
            await asyncio.wait(readers)  # a stream cannot be closed while it is being read
