"""A cache whose bound is in bytes, since callers choose how large its entries are."""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

_Value = TypeVar("_Value")
_ENTRY_BYTES = 256


class Lru(Generic[_Value]):
    """For any thread. The newest entry stays, however large it is."""

    def __init__(self, most_bytes: int, size_of: Callable[[_Value], int]) -> None:
        self._room, self._size_of = most_bytes, size_of
        self._entries: OrderedDict[bytes, tuple[_Value, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: str, make: Callable[[], _Value]) -> _Value:
        """Only a digest of `key` is kept. No lock is held during `make`, so two threads may both run it."""
        digest = hashlib.sha256(key.encode()).digest()
        with self._lock:
            if digest in self._entries:
                self._entries.move_to_end(digest)
                return self._entries[digest][0]
        value = make()
        size = _ENTRY_BYTES + self._size_of(value)
        with self._lock:
            if digest not in self._entries:
                self._entries[digest] = value, size
                self._room -= size
            while self._room < 0 and len(self._entries) > 1:
                self._room += self._entries.popitem(last=False)[1][1]
        return value
