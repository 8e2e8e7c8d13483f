"""The calls whose replies are still to be written.

A reply outlives the work that made it, by as long as its caller takes to read it. The drain must wait for
that, and the log cannot tell the outcome before. Every front makes a call and writes its reply in one task,
so the end of that task is the end of the reply.
"""

import asyncio
from collections.abc import Callable
from typing import Any

from lastword.core.events import Ending, StopReason
from lastword.hosting.call import Call


class Outbox:
    def __init__(self, record: Callable[[Call], None]) -> None:
        """`record` gets each call once, when its outcome is final."""
        self._record = record
        self._calls: dict[asyncio.Task[Any], list[Call]] = {}

    def add(self, call: Call) -> None:
        task = _this_task()
        if task not in self._calls:
            self._calls[task] = []
            task.add_done_callback(self._task_ended)
        self._calls[task].append(call)

    def sent(self) -> None:
        """Records this task's calls now, so that a caller who has a reply can find it in the log."""
        self._settle(_this_task())

    def lost(self, ending: Ending | None) -> None:
        """This task's reply will not arrive whole: with no `ending`, because its caller has left."""
        self._cut(_this_task(), ending)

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


def _this_task() -> asyncio.Task[Any]:
    task = asyncio.current_task()
    assert task is not None, "calls are made on the event loop"
    return task
