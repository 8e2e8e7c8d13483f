"""The thread that owns one engine, and its share of the device. Others reach it through its inbox."""

import functools
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any, Protocol

from lastword.core.endings import StopReason, ending_for
from lastword.core.events import Ended, Event
from lastword.hosting.channel import EventChannel
from lastword.runtime.cuda_context import ContextLost, check_context

_FAIR_SECONDS = 0.05  # turns are measured in time, so that a model with short steps gets as much as any
_EXPIRY_SECONDS = 2.0  # after this the next one goes ahead anyway, so that a hung model stops no other
_GPU_CHECK_SECONDS = 0.5  # while idle, since a load or the hardware may lose the context too


class TimeSlicer:
    """Lets one worker at a time use a device. Turns go in the order of asking.

    On the cores, two graphs at once spin against each other. On a GPU, a step would spoil another's capture.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._waiting: deque[int] = deque()
        self._holder: int | None = None
        self._since = 0.0

    def acquire(self) -> None:
        """Call before each step. The holder goes straight on, unless it has had its share and others wait."""
        me = threading.get_ident()
        with self._changed:
            if self._holder == me:
                if not self._waiting:
                    self._since = time.monotonic()
                if self._held_for() < _FAIR_SECONDS:
                    return
                self.release()
            self._waiting.append(me)
            while self._waiting[0] != me or (self._holder and self._held_for() < _EXPIRY_SECONDS):
                self._changed.wait(_FAIR_SECONDS)
            self._holder, self._since = self._waiting.popleft(), time.monotonic()

    def release(self) -> None:
        with self._changed:
            if self._holder == threading.get_ident():
                self._holder = None
                self._changed.notify_all()

    def _held_for(self) -> float:
        return time.monotonic() - self._since


class AnyEngine(Protocol):
    """What the engines for generating and for embedding have in common."""

    @property
    def is_idle(self) -> bool: ...
    @property
    def cache_usage(self) -> float: ...
    def add(self, request: Any, key: Hashable = None) -> None: ...
    def cancel(self, request: Any) -> None: ...
    def plan(self) -> tuple[Any, Sequence[Event]]: ...
    def run(self, plan: Any) -> Sequence[Event]: ...


class Worker:
    def __init__(
        self,
        name: str,
        engine: AnyEngine,
        slicer: TimeSlicer,
        channel: EventChannel,
        on_exit: Callable[[Exception | None], None],
        gpu: int | None = None,
    ) -> None:
        """`on_exit` is called on the event loop, with the error if the engine died of one."""
        self.cache_usage = 0.0
        self.step: object | None = None
        """The heartbeat: a new object for each step, and None between steps."""
        self._engine: AnyEngine | None = engine
        self._slicer = slicer
        self._channel = channel
        self._on_exit = on_exit
        self._gpu = gpu
        self._inbox: queue.SimpleQueue[Callable[[AnyEngine], None] | None] = queue.SimpleQueue()
        threading.Thread(target=self._main, name=name, daemon=True).start()

    def add(self, request: Any, key: Hashable) -> None:
        def add_to(engine: AnyEngine) -> None:
            try:
                engine.add(request, key)
            except Exception as error:
                self._channel.send([Ended(request, ending_for(error))])

        self._inbox.put(add_to)

    def cancel(self, request: object) -> None:
        self._inbox.put(lambda engine: engine.cancel(request))

    def stop(self) -> None:
        self._inbox.put(None)

    def _main(self) -> None:
        error = None
        try:
            assert self._engine is not None
            self._serve(self._engine)
        except Exception as caught:  # a fault of ours, or a lost GPU; the streams must still be told
            error = caught
        self._slicer.release()
        self.step = None
        if not isinstance(error, ContextLost):  # or ONNX Runtime's destructors could throw, and abort
            self._engine = None  # frees the weights, whoever may still refer to us
        self._channel.call(functools.partial(self._on_exit, error))

    def _serve(self, engine: AnyEngine) -> None:
        """No request is named here, or an idle model would keep its last caller's text and tokens."""
        while True:
            if not engine.is_idle and self._inbox.empty():
                self._step(engine)
            elif not self._obey(engine):
                return

    def _step(self, engine: AnyEngine) -> None:
        self._slicer.acquire()
        self.step = object()
        plan, events = engine.plan()
        self.cache_usage = engine.cache_usage
        self._channel.send(events)
        events = engine.run(plan)
        self._channel.send(events)
        if any(isinstance(event, Ended) and event.ending.reason is StopReason.ERROR for event in events):
            self._check_gpu()
        self.step = None

    def _obey(self, engine: AnyEngine) -> bool:
        """Waits for a command, and runs it. Returns False when told to stop."""
        if engine.is_idle:
            self.cache_usage = engine.cache_usage
            self._slicer.release()
        if command := self._next_command():
            command(engine)
        return command is not None

    def _next_command(self) -> Callable[[AnyEngine], None] | None:
        while True:
            with suppress(queue.Empty):
                return self._inbox.get(timeout=None if self._gpu is None else _GPU_CHECK_SECONDS)
            self._check_gpu()

    def _check_gpu(self) -> None:
        """An engine takes a failed step for its requests' fault, and would go on failing them one by one."""
        if self._gpu is not None:
            check_context(self._gpu)
