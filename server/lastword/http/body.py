"""JSON in and out. Python's C codec never lets go of the GIL, so the work that it is given is bounded."""

import asyncio
import itertools
import json
import re
import secrets
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError

from lastword.core import limits
from lastword.core.errors import quoted
from lastword.http.status import HttpRefusal
from lastword.system.files import decode_text
from lastword.system.stopping import may_stop

Json = dict[str, Any]

EVENT_STREAM = "text/event-stream"

_BATCH = 64
_GAP = secrets.token_hex(16)
"""Stands for a LongList, since the codec cannot take JSON that is already written. No caller can spell it."""
_DEPTH = 64
_VALUES = 1 << 20
_PATIENCE_SECONDS = 120
# A long string is matched in pieces, between which other threads can run.
_STRING_PIECE = re.compile(r'(?:[^"\\]{1,256}+|\\.){1,256}+', re.DOTALL)
_MARK = re.compile(r'[][{},"]')


async def receive(request: web.Request, hold: Callable[[int], object]) -> bytes:
    """Whatever the content type says, since curl calls JSON a form. `hold` may refuse each further piece."""
    if (encoding := request.headers.get("Content-Encoding", "identity")).lower() != "identity":
        message = f"the body is encoded as {quoted(encoding)}: send it uncompressed"
        raise HttpRefusal(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, message, {"Accept-Encoding": "identity"})
    _check_size(request.content_length or 0)
    pieces, size, loop = [], 0, asyncio.get_running_loop()
    latest = loop.time() + _PATIENCE_SECONDS
    try:
        async with asyncio.timeout(limits.SILENT_SECONDS) as patience:
            async for piece in request.content.iter_any():
                _check_size(size := size + len(piece))
                hold(len(piece))
                pieces.append(piece)
                patience.reschedule(min(loop.time() + limits.SILENT_SECONDS, latest))
    except TimeoutError:
        message = f"the body stopped for {limits.SILENT_SECONDS} s, or took over {_PATIENCE_SECONDS} s"
        raise HttpRefusal(HTTPStatus.REQUEST_TIMEOUT, message) from None
    except (web.RequestPayloadError, HttpProcessingError):
        raise _bad_body("is not framed as its headers say") from None
    return b"".join(pieces)


def parse(data: bytes) -> Json:
    try:
        text = decode_text(data)
        _check_shape(text)
        value = json.loads(text)
    except UnicodeDecodeError as error:
        raise _bad_body(f"is not UTF-8, at byte {error.start:,}") from None
    except json.JSONDecodeError as error:
        raise _bad_body(f"is not JSON: {error}") from None
    except ValueError:
        raise _bad_body("holds an integer of thousands of digits") from None
    if not isinstance(value, dict):
        raise _bad_body("must be a JSON object")
    return value


@dataclass(frozen=True)
class LongList:
    """Its items are made and encoded a few at a time, so that none costs more for there being many."""

    items: Callable[[], Iterable[object]]
    batch_size: int = _BATCH

    def pieces(self) -> Iterator[bytes]:
        items = iter(self.items())
        yield b"["
        for index, batch in enumerate(iter(lambda: list(itertools.islice(items, self.batch_size)), [])):
            data, long_lists = _with_gaps(batch)
            yield from _filled(b"," * bool(index) + data[1:-1], long_lists)
        yield b"]"


def encode(value: object) -> bytes:
    return b"".join(pieces(value))


def pieces(value: object) -> Iterator[bytes]:
    """Any iterable is a list, and a function is its result. A LongList is encoded only as it is taken.

    It is all ASCII, because some clients would end a line at U+2028.
    """
    return _filled(*_with_gaps(value))


def take(pieces: Iterator[bytes], size: int) -> bytes:
    """At least so many bytes, unless they are the last."""
    taken = bytearray()
    while len(taken) < size and (piece := next(pieces, None)) is not None:
        taken += piece
    return bytes(taken)


def server_sent(data: Json, name: str = "") -> bytes:
    return b"".join(server_sent_pieces(data, name))


def server_sent_pieces(data: Json, name: str) -> Iterator[bytes]:
    return itertools.chain(
        [f"event: {name}\ndata: ".encode() if name else b"data: "], pieces(data), [b"\n\n"]
    )


def _with_gaps(value: object) -> tuple[bytes, list[LongList]]:
    long_lists = []

    def expanded(lazy: LongList | Iterable[object] | Callable[[], object]) -> object:
        if not isinstance(lazy, LongList):
            return _expanded(lazy)
        long_lists.append(lazy)
        return _GAP

    return json.dumps(value, separators=(",", ":"), allow_nan=False, default=expanded).encode(), long_lists


def _filled(data: bytes, long_lists: list[LongList]) -> Iterator[bytes]:
    *parts, last = data.split(f'"{_GAP}"'.encode(), len(long_lists))
    for part, long_list in zip(parts, long_lists, strict=True):
        yield part
        yield from long_list.pieces()
    yield last


def _expanded(lazy: Iterable[object] | Callable[[], object]) -> object:
    """Being Python, this lets other threads run between the vectors or the tokens of a large reply."""
    may_stop()
    return lazy() if callable(lazy) else list(lazy)


def _check_size(size: int) -> None:
    if size > limits.MESSAGE_BYTES:
        raise _too_large(f"{limits.MESSAGE_BYTES:,} bytes")


def _check_shape(text: str) -> None:
    depth = end = count = 0
    while found := _MARK.search(text, end):
        may_stop()
        mark, end, count = found[0], found.end(), count + 1
        if mark == '"':
            while piece := _STRING_PIECE.match(text, end):
                end = piece.end()
            end += 1
        depth += (mark in "[{") - (mark in "]}")
        if depth > _DEPTH:
            raise _bad_body(f"is nested more than {_DEPTH} deep")
        if count > _VALUES:
            raise _too_large(f"{_VALUES:,} strings, brackets and commas")


def _bad_body(complaint: str) -> HttpRefusal:
    return HttpRefusal(HTTPStatus.BAD_REQUEST, f"the body {complaint}")


def _too_large(limit: str) -> HttpRefusal:
    return HttpRefusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"the body may have at most {limit}: send less")
