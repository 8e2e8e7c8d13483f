"""A dialect's routes, and one HTTP request and its reply as a route sees them."""

import functools
import itertools
import logging
import re
import secrets
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import TypeVar

from aiohttp import web

from lastword.core import limits
from lastword.core.errors import Reason, Refusal, invalid
from lastword.http import body, ignored
from lastword.http.fields import Fields
from lastword.http.large_replies import UnfinishedReply
from lastword.http.status import headers_of, status_of
from lastword.service import Call, Catalog
from lastword.service.calls import CallTracker, trace_headers
from lastword.service.inference import Inference
from lastword.service.models import Models
from lastword.v1 import inference_pb2 as pb

log = logging.getLogger(__name__)

_Result = TypeVar("_Result")

_REQUEST_ID = re.compile(r"[ -~]{1,256}")
_COPIES = 2  # a body is kept as JSON's values, and as a proto
_PART_BYTES = 1 << 20


@dataclass(frozen=True)
class Services:
    catalog: Catalog
    tracker: CallTracker
    inference: Inference
    models: Models
    scrape: Callable[[], bytes]
    ignored_fields: ignored.IgnoredFields = field(default_factory=ignored.IgnoredFields)


@dataclass(frozen=True)
class Route:
    verb: str
    path: str
    handle: Callable[["Exchange"], Awaitable[web.StreamResponse]]
    method: str = ""
    """Its name in the log and the metrics. Empty for a route that only describes, and is not logged."""
    needs_key: bool = True


@dataclass(frozen=True)
class Dialect:
    prefix: str
    """An unknown path that starts with this gets its error in this dialect."""
    routes: Sequence[Route]
    error: Callable[[Refusal], body.Json]
    stream_type: str = ""
    own_statuses: Mapping[HTTPStatus, int] = field(default_factory=dict)
    repeats_request_id: bool = False
    """In each error, and in the header `Request-Id`."""


def _authorization(request: web.Request, tracker: CallTracker) -> str:
    """Anthropic's clients have a header of their own, and may send both with a dummy in either."""
    usual = request.headers.get("Authorization", "")
    if not (key := request.headers.get("X-Api-Key")):
        return usual
    with suppress(Refusal):
        if tracker.keys.check(usual).digest:
            return usual
    return f"Bearer {key}"


class Exchange:
    def __init__(self, request: web.Request, dialect: Dialect, route: Route, services: Services) -> None:
        self.request = request
        self.services = services
        traced = trace_headers(request.headers)
        self.headers = {**traced, "authorization": _authorization(request, services.tracker)}
        self._given_id = request.headers.get("X-Request-Id", "")
        self.request_id = self._given_id if _REQUEST_ID.fullmatch(self._given_id) else secrets.token_hex(12)
        self._dialect = dialect
        self._route = route
        self._fields = Fields({})
        self._usage: dict[str, str] = {}
        self._call = Call(route.method, self.request_id, traced)

    @property
    def key_digest(self) -> bytes:
        return self._call.key_digest

    def admit(self) -> None:
        """Before the body is read, so that a stranger cannot have us parse one."""
        with self.reporting():
            if self._route.needs_key:
                key = self.services.tracker.keys.check(self.headers["authorization"])
                self._call.key_name, self._call.key_digest = key.name, key.digest
            if self._given_id not in ("", self.request_id):
                raise invalid("X-Request-Id", "must be at most 256 characters of visible ASCII")

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """For refusals that the service never sees, which the log and the metrics should count too."""
        try:
            yield
        except Refusal as refusal:
            if self._route.method:
                self._call.refusal = refusal
                self.services.tracker.report(self._call)
            raise

    async def read(self, convert: Callable[[Fields], _Result]) -> _Result:
        def work() -> tuple[_Result, list[str]]:
            self._fields = Fields(body.parse(data))
            return convert(self._fields), list(itertools.islice(self._fields.ignored(), ignored.NAMES))

        tracker, key = self.services.tracker, self.key_digest
        with self.reporting():
            data = await body.receive(self.request, lambda size: tracker.requests.hold(key, _COPIES * size))
            result, ignored_names = await tracker.preparation.read(key, work, len(data))
        self.services.ignored_fields.note(self._route.path, ignored_names)
        return result

    def note_usage(self, usage: pb.Usage) -> None:
        """In headers, since some replies are bare lists. The first is TEI's."""
        self._usage = {
            "X-Compute-Tokens": str(usage.prompt_token_count),
            "Lastword-Truncated-Tokens": str(usage.truncated_token_count),
        }

    def reply(self, value: object, status: int = HTTPStatus.OK) -> web.Response:
        return self._respond(body.encode(value), status)

    async def build_reply(self, build: Callable[[], object], *, is_large: bool) -> web.Response:
        if not is_large:
            return self.reply(build())

        def encoding() -> Iterator[bytes]:
            yield from body.pieces(build())

        data = await self.take(pieces := encoding(), limits.WHOLE_BODY_BYTES)
        self.services.tracker.unread.hold_reply(self.key_digest, len(data))
        if len(data) < limits.WHOLE_BODY_BYTES:
            return self._respond(data, HTTPStatus.OK)
        reply = UnfinishedReply(body=data, content_type="application/json")
        reply.more = functools.partial(self.take, pieces)
        self._label(reply)
        return reply

    async def take(self, pieces: Iterator[bytes], size: int = _PART_BYTES) -> bytes:
        """The next part of what is too long to encode on the loop."""
        work = functools.partial(body.take, pieces, size)
        return await self.services.tracker.preparation.run(self.key_digest, work, is_long=True)

    def refuse(self, error: Exception) -> web.Response:
        refusal = self.explain(error)
        told, status = self._dialect.error(refusal), status_of(refusal)
        if self._dialect.repeats_request_id:
            told["request_id"] = self.request_id
        response = self.reply(told, self._dialect.own_statuses.get(status, status))
        response.headers.update(headers_of(refusal))
        return response

    def explain(self, error: Exception) -> Refusal:
        if isinstance(error, Refusal):
            return self._fields.in_their_words(error)
        log.error("a fault in %s", self._route.path, exc_info=error)
        return Refusal(Reason.STEP_FAILED, "the server failed: its log says why")

    async def open_stream(self) -> web.StreamResponse:
        # nginx would otherwise hold the events back.
        headers = {"Content-Type": self._dialect.stream_type, "X-Accel-Buffering": "no"}
        response = web.StreamResponse(headers=headers)
        self._label(response)
        await response.prepare(self.request)
        return response

    def _respond(self, data: bytes, status: int) -> web.Response:
        response = web.Response(body=data, status=status, content_type="application/json")
        self._label(response)
        return response

    def _label(self, response: web.StreamResponse) -> None:
        response.headers.update({"X-Request-Id": self.request_id, "Cache-Control": "no-store"} | self._usage)
        if self._dialect.repeats_request_id:
            response.headers["Request-Id"] = self.request_id
        if self.services.catalog.is_draining:
            response.force_close()  # so that the caller's next request can go to another replica
