"""Decompresses requests. gRPC would do so as soon as each arrives, however many there are.

grpcio does not pass on whether a message is compressed, but its first byte tells. To protobuf, gzip's is
no tag at all, and deflate's is a number in field 15, which no request has.
"""

import asyncio
import io
import zlib
from collections.abc import AsyncIterator, Hashable, Iterator
from contextlib import asynccontextmanager

from lastword.core import limits
from lastword.core.errors import invalid
from lastword.service.budget import Turns

_FIRST_BYTES = b"\x1f", b"\x78"
_EITHER_FORMAT = 32 + zlib.MAX_WBITS
_PIECE_BYTES = 64 << 10
_PIECES_AT_ONCE = 16


def is_compressed(data: bytes) -> bool:
    return data.startswith(_FIRST_BYTES)


class Decompression:
    def __init__(self) -> None:
        self._turns = Turns(limits.REQUESTS_DECOMPRESSED_AT_ONCE)

    @asynccontextmanager
    async def of(self, data: bytes, most_bytes: int, key: Hashable) -> AsyncIterator[bytes]:
        """One that comes to more than a piece takes a turn, which lasts until the block ends."""
        pieces, whole = _pieces(data, most_bytes), io.BytesIO()
        whole.write(next(pieces))
        if (second := next(pieces, None)) is None:
            yield whole.getvalue()
            return
        whole.write(second)
        async with self._turns.turn(key):
            for count, piece in enumerate(pieces, 1):
                whole.write(piece)
                if not count % _PIECES_AT_ONCE:
                    await asyncio.sleep(0)
            yield whole.getvalue()


def _pieces(data: bytes, most_bytes: int) -> Iterator[bytes]:
    stream, source, size = zlib.decompressobj(_EITHER_FORMAT), io.BytesIO(data), 0
    try:
        while not stream.eof and (more := stream.unconsumed_tail or source.read(_PIECE_BYTES)):
            piece = stream.decompress(more, _PIECE_BYTES)
            if (size := size + len(piece)) > most_bytes:
                raise invalid("the request", f"may have at most {most_bytes:,} bytes once it is decompressed")
            yield piece
    except zlib.error:
        raise invalid("the request", "is compressed, and damaged") from None
    if not stream.eof or stream.unused_data or source.read(1):
        raise invalid("the request", "is compressed, and ends too soon or too late")
