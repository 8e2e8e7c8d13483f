"""Puts the HTTP server together."""

import asyncio
import logging
import socket
import ssl
from collections.abc import Callable, Collection
from functools import partial
from http import HTTPStatus
from typing import Protocol

from aiohttp import web
from aiohttp.http import HttpProcessingError

from lastword.core.endings import ending_for
from lastword.core.errors import Reason, Refusal, forget_frames, quoted
from lastword.http import playground
from lastword.http.anthropic import ANTHROPIC
from lastword.http.cohere import COHERE
from lastword.http.connections import Connections
from lastword.http.exchange import Dialect, Exchange, Route, Services
from lastword.http.large_replies import PIECE_BYTES, is_large, write_large
from lastword.http.llama_cpp import LLAMA_CPP
from lastword.http.ollama import OLLAMA
from lastword.http.openai import OPENAI
from lastword.http.origins import Origins
from lastword.http.status import HttpRefusal
from lastword.http.tei import TEI
from lastword.service import Catalog
from lastword.service.calls import CallTracker
from lastword.service.inference import Inference
from lastword.service.models import Models
from lastword.system.open_files import connection_limits

log = logging.getLogger(__name__)
# aiohttp would log a request that is not HTTP with the offending line, which may hold a key or a prompt.
# It would also log a traceback for a `100 Continue` that it writes to a caller who has left.
_NOT_OUR_FAULTS = (HttpProcessingError, ConnectionError)
log.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], _NOT_OUR_FAULTS)))

# The last takes every path that the others leave.
_DIALECTS = (playground.PLAYGROUND, ANTHROPIC, OPENAI, OLLAMA, TEI, COHERE, LLAMA_CPP)
_BACKLOG = 4096
_LINGER_SECONDS = 120  # many clients read a refusal only once they have sent their whole body


class Tls(Protocol):
    def for_listening(self) -> ssl.SSLContext: ...
    def has_lapsed(self, connection: ssl.SSLObject) -> bool: ...


class Gateway:
    def __init__(
        self,
        catalog: Catalog,
        tracker: CallTracker,
        inference: Inference,
        models: Models,
        scrape: Callable[[], bytes],
        origins: Collection[str],
    ) -> None:
        self._services = Services(catalog, tracker, inference, models, scrape)
        self._origins = Origins(origins, tracker.keys)
        self._tls: Tls | None = None
        self._connections = Connections(connection_limits().http)
        app = web.Application()
        app.on_response_prepare.append(self._connections.note_reply)
        app.on_response_prepare.append(self._origins.add_headers)
        app.add_routes(playground.routes())
        for dialect in _DIALECTS:
            for route in dialect.routes:
                app.router.add_route("*", route.path, partial(self._serve, dialect, route))
        for dialect in _DIALECTS:
            nowhere = Route("*", dialect.prefix + "{rest:.*}", _not_found, needs_key=False)
            app.router.add_route("*", nowhere.path, partial(self._serve, dialect, nowhere))
        # Cancelling a handler is what frees the sequence of a caller who has left.
        self._runner = web.AppRunner(
            app,
            handler_cancellation=True,
            auto_decompress=False,
            access_log=None,
            logger=log,
            read_bufsize=PIECE_BYTES,
            lingering_time=_LINGER_SECONDS,
        )

    async def start(self, listener: socket.socket, tls: Tls | None) -> None:
        self._tls = tls
        context = tls.for_listening() if tls else None
        await self._runner.setup()
        assert self._runner.server is not None
        listener.listen(_BACKLOG)
        self._connections.start(listener, self._runner.server, context)

    async def _serve(self, dialect: Dialect, route: Route, request: web.Request) -> web.StreamResponse:
        response = await self._answer(dialect, route, request)
        replies = self._services.tracker.replies
        if is_large(response) and request.method != "HEAD":
            response = await write_large(
                request, response, replies, closes=self._services.catalog.is_draining
            )
        replies.sent()
        return response

    async def _answer(self, dialect: Dialect, route: Route, request: web.Request) -> web.StreamResponse:
        exchange = Exchange(request, dialect, route, self._services)
        if self._tls and (tls := request.get_extra_info("ssl_object")) and self._tls.has_lapsed(tls):
            refused = exchange.refuse(
                Refusal(Reason.DRAINING, "the clients' authorities changed: connect anew")
            )
            refused.force_close()
            return refused
        try:
            self._origins.check(request)
            if request.method == "OPTIONS":
                return web.Response(status=HTTPStatus.NO_CONTENT)
            _check_verb(route, request.method)
            if route.needs_key:
                self._origins.check_host(request)
            exchange.admit()
            if route.needs_key:
                with exchange.reporting():
                    self._connections.admit(request, exchange.key_digest)
            return await route.handle(exchange)
        except asyncio.CancelledError:
            if not request.writer.output_size:  # a stream knows for itself how far it had come
                self._services.tracker.replies.lost(None)
            raise
        except ConnectionError:
            return web.Response(status=HTTPStatus.BAD_REQUEST)  # for nobody, since the caller has left
        except Exception as error:
            if not isinstance(error, Refusal):
                self._services.tracker.replies.lost(ending_for(error))
            refused = exchange.refuse(error)
            forget_frames(error)
            return refused


def _check_verb(route: Route, verb: str) -> None:
    if route.verb not in ("*", "GET" if verb == "HEAD" else verb):
        message = f"{route.path} takes {route.verb}, not {quoted(verb)}"
        raise HttpRefusal(HTTPStatus.METHOD_NOT_ALLOWED, message, {"Allow": route.verb})


async def _not_found(exchange: Exchange) -> web.Response:
    raise HttpRefusal(HTTPStatus.NOT_FOUND, f"there is no route {quoted(exchange.request.path)}")
