"""From a signal to the moment at which the process may exit.

The listeners are never stopped. gRPC's own shutdown answers the calls that are just arriving with a bare
CANCELLED, which no client retries. A connection that ends with the process gives them UNAVAILABLE.
"""

import asyncio
import fcntl
import logging
import signal
import stat
import termios
from collections.abc import Awaitable
from pathlib import Path

from lastword.app.options import Options
from lastword.repository.catalog import Catalog
from lastword.service.calls import CallTracker

log = logging.getLogger(__name__)

_LAST_WRITES_SECONDS = 1.0  # for a `done` to reach a caller who is reading
_LOOK_SECONDS = 0.05


class Signals:
    def __init__(self) -> None:
        self.stop, self.hurry = asyncio.Event(), asyncio.Event()
        loop = asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, lambda: (self.hurry if self.stop.is_set() else self.stop).set())
        # nohup asks that it be ignored. It never hurries, since a terminal that closes may send it twice.
        if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
            loop.add_signal_handler(signal.SIGHUP, self.stop.set)


async def drain(options: Options, catalog: Catalog, tracker: CallTracker, hurry: asyncio.Event) -> None:
    log.info("draining; signal again to stop at once")
    catalog.is_draining = True
    catalog.announce()
    # Load balancers need a moment to see us unready. Until they have, calls must still succeed.
    await _first_of(hurry.wait(), seconds=options.drain_delay_seconds)
    tracker.close()
    await _first_of(hurry.wait(), _until_delivered(tracker), seconds=options.drain_seconds)
    tracker.end_streams()
    await _first_of(_until_delivered(tracker), seconds=_LAST_WRITES_SECONDS)
    tracker.replies.abandon()


async def _first_of(*waits: Awaitable[object], seconds: float) -> None:
    tasks = [asyncio.ensure_future(wait) for wait in waits]
    await asyncio.wait(tasks, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    for task in tasks:
        task.cancel()


async def _until_delivered(tracker: CallTracker) -> None:
    """The kernel may hold megabytes that we have written, and a reset or a pod's end would lose them."""
    await tracker.replies.until_empty()
    files = _open_files()
    while files:
        await asyncio.sleep(_LOOK_SECONDS)
        files = [file for file in files if _is_sending(file)]


def _open_files() -> list[Path]:
    """Without the standard streams, whose readers are no callers."""
    try:
        return [file for file in Path("/dev/fd").iterdir() if int(file.name) > 2]
    except OSError:
        return []


def _is_sending(file: Path) -> bool:
    """Whether this is a socket whose peer has yet to acknowledge some bytes. Only Linux tells."""
    try:
        is_socket = stat.S_ISSOCK(file.stat().st_mode)
        return is_socket and any(fcntl.ioctl(int(file.name), termios.TIOCOUTQ, bytes(4)))
    except OSError:
        return False
