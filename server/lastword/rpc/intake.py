"""Has calls take turns to receive their request.

gRPC would take in every request at once, and a request's size shows only when all of it is in memory.
So each method is served as if its request came in a stream, which flow control holds back until we read it.
"""

import asyncio
import functools
import inspect
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from typing import Any

import grpc
from google.protobuf.message import DecodeError, Message

from lastword.core import limits
from lastword.core.errors import Reason, Refusal, forget_frames, invalid
from lastword.rpc.bursts import Bursts
from lastword.rpc.status import Context, abort_with
from lastword.service import Call
from lastword.service.budget import Budget, Turns
from lastword.service.calls import CallTracker
from lastword.service.keys import NOBODY

_Handler = Any  # grpc.RpcMethodHandler, which only its stubs make generic
_FIRST_REQUEST_SECONDS = 0.2
_NEVER_WAITS = "/grpc.health."


class Intake(grpc.aio.ServerInterceptor):
    def __init__(self, tracker: CallTracker) -> None:
        self._tracker = tracker
        self._arriving = Budget(limits.CALLS_ARRIVING, "calls waiting to be received")
        self._turns = Turns(limits.REQUESTS_RECEIVED_AT_ONCE)
        self._bursts = Bursts()
        self._handlers: dict[str, _Handler] = {}

    async def intercept_service(
        self, continuation: Callable[[Any], Awaitable[_Handler]], handler_call_details: Any
    ) -> _Handler:
        path = handler_call_details.method
        if path not in self._handlers and (handler := await continuation(handler_call_details)):
            self._handlers[path] = self._taking_turns(path, handler)
        return self._handlers.get(path)

    def _taking_turns(self, path: str, handler: _Handler) -> _Handler:
        if inspect.iscoroutinefunction(handler.stream_stream):
            return handler._replace(
                stream_stream=functools.partial(self._serve_stream, handler.stream_stream)
            )
        method = handler.unary_unary or handler.unary_stream
        if path.startswith(_NEVER_WAITS) or not inspect.iscoroutinefunction(method):
            return handler

        async def serve(_: object, context: Context) -> Any:
            call = Call(path.rpartition("/")[2], "")
            request: Message | None
            try:
                request = await self._receive(call, context, handler.request_deserializer)
                with self._bursts.serving(call.key_digest):
                    reply = await method(request, context)
            except grpc.aio.AbortError as error:  # gRPC keeps it, and with it this frame
                forget_frames(error)
                raise
            finally:
                request = None
            if reply is not None:
                self._tracker.unread.hold_reply(call.key_digest, reply.ByteSize())
            return reply

        make = grpc.stream_unary_rpc_method_handler
        if handler.response_streaming:
            make = grpc.stream_stream_rpc_method_handler
        return make(serve, None, handler.response_serializer)

    async def _serve_stream(self, method: _Handler, requests: AsyncIterator[Any], context: Context) -> None:
        """A stream may rightly be silent, so only its first request takes a turn, and only a brief one."""

        async def in_turn() -> AsyncIterator[Any]:
            async with self._turns.turn(self._sender(Call("", ""), context)):
                first = [asyncio.ensure_future(anext(requests, None))]
                await asyncio.wait(first, timeout=_FIRST_REQUEST_SECONDS)
            request = await first.pop()
            while request is not None:
                yield request
                request = await anext(requests, None)

        await method(in_turn(), context)

    async def _receive(self, call: Call, context: Context, parse: Callable[[bytes], Message]) -> Message:
        sender = self._sender(call, context)
        try:
            with self._arriving.one_more(call.key_digest):
                await self._bursts.wait_out(call.key_digest)
                async with self._turns.turn(sender):
                    data = await self._read(context)
            if not isinstance(data, bytes):
                raise invalid("the request", "is missing")
            self._tracker.requests.hold(call.key_digest, len(data))
            try:
                return parse(data)
            except DecodeError:
                raise invalid(
                    "the request", "is not this method's message, or has text that is not UTF-8"
                ) from None
        except Refusal as refusal:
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

    async def _read(self, context: Context) -> Any:
        """A request may take its time for as long as it keeps no other waiting."""
        loop = asyncio.get_running_loop()
        next_look: asyncio.TimerHandle

        def look() -> None:
            nonlocal next_look
            next_look = loop.call_later(limits.SILENT_SECONDS, look)
            if self._turns.is_wanted:
                patience.reschedule(0)

        next_look = loop.call_later(limits.SILENT_SECONDS, look)
        try:
            async with asyncio.timeout(None) as patience:
                return await context.read()
        except TimeoutError:
            message = f"the request took over {limits.SILENT_SECONDS} s to arrive, and others were waiting"
            raise Refusal(Reason.QUEUE_FULL, f"{message}: retry shortly") from None
        finally:
            next_look.cancel()
