"""Every front reads a request, makes its call and writes its reply in one task."""

import asyncio
from typing import Any


def this_task() -> asyncio.Task[Any]:
    task = asyncio.current_task()
    assert task is not None, "calls are made on the event loop"
    return task
