"""Accepts the HTTP port's connections, up to a limit, and closes those that say nothing.

asyncio's own server accepts until the process has no files left, and shows nobody a connection until its
TLS handshake is over.
"""

import asyncio
import socket
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from aiohttp import web

from lastword.core import limits
from lastword.service.budget import Budget
from lastword.service.tasks import this_task

_LOOK_SECONDS = 0.25
_NEWCOMER_SECONDS = 0.5  # to send its request, before its place may go to another
_READ_BYTES = 32 << 10  # from each connection in one round of the loop, which probes wait for


@dataclass
class _Quiet:
    """A connection with no request in progress."""

    since: float
    patience: float


class Connections:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._busy = Budget(limit, "HTTP requests open")
        self._sockets: dict[int, socket.socket] = {}
        self._quiet: dict[socket.socket, _Quiet] = {}
        """The longest first."""
        self._tasks: set[asyncio.Task[None]] = set()

    def start(
        self, listener: socket.socket, protocol: Callable[[], asyncio.Protocol], tls: ssl.SSLContext | None
    ) -> None:
        self._protocol, self._tls = protocol, tls
        listener.setblocking(False)
        self._tasks |= {asyncio.create_task(self._accept(listener)), asyncio.create_task(self._sweep())}

    def admit(self, request: web.Request, key: bytes) -> None:
        """Keeps the request's connection open until its task ends, or refuses a key that has too many."""
        if not (connection := self._connection_of(request)):
            raise ConnectionResetError
        self._busy.check_room(key)
        self._busy.add(key, 1)
        self._quiet.pop(connection, None)

        def ended(_: object) -> None:
            self._busy.add(key, -1)
            self._quiet[connection] = _Quiet(time.monotonic(), limits.IDLE_SECONDS)

        this_task().add_done_callback(ended)

    async def note_reply(self, request: web.Request, response: web.StreamResponse) -> None:
        """Routes that need no key are answered at once, and with no `admit`."""
        if (connection := self._connection_of(request)) and self._quiet.pop(connection, None):
            self._quiet[connection] = _Quiet(time.monotonic(), limits.IDLE_SECONDS)

    def _connection_of(self, request: web.Request) -> socket.socket | None:
        handle = request.get_extra_info("socket")
        return self._sockets.get(handle.fileno()) if handle else None

    async def _accept(self, listener: socket.socket) -> None:
        while True:
            try:
                connection, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError:  # one that was reset as it came, or no file to be had
                await asyncio.sleep(_LOOK_SECONDS)
                continue
            await self._make_room()
            self._sockets[connection.fileno()] = connection
            self._quiet[connection] = _Quiet(time.monotonic(), limits.SILENT_SECONDS)
            self._tasks.add(opening := asyncio.create_task(self._open(connection)))
            opening.add_done_callback(self._tasks.discard)
            await asyncio.sleep(0)

    async def _open(self, connection: socket.socket) -> None:
        with suppress(OSError):  # a failed handshake, which closes it
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            loop = asyncio.get_running_loop()
            transport, _ = await loop.connect_accepted_socket(self._protocol, connection, ssl=self._tls)
            if hasattr(transport, "max_size"):
                transport.max_size = _READ_BYTES

    async def _make_room(self) -> None:
        if len(self._sockets) >= self._limit:
            self._forget_closed()
        while len(self._sockets) >= self._limit:
            connection, quiet = next(iter(self._quiet.items()), (None, None))
            if connection and quiet and time.monotonic() - quiet.since > _NEWCOMER_SECONDS:
                self._close(connection)
            else:
                await asyncio.sleep(_LOOK_SECONDS)

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(1)
            self._forget_closed()
            now = time.monotonic()
            for connection, quiet in list(self._quiet.items()):
                if now - quiet.since > quiet.patience:
                    self._close(connection)

    def _close(self, connection: socket.socket) -> None:
        """Its transport then finds it ended, and frees the file."""
        del self._quiet[connection]
        if connection.fileno() >= 0:
            self._sockets.pop(connection.fileno(), None)
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _forget_closed(self) -> None:
        self._sockets = {number: each for number, each in self._sockets.items() if each.fileno() >= 0}
        self._quiet = {each: quiet for each, quiet in self._quiet.items() if each.fileno() >= 0}
