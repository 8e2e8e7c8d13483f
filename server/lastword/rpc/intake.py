"""Receives requests: in turns, counted as they arrive, and weighed before they are parsed.

gRPC would take in every request at once, and a request's size shows only when all of it is in memory.
So each method is served as if its request came in a stream, which flow control holds back until we read it.
"""

import asyncio
import functools
import inspect
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from typing import Any, Generic, NamedTuple, NoReturn, TypeVar

import grpc
from google.protobuf.descriptor import Descriptor
from google.protobuf.message import DecodeError

from lastword.core import limits
from lastword.core.errors import Refusal, forget_frames, invalid
from lastword.rpc.arrivals import Arrivals, Read
from lastword.rpc.bursts import Bursts
from lastword.rpc.compression import Decompression, is_compressed
from lastword.rpc.patience import Patience
from lastword.rpc.reader import Reader
from lastword.rpc.status import Context, abort_with
from lastword.rpc.wire import weigh
from lastword.service import Call
from lastword.service.budget import Budget, Turns
from lastword.service.calls import CallTracker
from lastword.service.keys import NOBODY

_Handler = Any  # grpc.RpcMethodHandler, which only its stubs make generic
_Request = TypeVar("_Request")

_FIRST_REQUEST_SECONDS = 0.2
_PROBES = (
    "/grpc.health.",
    *(f"/inference.GRPCInferenceService/{name}" for name in ("ServerLive", "ServerReady", "ModelReady")),
)
_ONLY_SMALL = (*_PROBES, "/grpc.reflection.", "/xds.")  # since they need no key


class Received(NamedTuple, Generic[_Request]):
    """What a method that takes a stream is given, for each request."""

    request: _Request
    size: int
    """In memory."""


class _Method(NamedTuple):
    name: str
    function: Any
    deserialize: Callable[[bytes], Any]
    message: Descriptor
    most_bytes: int
    is_probe: bool

    @classmethod
    def of(cls, path: str, handler: _Handler) -> "_Method":
        return cls(
            path.rpartition("/")[2],
            handler.unary_unary or handler.unary_stream or handler.stream_stream,
            handler.request_deserializer,
            handler.request_deserializer(b"").DESCRIPTOR,
            limits.SMALL_REQUEST_BYTES if path.startswith(_ONLY_SMALL) else limits.MESSAGE_BYTES,
            path.startswith(_PROBES),
        )

    async def parse(self, data: bytes, hold: Callable[[int], object]) -> Received[Any]:
        """`hold` gets its size first, and may refuse."""
        limits.check_bytes("the request", len(data), self.most_bytes)
        try:
            hold(size := await weigh(data, self.message))
            return Received(self.deserialize(data), size)
        except DecodeError:
            complaint = "is not this method's message, or has text that is not UTF-8"
            raise invalid("the request", complaint) from None


