"""Models take turns on one device, and step at once on two."""

import asyncio
import threading
from types import SimpleNamespace

import pytest

from lastword.hosting import worker
from lastword.hosting.runner import Runner, Supervision
from lastword.hosting.worker import TimeSlicer
from tests.support.server import PATIENCE


class HeldEngine:
    """Its one step lasts until it is let go."""

    cache_usage, is_idle = 0.0, False

    def __init__(self):
        self.is_stepping, self.may_end = threading.Event(), threading.Event()

    def plan(self):
        return None, []

    def run(self, plan):
        self.is_stepping.set()
        self.is_idle = self.may_end.wait()
        return []


@pytest.mark.parametrize(("gpus", "at_once"), [((None, 0), True), ((0, 1), True), ((0, 0), False)])
def test_a_step_waits_only_for_one_on_its_own_device(monkeypatch, gpus, at_once):
    monkeypatch.setattr(worker, "check_context", lambda gpu: None)
    monkeypatch.setattr(worker, "_EXPIRY_SECONDS", 2 * PATIENCE)

    async def step_both():
        supervision, (first, second) = Supervision(TimeSlicer(), 60, list), (HeldEngine(), HeldEngine())
        runners = [Runner(SimpleNamespace(name="first", gpu=gpus[0]), first, supervision)]
        assert first.is_stepping.wait(PATIENCE)
        runners.append(Runner(SimpleNamespace(name="second", gpu=gpus[1]), second, supervision))
        assert second.is_stepping.wait(PATIENCE if at_once else 0.2) == at_once
        first.may_end.set()
        assert second.is_stepping.wait(PATIENCE)
        second.may_end.set()
        await asyncio.gather(*(runner.stop() for runner in runners))

    asyncio.run(step_both())
