"""Weighs a request before it is parsed.

On the wire an empty submessage is two bytes, and parsed it is over a hundred. Protobuf has no limit on that,
and holds the GIL until it has made them all.
"""

import asyncio
import functools
from collections.abc import Iterator
from typing import NamedTuple

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import DecodeError

from lastword.core import limits
from lastword.core.errors import invalid

_UNWEIGHED_BYTES = 1024
_UNWEIGHED_FLAT_BYTES = 64 << 10  # with no submessages, a request grows far less
_SLOW_BYTES, _PROBE_SECONDS = 8 << 20, 0.02
_FIELDS_AT_ONCE = 1024
_MEMORY_PER_FIELD = 128
_MEMORY_PER_NUMBER = 8
_VARINT, _DELIMITED, _GROUP, _END_OF_GROUP = 0, 2, 3, 4
_FIXED_BYTES = {1: 8, 5: 4}  # by wire type
_CONTINUING = bytes(range(0x80, 0x100))  # all bytes of a varint but its last
_PIECE_BYTES = 1 << 20


class _Layout(NamedTuple):
    """By the numbers of a message's fields."""

    submessages: dict[int, Descriptor]
    lists_of_numbers: frozenset[int]


_IN_A_GROUP = _Layout({}, frozenset())  # which none of our messages has, so that it is kept unparsed


async def weigh(data: bytes, message: Descriptor) -> int:
    """About its memory once it is parsed. Others run meanwhile. Raises DecodeError, or a Refusal."""
    weight = len(data)
    if weight <= (_UNWEIGHED_BYTES if _layout(message).submessages else _UNWEIGHED_FLAT_BYTES):
        return weight
    if weight > _SLOW_BYTES:  # gRPC has just copied it, and parsing is about to
        await asyncio.sleep(_PROBE_SECONDS)
    for count, more in enumerate(_fields(data, message), 1):
        if (weight := weight + more) > limits.PARSED_BYTES:
            most = f"{limits.PARSED_BYTES >> 20} MiB"
            raise invalid("the request", f"has so many entries that it would take over {most}: send fewer")
        if more > _PIECE_BYTES or not count % _FIELDS_AT_ONCE:
            await asyncio.sleep(0)
    return weight


def _fields(data: bytes, message: Descriptor) -> Iterator[int]:
    """What each adds to the bytes that it has on the wire."""
    at, within = 0, [(len(data), _layout(message))]
    while at < len(data):
        while at >= within[-1][0]:
            within.pop()
        tag, at = _varint(data, at)
        number, wire_type, layout = tag >> 3, tag & 7, within[-1][1]
        yield _MEMORY_PER_FIELD
        if wire_type == _VARINT:
            _, at = _varint(data, at)
        elif wire_type == _DELIMITED:
            length, start = _varint(data, at)
            if (at := start + length) > within[-1][0]:
                raise DecodeError
            if number in layout.submessages:
                within.append((at, _layout(layout.submessages[number])))
                at = start
            elif number in layout.lists_of_numbers:
                for piece in range(start, at, _PIECE_BYTES):
                    ends = data[piece : min(piece + _PIECE_BYTES, at)].translate(None, _CONTINUING)
                    yield _MEMORY_PER_NUMBER * len(ends)
        elif wire_type in _FIXED_BYTES:
            at += _FIXED_BYTES[wire_type]
        elif wire_type == _GROUP:
            within.append((within[-1][0], _IN_A_GROUP))
        elif wire_type == _END_OF_GROUP and layout is _IN_A_GROUP:
            within.pop()
        else:
            raise DecodeError


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """Its value, and where it ends."""
    if at < len(data) and data[at] < 0x80:
        return data[at], at + 1
    value = 0
    for index, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, at + index + 1
    raise DecodeError


@functools.cache
def _layout(message: Descriptor) -> _Layout:
    texts = FieldDescriptor.TYPE_STRING, FieldDescriptor.TYPE_BYTES
    return _Layout(
        {field.number: field.message_type for field in message.fields if field.message_type},
        frozenset(field.number for field in message.fields if field.is_repeated and field.type not in texts),
    )
