"""The page at `/`. Its files hold nothing of the server's, so they need no key."""

from functools import partial
from importlib.resources import files
from pathlib import PurePath

from aiohttp import web

from lastword.http.body import EVENT_STREAM
from lastword.http.exchange import Dialect, Route
from lastword.http.openai.errors import error_body
from lastword.http.playground import markdown

PLAYGROUND = Dialect(
    prefix="/playground/",
    routes=(Route("POST", "/playground/markdown", markdown.parse),),
    error=error_body,
    stream_type=EVENT_STREAM,
)

_TYPES = {".html": "text/html", ".css": "text/css", ".svg": "image/svg+xml", ".js": "text/javascript"}

# Trusted types make the browser itself refuse to read any string as HTML.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def routes() -> list[web.RouteDef]:
    return [
        web.get(
            "/" if file.name == "index.html" else PLAYGROUND.prefix + file.name,
            partial(_send, file.read_bytes(), content_type),
        )
        for file in files(__name__).iterdir()
        if (content_type := _TYPES.get(PurePath(file.name).suffix))
    ]


async def _send(content: bytes, content_type: str, request: web.Request) -> web.Response:
    return web.Response(body=content, content_type=content_type, charset="utf-8", headers=_HEADERS)
