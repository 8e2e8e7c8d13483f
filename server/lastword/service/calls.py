"""What happens around every call: its key is checked, the drain waits for it, and it is reported once."""

import asyncio
import logging
import secrets
import time
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

from lastword.core import limits
from lastword.core.endings import Ending, StopReason, ending_for
from lastword.core.errors import Reason, Refusal, forget_frames
from lastword.core.limits import check_short_text
from lastword.hosting.call import Call
from lastword.repository.catalog import Catalog
from lastword.service.budget import Budget
from lastword.service.keys import Key, Keys
from lastword.service.memory import RequestBytes, UnreadBytes
from lastword.service.pixels import PixelBytes
from lastword.service.preparation import Preparation
from lastword.service.tasks import this_task

log = logging.getLogger(__name__)

Headers = Mapping[str, str]
"""With names in lower case."""


# Those that OpenTelemetry's propagators read: W3C's, Zipkin's, Jaeger's, X-Ray's and OpenTracing's.
_TRACE_PREFIXES = (
    "traceparent",
    "tracestate",
    "b3",
    "x-b3-",
    "uber-trace-id",
    "x-amzn-trace-id",
    "ot-tracer-",
)


def trace_headers(headers: Mapping[str, str]) -> Headers:
    return {
        name.lower(): value for name, value in headers.items() if name.lower().startswith(_TRACE_PREFIXES)
    }


class Observer(Protocol):
    def call_ended(self, call: Call) -> None: ...


class CallTracker:
    def __init__(
        self, catalog: Catalog, keys: Keys, counters: Sequence[Observer], recorders: Sequence[Observer]
    ) -> None:
        """`counters` hear of a call when its work is over, and `recorders` when its reply is."""
        self.keys = keys
        self.replies = PendingReplies(self._record)
        self.preparing = Budget(limits.CALLS_BEING_PREPARED, "calls waiting to be read")
        self.requests, self.unread, self.pixels = RequestBytes(), UnreadBytes(), PixelBytes()
        self.preparation = Preparation()
        self._catalog = catalog
        self._counters = counters
        self._recorders = recorders
        self._closed = asyncio.Event()

    @contextmanager
    def receive(
        self, method: str, headers: Headers, request_id: str = "", *, needs_admin: bool = False
    ) -> Iterator[tuple[Call, Key]]:
        """A call that leaves the block in good order, with no ending of its own, is complete."""
        field = "request_id" if request_id else "x-request-id"
        request_id = request_id or headers.get(field, "")
        call = Call(
            method,
            request_id[: limits.SHORT_TEXT_BYTES] or secrets.token_hex(12),
            trace_headers(headers),
        )
        try:
            key = self.keys.check(headers.get("authorization", ""), needs_admin=needs_admin)
            call.key_name, call.key_digest = key.name, key.digest
            self.check_accepting()
            check_short_text(field, request_id)
        except Refusal as refusal:
            call.refusal = refusal
            self.report(call)
            raise
        self.replies.add(call)
        with self._counted(call):
            yield call, key

    @contextmanager
    def _counted(self, call: Call) -> Iterator[None]:
        """A stream counts itself, with its own outcome."""
        try:
            yield
            if not call.is_counted:
                call.ending = Ending(StopReason.COMPLETE)
        except Refusal as refusal:
            if not call.is_counted:
                call.refusal = refusal
            raise
        except Exception as error:
            if not call.is_counted:
                call.ending = ending_for(error)
            raise
        finally:
            self.count(call)

    def count(self, call: Call) -> None:
        if not call.is_counted:
            call.is_counted, call.ended_at = True, call.ended_at or time.monotonic()
            _tell(self._counters, call)

    def report(self, call: Call) -> None:
        """For a call that is refused at the door, and that no drain waits for."""
        self.count(call)
        self._record(call)

    def _record(self, call: Call) -> None:
        _tell(self._recorders, call)
        if call.refusal:
            forget_frames(call.refusal)

    def check_accepting(self) -> None:
        if self._closed.is_set():
            raise _draining()

    async def wait_for(self, work: Coroutine[Any, Any, None], seconds: float | None) -> None:
        """Waits as a queued call does: for a limited time, and to be refused when a drain begins."""
        waits = [asyncio.create_task(work), asyncio.create_task(self._closed.wait())]
        try:
            await asyncio.wait(waits, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for wait in waits:
                wait.cancel()
        self.check_accepting()

    def close(self) -> None:
        """Refuses new and queued calls."""
        self._closed.set()
        for runner in self._catalog.runners:
            runner.refuse_queued(_draining())

    def end_streams(self) -> None:
        for runner in self._catalog.runners:
            runner.end_all(Ending(StopReason.SHUTDOWN))


def _tell(observers: Sequence[Observer], call: Call) -> None:
    for observer in observers:
        try:
            observer.call_ended(call)
        except Exception:  # a call is worth more than its record
            log.exception("%s failed", type(observer).__name__)


def _draining() -> Refusal:
    return Refusal(Reason.DRAINING, "this server is shutting down: retry on another")


class PendingReplies:
    """A reply outlives the work that made it, so the drain and the log wait for the reply.

    Every front makes a call and writes its reply in one task, so the task's end is the reply's.
    """

    def __init__(self, record: Callable[[Call], None]) -> None:
        """`record` gets each call once, when its outcome is final."""
        self._record = record
        self._calls: dict[asyncio.Task[Any], list[Call]] = {}

    def add(self, call: Call) -> None:
        task = this_task()
        if task not in self._calls:
            self._calls[task] = []
            task.add_done_callback(self._task_ended)
        self._calls[task].append(call)

    def sent(self) -> None:
        """Records this task's calls now, so that a caller who has a reply can find it in the log."""
        self._settle(this_task())

    def lost(self, ending: Ending | None) -> None:
        """This task's reply will not arrive whole: with no `ending`, because its caller has left."""
        self._cut(this_task(), ending)

    def refuse(self, task: asyncio.Task[Any], refusal: Refusal) -> None:
        """Stops another task, whose caller will be given this in place of the rest."""
        for call in self._calls.get(task, ()):
            call.refusal, call.ending = refusal, None
        task.cancel()

    def abandon(self) -> None:
        """For a process that is about to exit."""
        for task in self._calls:
            self._cut(task, Ending(StopReason.SHUTDOWN))

    async def until_empty(self) -> None:
        while self._calls:
            await asyncio.wait(self._calls)

    def _cut(self, task: asyncio.Task[Any], ending: Ending | None) -> None:
        for call in self._calls.get(task, ()):
            if not (call.refusal or (call.ending and call.ending.reason.is_interruption)):
                call.ending = ending
        self._settle(task)

    def _settle(self, task: asyncio.Task[Any]) -> None:
        calls = self._calls.get(task, [])
        while calls:
            self._record(calls.pop(0))

    def _task_ended(self, task: asyncio.Task[Any]) -> None:
        self._settle(task)
        del self._calls[task]
