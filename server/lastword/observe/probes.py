"""The metrics port: /metrics, /livez and /readyz, with no key or TLS.

Threads take the connections, but each answer comes from the event loop, so a stuck loop fails its probes.
It does without aiohttp, whose import a server with no HTTP port would otherwise pay for at each start.
"""

import asyncio
import contextlib
import socket
import socketserver
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

from lastword.observe.metrics import Metrics
from lastword.service import Catalog
from lastword.system.open_files import connection_limits

_PATIENCE_SECONDS = 10
_PLAIN_TEXT = "text/plain; version=0.0.4; charset=utf-8"


class ProbeServer(socketserver.ThreadingTCPServer):
    """Not an HTTPServer, which looks its own name up in the DNS."""

    daemon_threads = True

    def __init__(self, listener: socket.socket, catalog: Catalog, metrics: Metrics) -> None:
        socketserver.BaseServer.__init__(self, listener.getsockname(), _Handler)  # which makes no socket
        self.socket = listener
        self._catalog = catalog
        self._metrics = metrics
        self._limit = connection_limits().probes
        self._open: list[socket.socket] = []
        self._loop = asyncio.get_running_loop()
        threading.Thread(target=self.serve_forever, name="probes", daemon=True).start()

    def answer(self, path: str) -> tuple[HTTPStatus, bytes]:
        try:
            return asyncio.run_coroutine_threadsafe(self._answer(path), self._loop).result(_PATIENCE_SECONDS)
        except TimeoutError:
            return HTTPStatus.SERVICE_UNAVAILABLE, b"stuck\n"

    def verify_request(self, request: Any, client_address: Any) -> bool:
        """A probe is over in a moment, so when there are too many connections the oldest is a silent one."""
        self._open = [*(each for each in self._open if each.fileno() >= 0), request]
        if len(self._open) > self._limit:
            with contextlib.suppress(OSError):
                self._open.pop(0).shutdown(socket.SHUT_RDWR)
        return True

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A prober that hangs up is no news."""

    async def _answer(self, path: str) -> tuple[HTTPStatus, bytes]:
        if path == "/metrics":
            return HTTPStatus.OK, self._metrics.scrape()
        if path == "/livez":
            return _verdict(None if self._catalog.is_alive else "an engine is dead or hung")
        if path == "/readyz":
            return _verdict(self._catalog.why_unready)
        return HTTPStatus.NOT_FOUND, b"this port has /metrics, /livez and /readyz\n"


def _verdict(trouble: str | None) -> tuple[HTTPStatus, bytes]:
    if trouble:
        return HTTPStatus.SERVICE_UNAVAILABLE, f"no: {trouble}\n".encode()
    return HTTPStatus.OK, b"ok\n"


class _Handler(BaseHTTPRequestHandler):
    server: ProbeServer
    timeout = _PATIENCE_SECONDS
    error_message_format, error_content_type = "%(code)d\n", _PLAIN_TEXT

    def do_GET(self) -> None:
        status, body = self.server.answer(self.path.partition("?")[0])
        self.send_response(status)
        self.send_header("Content-Type", _PLAIN_TEXT)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Probes would drown the log."""
