"""How much has come in on a TCP connection that a library of this process owns. Only Linux tells."""

import ipaddress
import socket
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

Address = tuple[str, int]

_TCP_INFO = struct.Struct("=128xQ")  # as far as tcpi_bytes_received


class Connection(NamedTuple):
    descriptor: int
    peer: object
    """As the system spells it."""

    def bytes_received(self) -> int | None:
        """None once it is closed."""
        if sys.platform == "linux":
            with suppress(OSError, struct.error), _borrowed(self.descriptor) as handle:
                if handle.getpeername() == self.peer:  # or the number has gone to another
                    info = handle.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
                    return int(_TCP_INFO.unpack(info)[0])
        return None


def open_connections() -> dict[Address, Connection]:
    found = {}
    for file in Path("/proc/self/fd").glob("*"):
        with suppress(OSError), _borrowed(int(file.name)) as handle:
            if handle.family in (socket.AF_INET, socket.AF_INET6):
                peer = handle.getpeername()
                found[address(*peer[:2])] = Connection(int(file.name), peer)
    return found


def address(host: str, port: int) -> Address:
    """The same for an IPv4 peer whether or not it came to an IPv6 socket. Raises ValueError for no IP."""
    ip = ipaddress.ip_address(host.partition("%")[0])
    return str(getattr(ip, "ipv4_mapped", None) or ip), port


@contextmanager
def _borrowed(descriptor: int) -> Iterator[socket.socket]:
    handle = socket.socket(fileno=descriptor)
    try:
        yield handle
    finally:
        handle.detach()
