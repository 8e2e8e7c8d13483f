"""glibc keeps what is freed, in an arena for each thread, unless it is asked."""

import ctypes
from contextlib import suppress

_LIBRARY = ctypes.CDLL(None)


def trim() -> None:
    with suppress(AttributeError):
        _LIBRARY.malloc_trim(0)
