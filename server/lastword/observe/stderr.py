"""Writes the log to standard error, and never waits for whoever should be reading it."""

import logging
import os
import select
import stat
import sys
import threading
from collections import deque
from contextlib import suppress

_STDERR = 2
_BACKLOG_BYTES = 256 << 10
_FLUSH_SECONDS = 0.5


class StderrHandler(logging.Handler):
    """A file is written at once. A pipe, socket or terminal can stall, so it gets a thread and a backlog."""

    def __init__(self) -> None:
        super().__init__()
        self.dropped_count = 0
        self._backlog: deque[bytes] = deque()
        self._backlog_bytes = 0
        self._changed = threading.Condition()
        mode = os.fstat(_STDERR).st_mode
        self._is_file = stat.S_ISREG(mode)
        if stat.S_ISFIFO(mode):
            _stop_pipe_blocking()
        if not self._is_file:
            threading.Thread(target=self._write_backlog, name="log", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            line = f"{self.format(record)}\n".encode(sys.stderr.encoding, "backslashreplace")
        except Exception:  # a library's bad format string must not fail whoever logged it
            self._drop()
            return
        if self._is_file:
            self._write(line)
        else:
            self._queue(line)

    def flush(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._backlog, _FLUSH_SECONDS)

    def _queue(self, line: bytes) -> None:
        with self._changed:
            if self._backlog_bytes >= _BACKLOG_BYTES:
                self._drop()
                return
            self._backlog.append(line)
            self._backlog_bytes += len(line)
            self._changed.notify_all()

    def _write_backlog(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._backlog)
            self._write(self._backlog[0])
            with self._changed:
                self._backlog_bytes -= len(self._backlog.popleft())
                self._changed.notify_all()

    def _write(self, line: bytes) -> None:
        while line:
            try:
                line = line[os.write(_STDERR, line) :]
            except BlockingIOError:
                select.select([], [_STDERR], [])
            except OSError:  # the reader has gone, or the disk is full
                self._drop()
                return

    def _drop(self) -> None:
        with self._changed:
            self.dropped_count += 1


def _stop_pipe_blocking() -> None:
    """gRPC and ONNX Runtime write there from their own threads.

    Linux lets a pipe be opened anew, so the other processes that share it are not affected.
    """
    with suppress(OSError):
        own = os.open(f"/proc/self/fd/{_STDERR}", os.O_WRONLY | os.O_NONBLOCK)
        os.dup2(own, _STDERR)
        os.close(own)
