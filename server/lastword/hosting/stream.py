"""One call's result, on its way from an engine to the caller.

This is where the promise is kept. A stream is either refused before it yields anything, or it starts and
then yields exactly one `done`. Every ending goes through `end`, and the first one wins. A fault in the
stream itself, or in writing it, goes through `fail`, and a reader who falls too far behind through `drop`.
Both overrule any ending that has not been sent.
"""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Hashable
from contextlib import ExitStack
from typing import Any, Generic, Protocol, TypeVar

from google.protobuf.message import Message

from lastword.core.endings import Ending, ending_for
from lastword.core.errors import Reason, Refusal
from lastword.core.events import Admitted, Ended, Event
from lastword.hosting.call import Call
from lastword.v1 import inference_pb2 as pb

log = logging.getLogger(__name__)

Response = TypeVar("Response", bound=Message)

_WRITE_BYTES = 16 << 10  # what a call takes while it waits to write, however little
_COPIES = 3  # of a message on its way out: ours, its encoding, and the transport's


class Stream(ABC, Generic[Response]):
    def __init__(self, request: Hashable, call: Call, time_limit: float | None = None) -> None:
        self.request = request
        self.time_limit = time_limit
        self.call = call
        self.foregone_ending: Ending | None = None
        """Set for a stream that needs no engine."""
        self.on_close = ExitStack()
        """Unwinds once, when the engine is no longer needed and before `done` can be read."""
        self.sent: Sent[Response] | None = None
        """Without one, a fault is a Refusal."""
        self.on_unread: Callable[[Stream[Any]], None] = lambda _: None
        """Called when `unread_bytes` may have changed."""
        self.gather: Callable[[int], object] | None = None
        """Where a front keeps all for one reply, this gets each message's size first, and may refuse."""
        self._writing_bytes = 0
        self._is_open = True
        self._has_failed = self._has_sent = self._is_told = False
        self._refusal: Refusal | None = None
        self._news = asyncio.Event()

    @property
    def has_started(self) -> bool:
        return self.call.started_at is not None

    @property
    def unread_bytes(self) -> int:
        return self.backlog_bytes + self._writing_bytes

    async def responses(self) -> AsyncGenerator[Response]:
        """Raises Refusal in place of its first item, or for `gather`. A writer may throw its own fault in."""
        await self._until(lambda: self.has_started)
        if self._refusal:
            raise self._refusal
        try:
            while await self._until(self._has_unsent):
                response = self._take()
                self._gather(size := response.ByteSize())
                self._note_writing(size)
                yield response
                self._writing_bytes = 0
                self.on_unread(self)
                self._has_sent = True
                if self.sent:
                    self.sent.note(response)
            if not self._has_failed:
                assert self.call.ending is not None, "only the reader closes a stream without ending it"
                done = self._done(self.call.ending)
                self._is_told = True
                self._note_writing(done.ByteSize())
                yield done
                return
        except Refusal:
            raise
        except Exception as error:
            self.fail(error)
        yield self._done_after_fault()

    def _gather(self, size: int) -> None:
        try:
            if self.gather:
                self.gather(size)
        except Refusal as refusal:
            self.call.refusal, self.call.ending = refusal, None
            self._close()
            raise

    def _note_writing(self, size: int) -> None:
        self._writing_bytes = _WRITE_BYTES + _COPIES * size
        self.on_unread(self)

    def _done_after_fault(self) -> Response:
        assert self.call.ending is not None
        if not (self.sent and (self._has_sent or self.sent.can_open)):
            raise Refusal(Reason.STEP_FAILED, self.call.ending.error)
        return self.sent.done(self.call, self.call.ending.error)

    def receive(self, event: Event, at: float) -> None:
        match event:
            case Admitted():
                self.call.started_at = at
                self.call.usage.cached_token_count = min(
                    event.cached_token_count, self.call.usage.prompt_token_count
                )
            case Ended():
                self.end(event.ending, at)
            case _:
                self._add(event, at)
                self.on_unread(self)
        if self._has_unsent():
            self._news.set()

    def refuse(self, refusal: Refusal) -> None:
        """Does nothing to a stream that has started."""
        if self._is_open and not self.has_started:
            self._refusal = self.call.refusal = refusal
            self._close()

    def end(self, ending: Ending, at: float | None = None) -> None:
        if self._is_open:
            try:
                self._wind_up(ending)
            except Exception as error:
                self.fail(error)
                return
            self.call.ending, self.call.ended_at = ending, at or time.monotonic()
            self._close()

    def fail(self, error: Exception) -> None:
        log.error("a fault in the stream of request %r", self.call.request_id, exc_info=error)
        self._overrule(ending_for(error))

    def drop(self, ending: Ending) -> None:
        """Frees the backlog of a reader who is too far behind. Its `done` has just what it was sent."""
        self._clear_backlog()
        self._overrule(ending)
        self.on_unread(self)

    def _overrule(self, ending: Ending) -> None:
        self._has_failed = True
        self.call.ending, self.call.ended_at = ending, time.monotonic()
        self._close()

    def leave(self) -> None:
        """The reader has finished. If that is before it took the ending, its caller has left."""
        if not (self._is_told or (self.call.ending and self.call.ending.reason.is_interruption)):
            self.call.ending = None
        self._close()
        self._clear_backlog()
        self._writing_bytes = 0
        self.on_unread(self)

    def _close(self) -> None:
        self._is_open = False
        self.on_close.close()
        self._news.set()

    async def _until(self, condition: Callable[[], bool]) -> bool:
        """Waits for the condition, or for the stream to close without it."""
        while self._is_open and not condition():
            self._news.clear()
            await self._news.wait()
        return condition()

    @property
    @abstractmethod
    def request_bytes(self) -> int:
        """About the memory that the validated request takes."""

    @property
    @abstractmethod
    def backlog_bytes(self) -> int:
        """About the memory of the results that wait to be taken."""

    @abstractmethod
    def _clear_backlog(self) -> None: ...

    @abstractmethod
    def _add(self, event: Event, at: float) -> None:
        """Takes in a result. It must keep it, since the engine never waits for a reader."""

    def _wind_up(self, ending: Ending) -> None:
        """The last chance to add to what is unsent."""

    @abstractmethod
    def _has_unsent(self) -> bool: ...

    @abstractmethod
    def _take(self) -> Response: ...

    @abstractmethod
    def _done(self, ending: Ending) -> Response: ...


def stop_reason(ending: Ending) -> "pb.StopReason.ValueType":
    return pb.StopReason.Value(f"STOP_REASON_{ending.reason.name}")


class Sent(Protocol[Response]):
    """What a caller has been sent. The `done` of a stream that is at fault is made from nothing else."""

    can_open: bool
    """Whether `done` may be the stream's first message."""

    def note(self, sent: Response) -> None: ...
    def done(self, call: Call, error: str) -> Response: ...


def fill_in_error(done: pb.Done | pb.EmbedDone, call: Call, error: str) -> None:
    done.stop_reason, done.error = pb.STOP_REASON_ERROR, error
    done.model, done.model_version = call.model, call.model_version
    done.usage.CopyFrom(call.usage)
    done.timings.CopyFrom(call.timings)
