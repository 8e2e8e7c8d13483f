"""One engine at work: its worker, and the streams that it has let in.

A stream counts against the capacity from `submit` until it closes, which is before its `done` is sent. So
a caller who sends the next request on seeing `done` always finds the place free.

One key may fill the queue while no other wants it. Another's request then takes the place of its newest.
"""

import asyncio
import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

from lastword.core.endings import Ending, StopReason
from lastword.core.errors import Reason, Refusal, first_line
from lastword.core.events import Event
from lastword.hosting.channel import EventChannel
from lastword.hosting.stream import Stream
from lastword.hosting.worker import AnyEngine, TimeSlicer, Worker
from lastword.requests.model import Model

log = logging.getLogger(__name__)

_BEATS = 10  # looks at the heartbeat in one step timeout


@dataclass(frozen=True)
class Supervision:
    """What all the runners of a process share."""

    slicer: TimeSlicer
    step_timeout_seconds: float
    on_health_change: Callable[[], None]
    gpu_slicers: defaultdict[int, TimeSlicer] = field(default_factory=lambda: defaultdict(TimeSlicer))
    """Models take turns only with those on the same device."""


class Runner:
    def __init__(self, model: Model, engine: AnyEngine, supervision: Supervision) -> None:
        self.model = model
        self.failure: str | None = None
        self.streams: dict[Hashable, Stream[Any]] = {}
        self._supervision = supervision
        self._halted = asyncio.Event()
        self._channel = EventChannel(self._route)
        slicer = supervision.slicer if model.gpu is None else supervision.gpu_slicers[model.gpu]
        self._worker = Worker(model.name, engine, slicer, self._channel, self._worker_exited, model.gpu)
        self._watchdog = asyncio.create_task(self._watch_heartbeat())

    @property
    def cache_usage(self) -> float:
        return self._worker.cache_usage

    def check_room(self, key_digest: bytes) -> None:
        if self.failure:
            raise self._failed()
        if self._is_full and not self._making_way_for(key_digest):
            raise self._full()

    def submit(self, stream: Stream[Any]) -> None:
        key_digest = stream.call.key_digest
        if self._is_full:
            self._channel.deliver()
        self.check_room(key_digest)
        if self._is_full and (other := self._making_way_for(key_digest)):
            other.refuse(self._full())
        self.streams[stream.request] = stream
        self._worker.add(stream.request, key_digest)
        stream.on_close.callback(self.streams.pop, stream.request)
        stream.on_close.callback(self._worker.cancel, stream.request)

        # The loop keeps these times itself, so they hold even in the middle of a long step.
        loop = asyncio.get_running_loop()
        if stream.time_limit:
            alarm = loop.call_at(stream.call.arrived_at + stream.time_limit, self._time_is_up, stream)
            stream.on_close.callback(alarm.cancel)
        if patience := self.model.capacity.max_queue_seconds:
            stream.on_close.callback(loop.call_later(patience, self._waited_too_long, stream).cancel)

    def refuse_queued(self, refusal: Refusal) -> None:
        for stream in self._up_to_date_streams():
            stream.refuse(refusal)

    def end_all(self, ending: Ending) -> None:
        for stream in self._up_to_date_streams():
            stream.end(ending)

    async def stop(self) -> None:
        """Returns when the engine is freed, or is found to be hung, which nothing can undo."""
        self._worker.stop()
        await self._halted.wait()

    @property
    def _is_full(self) -> bool:
        return len(self.streams) >= self.model.capacity.max_running + self.model.capacity.max_queued

    def _making_way_for(self, key_digest: bytes) -> Stream[Any] | None:
        """The newest queued stream of the key that has the most, unless that key would then have fewer."""
        counts = Counter(stream.call.key_digest for stream in self.streams.values())
        queued = (stream for stream in reversed(self.streams.values()) if not stream.has_started)
        newest = max(queued, key=lambda stream: counts[stream.call.key_digest], default=None)
        return newest if newest and counts[newest.call.key_digest] > counts[key_digest] + 1 else None

    def _route(self, event: Event, at: float) -> None:
        if stream := self.streams.get(event.request):
            try:
                stream.receive(event, at)
            except Exception as error:  # the rest of the batch belongs to others
                stream.fail(error)

    def _up_to_date_streams(self) -> list[Stream[Any]]:
        self._channel.deliver()
        return list(self.streams.values())

    def _time_is_up(self, stream: Stream[Any]) -> None:
        self._channel.deliver()
        stream.end(Ending(StopReason.TIME_LIMIT))

    def _waited_too_long(self, stream: Stream[Any]) -> None:
        self._channel.deliver()
        message = (
            f"{self.model.name} had no room for {self.model.capacity.max_queue_seconds:g} s: retry shortly"
        )
        stream.refuse(Refusal(Reason.QUEUE_TIMEOUT, message))

    async def _watch_heartbeat(self) -> None:
        """Counts looks, not seconds, so that pausing the whole process is not taken for a hang."""
        timeout = self._supervision.step_timeout_seconds
        last_step, looks = None, 0
        while True:
            await asyncio.sleep(timeout / _BEATS)
            step = self._worker.step
            last_step, looks = step, looks + 1 if step and step is last_step else 0
            if looks == _BEATS:
                self._fail(f"its engine is hung, in a step of over {timeout:g} s")
            elif self.failure and not looks:
                log.warning("%s:%d is running again", self.model.name, self.model.version)
                self.failure = None
                self._halted.clear()
                self._supervision.on_health_change()

    def _worker_exited(self, error: Exception | None) -> None:
        self._watchdog.cancel()
        self._halted.set()
        if error:
            self._fail(f"its engine died: {first_line(error)}", error)

    def _fail(self, failure: str, error: Exception | None = None) -> None:
        self.failure = failure
        self._halted.set()
        log.error("%s:%d cannot serve: %s", self.model.name, self.model.version, failure, exc_info=error)
        self.refuse_queued(self._failed())
        self.end_all(Ending(StopReason.ERROR, error=str(self._failed())))
        self._supervision.on_health_change()

    def _full(self) -> Refusal:
        capacity = self.model.capacity
        return Refusal(
            Reason.QUEUE_FULL,
            f"{self.model.name} is full, with room for {capacity.max_running} requests running and "
            f"{capacity.max_queued} queued: retry shortly",
        )

    def _failed(self) -> Refusal:
        return Refusal(Reason.MODEL_FAILED, f"{self.model.name} cannot serve: {self.failure}")
