"""Carries events from a worker's thread to the event loop.

Waking the loop takes a core and the GIL from the model for a moment. So while tokens keep coming they are
fetched together on a timer, and only starts, first tokens and endings wake the loop at once.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from lastword.core.events import Event, Token

_SECONDS_PER_STREAM = 0.01  # each one's write takes its own time
_SHORTEST_INTERVAL, _LONGEST_INTERVAL = 0.04, 0.08


class EventChannel:
    def __init__(self, receive: Callable[[Event, float], None]) -> None:
        """`receive` is called on the running loop, in order, with each event and the time it was sent."""
        self._receive = receive
        self._loop = asyncio.get_running_loop()
        self._lock = threading.Lock()
        self._batches: list[tuple[Sequence[Event], float]] = []
        self._is_polling = False

    def send(self, events: Sequence[Event]) -> None:
        """For the worker's thread."""
        if not events:
            return
        with self._lock:
            self._batches.append((events, time.monotonic()))
            was_polling, self._is_polling = self._is_polling, True
        if not was_polling:
            self.call(self._poll)
        elif any(not isinstance(event, Token) or event.index == 0 for event in events):
            self.call(self.deliver)

    def call(self, function: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # the loop has closed, and nobody is left to tell
            self._loop.call_soon_threadsafe(function)

    def deliver(self) -> None:
        with self._lock:
            batches, self._batches = self._batches, []
        for events, sent_at in batches:
            for event in events:
                self._receive(event, sent_at)

    def _poll(self) -> None:
        with self._lock:
            streams = {event.request for events, _ in self._batches for event in events}
            self._is_polling = bool(streams)
        if streams:
            interval = min(max(len(streams) * _SECONDS_PER_STREAM, _SHORTEST_INTERVAL), _LONGEST_INTERVAL)
            self._loop.call_later(interval, self._poll)
            self.deliver()
