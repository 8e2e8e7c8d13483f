"""Which web pages may call us.

Leaving out CORS headers would only hide our replies: a page could still post a form and run a model. So a
request that names a foreign origin is refused. Browsers name one on every POST, and no GET changes anything.

A page whose DNS name has been pointed at us names no origin on a GET, and only `Host` gives it away.
"""

import ipaddress
from collections.abc import Collection
from contextlib import suppress
from http import HTTPStatus

from aiohttp import web

from lastword.core.errors import quoted
from lastword.http.status import HttpRefusal
from lastword.service.keys import Keys

_PRIVATE_DOMAINS = (".internal", ".local")  # not for sale, and host.docker.internal is in one


class Origins:
    def __init__(self, listed: Collection[str], keys: Keys) -> None:
        self._listed = listed
        self._keys = keys

    def check(self, request: web.Request) -> None:
        origin = request.headers.get("Origin")
        if origin is not None and not self._is_listed(origin) and not self._is_our_own(origin, request):
            message = f"pages from {quoted(origin)} may not call this server: list it with --cors-origin"
            raise HttpRefusal(HTTPStatus.FORBIDDEN, message)

    def check_host(self, request: web.Request) -> None:
        """Only on loopback, since elsewhere we cannot know which names are rightly ours."""
        host = request.headers.get("Host", "").lower()
        name, (address, *_) = _name_in(host), request.get_extra_info("sockname", ("",))
        if (
            _is_loopback(address)
            and "." in name
            and not name.endswith(_PRIVATE_DOMAINS)
            and not self._is_vouched_for(host, request)
            and not any(self._is_listed(f"{scheme}://{host}") for scheme in ("http", "https"))
        ):
            message = f"the host {quoted(host)} may be a stranger's: list it with --cors-origin, or set a key"
            raise HttpRefusal(HTTPStatus.FORBIDDEN, message)

    async def add_headers(self, request: web.Request, response: web.StreamResponse) -> None:
        if self._listed:
            response.headers["Vary"] = "Origin"
        origin = request.headers.get("Origin")
        if origin is None or not self._is_listed(origin):
            return
        response.headers["Access-Control-Allow-Origin"] = origin if origin in self._listed else "*"
        response.headers["Access-Control-Expose-Headers"] = "Retry-After, X-Request-Id, Request-Id"
        if request.method == "OPTIONS":
            wanted = request.headers.get("Access-Control-Request-Headers", "")
            response.headers["Access-Control-Allow-Headers"] = wanted if _is_plain(wanted) else ""
            response.headers["Access-Control-Allow-Methods"] = "GET, POST"
            response.headers["Access-Control-Max-Age"] = "600"

    def _is_listed(self, origin: str) -> bool:
        return origin in self._listed or "*" in self._listed

    def _is_our_own(self, origin: str, request: web.Request) -> bool:
        host = request.headers.get("Host", "").lower()
        return self._is_vouched_for(host, request) and origin in (f"http://{host}", f"https://{host}")

    def _is_vouched_for(self, host: str, request: web.Request) -> bool:
        """A stranger can point a name of theirs at us, unless a key or a certificate shows it to be false."""
        return self._keys.guard_every_call or request.secure or _is_beyond_dns(_name_in(host))


def _name_in(host: str) -> str:
    return host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]


def _is_beyond_dns(name: str) -> bool:
    with suppress(ValueError):
        return bool(ipaddress.ip_address(name))
    return name == "localhost" or name.endswith(".localhost")


def _is_loopback(address: str) -> bool:
    return address == "::1" or address.removeprefix("::ffff:").startswith("127.")


def _is_plain(text: str) -> bool:
    return text.isascii() and text.isprintable()
