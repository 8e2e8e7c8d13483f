"""While a thread captures a CUDA graph, no other thread of the process may allocate or wait for a GPU.

A capture takes milliseconds and a load may take minutes. So others wait for a capture, but it waits for
nobody: while another thread uses a GPU, the step runs uncaptured.
"""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

_lock = threading.RLock()  # the collector may free a buffer on a thread that holds this
_users: list[int] = []


@contextmanager
def using_gpu() -> Iterator[None]:
    with _lock:
        _users.append(threading.get_ident())
    try:
        yield
    finally:
        _users.remove(threading.get_ident())


def using(device: str) -> AbstractContextManager[None]:
    return using_gpu() if device == "cuda" else nullcontext()


@contextmanager
def alone_on_gpus() -> Iterator[bool]:
    """Whether no other thread uses one. If so, none starts to before this ends."""
    with _lock:
        if set(_users) <= {threading.get_ident()}:
            yield True
            return
    yield False
