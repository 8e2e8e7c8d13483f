"""What happens around every call: its key is checked, the drain counts it, and it is reported once."""

import asyncio
import secrets
import time
from collections.abc import Coroutine, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Protocol

from lastword.core.errors import Reason, Refusal, first_line
from lastword.core.events import Ending, StopReason
from lastword.serving import limits
from lastword.serving.call import Call
from lastword.serving.catalog import Catalog
from lastword.serving.checks import check_short_text
from lastword.serving.keys import Key, Keys
from lastword.serving.tally import Tally

Headers = Mapping[str, str]
"""With names in lower case."""


class Observer(Protocol):
    def call_ended(self, call: Call) -> None: ...


class Reception:
    def __init__(self, catalog: Catalog, keys: Keys, observers: Sequence[Observer]) -> None:
        self.keys = keys
        self._catalog = catalog
        self._observers = observers
        self._closed = asyncio.Event()
        self._calls = Tally()

    @contextmanager
    def receive(
        self, method: str, headers: Headers, request_id: str = "", *, needs_admin: bool = False
    ) -> Iterator[tuple[Call, Key]]:
        """A call that leaves the block in good order, with no ending of its own, is complete."""
        call = Call(
            method,
            request_id[: limits.SHORT_TEXT_BYTES] or secrets.token_hex(12),
            traceparent=headers.get("traceparent", ""),
            tracestate=headers.get("tracestate", ""),
        )
        try:
            with self._calls.one_more():
                key = self.keys.check(headers.get("authorization", ""), needs_admin=needs_admin)
                call.key_name, call.key_digest = key.name, key.digest
                self.check_accepting()
                check_short_text("request_id", request_id)
                yield call, key
            if not call.is_reported:
                call.ending = Ending(StopReason.COMPLETE)
        except Refusal as refusal:
            call.refusal = refusal
            raise
        except Exception as error:
            if not call.is_reported:
                call.ending = Ending(StopReason.ERROR, error=first_line(error))
            raise
        finally:
            self.report(call)

    def report(self, call: Call) -> None:
        """A stream reports as it closes, so that the metrics count it before its caller sees `done`."""
        if not call.is_reported:
            call.is_reported, call.ended_at = True, call.ended_at or time.monotonic()
            for observer in self._observers:
                observer.call_ended(call)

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

    async def drain(self, seconds: float) -> None:
        """Refuses new and queued calls, and gives the others `seconds` to finish. The rest get SHUTDOWN."""
        self._closed.set()
        for runner in self._catalog.runners:
            runner.refuse_queued(_draining())
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._calls.until_zero(), seconds)
        finally:
            for runner in self._catalog.runners:
                runner.end_all(Ending(StopReason.SHUTDOWN))


def _draining() -> Refusal:
    return Refusal(Reason.DRAINING, "this server is shutting down: retry on another")
