"""Sends many requests at once to a server on loopback, from one thread and as cheaply as it can.

Bodies are serialised beforehand and replies are not parsed, since the sender shares the server's cores.
"""

import asyncio
import itertools
import json
import resource
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import NamedTuple

import grpc
from google.protobuf.message import Message

from lastword.v1 import inference_pb2 as pb

_HOST = "127.0.0.1"
_SERVICE = pb.DESCRIPTOR.services_by_name["InferenceService"].full_name
_SLICE = 256 << 10
_PAUSE_SECONDS = 0.25  # between volleys; the least pushback
SERVED = ("OK", "200")


class Target(NamedTuple):
    grpc_port: int
    http_port: int
    key: str


class Shot(NamedTuple):
    route: str
    """A method of InferenceService, another SERVICE/METHOD, or an HTTP path. Empty to say nothing."""
    body: bytes = b""
    silence: float = 0
    """The seconds for which a gRPC call is open before its request is sent."""


@dataclass(frozen=True)
class Volley:
    shots: Sequence[Shot]
    hang_up_seconds: float | None = None
    reads: bool = True
    """If not, its gRPC calls stay open, with their replies unread."""


def over_grpc(request: Message) -> Shot:
    return Shot(request.DESCRIPTOR.name.removesuffix("Request"), request.SerializeToString())


def over_http(path: str, **body: object) -> Shot:
    return Shot(path, json.dumps(body).encode())


def send(volley: Volley, target: Target) -> Counter[str]:
    """Counts the outcomes: gRPC's codes, HTTP's statuses, and errors' names."""
    outcomes: Counter[str] = Counter()
    asyncio.run(_send(volley, target, outcomes))
    return outcomes


def keep_sending(volley_of: Callable[[int], Volley], target: Target, seconds: float) -> Counter[str]:
    """Sends the volley of each round in turn. When the time is up it hangs up on all that are open."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    outcomes: Counter[str] = Counter()

    async def rounds() -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                for number in itertools.count():
                    await _send(volley_of(number), target, outcomes)
                    await asyncio.sleep(_PAUSE_SECONDS)

    asyncio.run(rounds())
    return outcomes


async def _send(volley: Volley, target: Target, outcomes: Counter[str]) -> None:
    async def fire(shot: Shot) -> None:
        outcome = "hung up"
        is_grpc = shot.route and not shot.route.startswith("/")
        try:
            async with asyncio.timeout(volley.hang_up_seconds):
                outcome = await (
                    _call(channel, shot, target, volley.reads) if is_grpc else _post(shot, target)
                )
        except TimeoutError:
            pass
        except OSError as error:
            outcome = type(error).__name__
        finally:
            outcomes[outcome] += 1

    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.max_receive_message_length", -1)]
    async with grpc.aio.insecure_channel(f"{_HOST}:{target.grpc_port}", options) as channel:
        await asyncio.gather(*map(fire, volley.shots))


async def _call(channel: grpc.aio.Channel, shot: Shot, target: Target, reads: bool) -> str:
    async def late() -> AsyncIterator[bytes]:
        await asyncio.sleep(shot.silence)
        yield shot.body

    # On the wire, a unary request or reply is a stream of one.
    make, request = (channel.stream_stream, late()) if shot.silence else (channel.unary_stream, shot.body)
    path = f"/{shot.route}" if "/" in shot.route else f"/{_SERVICE}/{shot.route}"
    call = make(path)(request, metadata=[("authorization", f"Bearer {target.key}")])
    try:
        if not reads:
            await asyncio.Event().wait()
        async for _ in call:
            pass
    except grpc.RpcError as error:
        # gRPC's asyncio client puts an INTERNAL of its own in place of a status that ends a write.
        return "cut off" if "execute_batch" in (error.debug_error_string() or "") else error.code().name
    finally:
        call.cancel()
    return "OK"


async def _post(shot: Shot, target: Target) -> str:
    reader, writer = await asyncio.open_connection(_HOST, target.http_port)
    with closing(writer):
        if shot.route:
            head = [f"POST {shot.route} HTTP/1.1", f"Host: {_HOST}", f"Authorization: Bearer {target.key}"]
            head += [f"Content-Length: {len(shot.body)}", "Connection: close", "", ""]
            writer.write("\r\n".join(head).encode())
        first_line = asyncio.ensure_future(reader.readline())
        try:
            for start in range(0, len(shot.body), _SLICE):
                if first_line.done():  # it was refused, and the server would wait for the rest
                    writer.write_eof()
                    break
                writer.write(shot.body[start : start + _SLICE])
                await writer.drain()
            status = await first_line
        finally:
            first_line.cancel()
        while await reader.read(_SLICE):
            pass
    return status.split()[1].decode() if status else "closed"
