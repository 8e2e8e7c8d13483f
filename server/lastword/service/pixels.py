"""The bytes of decoded pictures, which can be a thousand times those of their files."""

import threading
from collections.abc import Callable

from lastword.core import limits
from lastword.service.budget import Budget
from lastword.service.tasks import this_task


class PixelBytes:
    """They are asked for on a preparing thread, before any picture is decoded, and so this has a lock."""

    def __init__(self) -> None:
        self.budget = Budget(limits.PIXEL_BYTES, "bytes of images in this server")
        self._lock = threading.Lock()

    def holder(self) -> Callable[[bytes, int], None]:
        """For one request of this task's. It sets what a key holds, since preparing may be begun twice."""
        task, held = this_task(), dict[bytes, int]()

        def give_back() -> None:
            while held:
                key, size = held.popitem()
                self.budget.add(key, -size)

        def hold(key: bytes, size: int) -> None:
            with self._lock:
                give_back()
                if not task.done():  # or its caller has left, and the thread is about to stop
                    self.budget.check_room(key, size)
                    self.budget.add(key, size)
                    held[key] = size

        def end(_: object) -> None:
            with self._lock:
                give_back()

        task.add_done_callback(end)
        return hold
