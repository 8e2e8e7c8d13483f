"""Ends a task's wait for a request, with a refusal."""

import asyncio
from typing import Self

from lastword.core import limits
from lastword.core.errors import Reason, Refusal
from lastword.service.budget import Turns
from lastword.service.tasks import this_task


class Patience:
    """A request may take its time for as long as it keeps no other waiting for one of `turns`."""

    def __init__(self, turns: Turns | None) -> None:
        self._turns = turns
        self._task = this_task()
        self._refusal: Refusal | None = None
        self._next_look: asyncio.TimerHandle | None = None

    def __enter__(self) -> Self:
        if self._turns:
            self._look_later()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._next_look:
            self._next_look.cancel()
        task = self._task
        del self._task  # which, if cancelled, keeps the frames that lead here and to the request
        if self._refusal and not task.uncancel() and kind is asyncio.CancelledError:
            raise self._refusal from None

    def refuse(self, refusal: Refusal) -> None:
        """From outside the task, while it waits in the block."""
        if not self._refusal:
            self._refusal = refusal
            self._task.cancel()

    def _look_later(self) -> None:
        self._next_look = self._task.get_loop().call_later(limits.SILENT_SECONDS, self._look)

    def _look(self) -> None:
        self._look_later()
        if self._turns and self._turns.is_wanted:
            late = f"the request took over {limits.SILENT_SECONDS} s to arrive, and others were waiting"
            self.refuse(Refusal(Reason.QUEUE_FULL, f"{late}: retry shortly"))
