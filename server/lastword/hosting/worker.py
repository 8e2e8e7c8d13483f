"""The thread that owns one engine. Others reach it through its inbox, between steps."""

import functools
import queue
import threading
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from lastword.core.events import Ended, Event
from lastword.engine.faults import ending_for
from lastword.hosting.channel import Courier
from lastword.hosting.turns import Turns


class Steppable(Protocol):
    """What the engines for generating and for embedding have in common."""

    @property
    def is_idle(self) -> bool: ...
    @property
    def cache_usage(self) -> float: ...
    def add(self, request: Any) -> None: ...
    def cancel(self, request: Any) -> None: ...
    def plan(self) -> tuple[Any, Sequence[Event]]: ...
    def run(self, plan: Any) -> Sequence[Event]: ...


class Worker:
    def __init__(
        self,
        name: str,
        engine: Steppable,
        turns: Turns,
        courier: Courier,
        on_exit: Callable[[Exception | None], None],
    ) -> None:
        """`on_exit` is called on the event loop, with the error if the engine died of one."""
        self.cache_usage = 0.0
        self.step: object | None = None
        """The heartbeat: a new object for each step, and None between steps."""
        self._engine: Steppable | None = engine
        self._turns = turns
        self._courier = courier
        self._on_exit = on_exit
        self._inbox: queue.SimpleQueue[Callable[[Steppable], None] | None] = queue.SimpleQueue()
        threading.Thread(target=self._main, name=name, daemon=True).start()

    def add(self, request: Any) -> None:
        def add_to(engine: Steppable) -> None:
            try:
                engine.add(request)
            except Exception as error:
                self._courier.send([Ended(request, ending_for(error))])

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
        except Exception as caught:  # a fault of ours; the streams must still be told
            error = caught
        self._turns.give_up()
        self._engine = self.step = None  # frees the weights, whoever may still refer to us
        self._courier.call(functools.partial(self._on_exit, error))

    def _serve(self, engine: Steppable) -> None:
        while self._read_inbox(engine):
            self._turns.take()
            self.step = object()
            plan, events = engine.plan()
            self.cache_usage = engine.cache_usage
            self._courier.send(events)
            self._courier.send(engine.run(plan))
            self.step = None

    def _read_inbox(self, engine: Steppable) -> bool:
        """Waits until there is a step to run. Returns False when told to stop."""
        while engine.is_idle or not self._inbox.empty():
            if engine.is_idle:
                self.cache_usage = engine.cache_usage
                self._turns.give_up()
            command = self._inbox.get()
            if command is None:
                return False
            command(engine)
        return True