class Intake(grpc.aio.ServerInterceptor):
    def __init__(self, tracker: CallTracker) -> None:
        self._tracker = tracker
        self._waiting = Budget(limits.CALLS_ARRIVING, "calls waiting to be received")
        self._turns = Turns(limits.REQUESTS_RECEIVED_AT_ONCE)
        self._arrivals = Arrivals()
        self._bursts = Bursts()
        self._reader, self._decompression = Reader(), Decompression()
        self._handlers: dict[str, _Handler] = {}

    async def intercept_service(
        self, continuation: Callable[[Any], Awaitable[_Handler]], handler_call_details: Any
    ) -> _Handler:
        path = handler_call_details.method
        if path not in self._handlers and (handler := await continuation(handler_call_details)):
            self._handlers[path] = self._in_our_hands(_Method.of(path, handler), handler)
        return self._handlers.get(path)

    def _in_our_hands(self, method: _Method, handler: _Handler) -> _Handler:
        if not inspect.iscoroutinefunction(method.function):
            return handler  # one that is not implemented, and reads nothing
        make = grpc.stream_unary_rpc_method_handler
        if handler.response_streaming:
            make = grpc.stream_stream_rpc_method_handler
        # gRPC inspects it at every call, which is slower for a bound method.
        serve = Intake._serve_stream if handler.request_streaming else Intake._serve_one
        return make(functools.partial(serve, self, method), None, handler.response_serializer)

    async def _serve_one(self, method: _Method, _: object, context: Context) -> Any:
        call = Call(method.name, "")
        try:
            request = await self._receive(method, call, context)
            with self._bursts.serving(call.key_digest):
                reply = await method.function(request, context)
        except grpc.aio.AbortError as error:  # gRPC keeps it, and with it this frame
            forget_frames(error)
            raise
        finally:
            request = None
        if reply is not None:
            self._tracker.unread.hold_reply(call.key_digest, reply.ByteSize())
        return reply

    async def _receive(self, method: _Method, call: Call, context: Context) -> Any:
        sender = self._sender(call, context)
        try:
            if method.is_probe:
                received = await self._read(method, call, context)
            else:
                received = await self._read_in_turn(method, call, context, sender)
            if received is None:
                raise invalid("the request", "is missing")
        except Refusal as refusal:
            await self._refuse(call, refusal, context)
        return received.request

    async def _serve_stream(self, method: _Method, _: object, context: Context) -> None:
        """A stream may rightly be silent, so only its first request takes a turn, and only a brief one."""
        call = Call(method.name, "")
        read = functools.partial(self._read, method, call, context, may_be_silent=True)
        reading: list[asyncio.Task[Received[Any] | None]] = []  # so that no frame keeps a request

        async def requests() -> AsyncIterator[Any]:
            async with self._turns.turn(self._sender(call, context)):
                reading.append(asyncio.create_task(read()))
                await asyncio.wait(reading, timeout=_FIRST_REQUEST_SECONDS)
            while await reading[0]:
                yield reading.pop().result()
                reading.append(asyncio.create_task(read()))

        try:
            await method.function(requests(), context)
        except Refusal as refusal:
            await self._refuse(call, refusal, context)
        finally:
            while reading:
                reading.pop().cancel()

    async def _refuse(self, call: Call, refusal: Refusal, context: Context) -> NoReturn:
        call.request_id, call.refusal = secrets.token_hex(12), refusal
        self._tracker.report(call)
        await abort_with(refusal, context)

    def _sender(self, call: Call, context: Context) -> Hashable:
        """On an open server each connection is one. All who lack a needed key are one together."""
        headers: dict[str, Any] = dict(context.invocation_metadata() or ())
        try:
            key = self._tracker.keys.check(headers.get("authorization", ""))
        except Refusal:
            return NOBODY  # the method will refuse it, if it needs a key
        call.key_name, call.key_digest = key.name, key.digest
        return key.digest or context.peer()

    async def _read_in_turn(
        self, method: _Method, call: Call, context: Context, sender: Hashable
    ) -> Received[Any] | None:
        has_begun = False
        try:
            with self._waiting.one_more(call.key_digest):
                await self._bursts.wait_out(call.key_digest)
                async with self._turns.turn(sender):
                    has_begun = True
                    return await self._read(method, call, context)
        finally:
            if not has_begun:
                self._arrivals.note_unread(context.peer())

    async def _read(
        self, method: _Method, call: Call, context: Context, *, may_be_silent: bool = False
    ) -> Received[Any] | None:
        """None at the end."""

        def hold(size: int) -> None:
            if not may_be_silent:  # each of a stream's requests has a task of its own, which holds it
                self._tracker.requests.hold(call.key_digest, size)

        peer = context.peer()
        sender = call.key_digest or peer
        with Patience(None if may_be_silent else self._turns) as patience:
            read = Read(call.key_digest, may_be_silent, patience.refuse)
            with self._arrivals.reading(peer, read):
                if (data := await self._reader.next_message(context, sender)) is None:
                    return None
                read.size = len(data)
                if not is_compressed(data):
                    return await method.parse(data, hold)
                async with self._decompression.of(data, method.most_bytes, sender) as data:
                    return await method.parse(data, hold)
