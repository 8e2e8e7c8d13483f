"""Writes a large reply as its caller reads it. The largest are encoded that way too, and never held whole."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import TypeGuard

from aiohttp import web

from lastword.core.endings import ending_for
from lastword.service.calls import PendingReplies

log = logging.getLogger(__name__)

PIECE_BYTES = 64 << 10


class UnfinishedReply(web.Response):
    """Its body is only the beginning."""

    more: Callable[[], Awaitable[bytes]]
    """Gives nothing at the end."""


def is_large(reply: web.StreamResponse) -> TypeGuard[web.Response]:
    return isinstance(reply, web.Response) and isinstance(reply.body, bytes) and len(reply.body) > PIECE_BYTES


async def write_large(
    request: web.Request, reply: web.Response, replies: PendingReplies, *, closes: bool
) -> web.StreamResponse:
    """Returns when the kernel has it all. In one piece, it would seem written as soon as TLS had taken it."""
    response, part = web.StreamResponse(status=reply.status, headers=reply.headers), reply.body
    assert isinstance(part, bytes)
    more = reply.more if isinstance(reply, UnfinishedReply) else None
    response.content_length = None if more else len(part)
    if closes:
        response.force_close()
    if request.transport:
        request.transport.set_write_buffer_limits(high=1)
    try:
        await response.prepare(request)
        while part:
            await write_in_pieces(response, part)
            part = await more() if more else b""
        await response.write_eof()
    except (ConnectionError, asyncio.CancelledError):
        replies.lost(None)
        raise
    except Exception as error:  # too late for a status, so the body must be seen to be cut
        log.error("a fault in writing a reply", exc_info=error)
        replies.lost(ending_for(error))
        if request.transport:
            request.transport.abort()
    return response


async def write_in_pieces(response: web.StreamResponse, data: bytes) -> None:
    for start in range(0, len(data), PIECE_BYTES):
        await response.write(data[start : start + PIECE_BYTES])
