import asyncio
import weakref

import pytest

from lastword.hosting.channel import EventChannel
from lastword.hosting.worker import TimeSlicer, Worker
from tests.support.server import wait_for


class Request:
    pass


class OneStepEngine:
    cache_usage = 0.0

    def __init__(self):
        self.waiting, self.step_count = [], 0

    @property
    def is_idle(self):
        return not self.waiting

    def add(self, request, key):
        self.waiting.append(request)

    def cancel(self, request):
        pass

    def plan(self):
        return self.waiting.pop(), []

    def run(self, plan):
        self.step_count += 1
        return []


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_an_idle_worker_keeps_nothing_of_its_last_request(is_cancelled):
    async def serve_one():
        engine, request, exited = OneStepEngine(), Request(), asyncio.Event()
        worker = Worker("idle", engine, TimeSlicer(), EventChannel(print), lambda error: exited.set())
        worker.add(request, None)
        wait_for(lambda: engine.step_count)
        if is_cancelled:
            worker.cancel(request)
        kept = weakref.ref(request)
        del request
        wait_for(lambda: kept() is None)
        assert engine.step_count == 1
        worker.stop()
        await exited.wait()

    asyncio.run(serve_one())
