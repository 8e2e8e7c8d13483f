"""A loaded version of a model: a runner for each of its tasks."""

import asyncio
import time
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager

from lastword.core.errors import Reason, Refusal
from lastword.core.requests import Task
from lastword.hosting.runner import Runner


class InFlight:
    """Counts work in progress, for whoever must wait until there is none."""

    def __init__(self) -> None:
        self.count = 0
        self._zero = asyncio.Event()

    @contextmanager
    def one_more(self) -> Iterator[None]:
        self.count += 1
        try:
            yield
        finally:
            self.count -= 1
            if not self.count:
                self._zero.set()

    async def until_zero(self) -> None:
        while self.count:
            self._zero.clear()
            await self._zero.wait()


class Version:
    def __init__(self, runners: Sequence[Runner], origin: Hashable) -> None:
        self.runners = {runner.model.task: runner for runner in runners}
        self.model = runners[0].model
        self.origin = origin
        """Stands for the files and settings that it was loaded from."""
        self._users = InFlight()
        self._last_used = time.monotonic()

    @property
    def failure(self) -> str | None:
        for runner in self.runners.values():
            if runner.failure:
                return runner.failure
        return None

    @property
    def idle_seconds(self) -> float:
        return 0.0 if self._users.count else time.monotonic() - self._last_used

    def runner(self, task: Task) -> Runner:
        if task not in self.runners:
            able = " and ".join(other.value for other in self.runners)
            raise Refusal(
                Reason.UNSUPPORTED_BY_MODEL, f"{self.model.name} cannot {task.value}; it can {able}"
            )
        return self.runners[task]

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """A call that has found this version runs on it, even if another takes over meanwhile."""
        try:
            with self._users.one_more():
                yield
        finally:
            self._last_used = time.monotonic()

    async def stop(self) -> None:
        """Waits for its users first. No new one must be able to find it."""
        await self._users.until_zero()
        await asyncio.gather(*(runner.stop() for runner in self.runners.values()))
