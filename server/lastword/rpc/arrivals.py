"""Bounds the bytes of requests that are on their way in.

Once a read has begun, gRPC takes in the whole message, tells nobody how far it has come, and cannot be
paused. A probe and a stream's next request cannot wait for a turn either. So while several reads are open,
the system is asked what each connection has received. What has not come out as a message is shared among
that connection's reads, and a key that is past its share loses the newest of its large ones.
"""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from urllib.parse import unquote

from lastword.core import limits
from lastword.core.errors import Refusal
from lastword.service.budget import Budget
from lastword.system import sockets

_LOOK_SECONDS = 0.025
_SECONDS_PER_CONNECTION = 0.0005  # so that looking takes about 1% of the time, however many there are
_FEW_READS = 2  # which fit a key's share, whatever their size
_OVERHEAD_BYTES = 1024  # of headers and pings, for each read and between two looks
_FRAMED = 1.02  # more than HTTP/2 and TLS add to a message, so that no remainder piles up
_WINDOW_BYTES = 64 << 10  # what flow control lets a call send before it is read


@dataclass(eq=False)
class Read:
    key: bytes
    may_be_silent: bool
    """As a stream's is. It is blamed only for bytes that the others on its connection cannot explain."""
    refuse: Callable[[Refusal], None]
    size: int | None = None
    """To be set once the message has come."""
    looks: int = 0
    estimate: int = 0


@dataclass
class _Peer:
    reads: set[Read] = field(default_factory=set)
    connection: sockets.Connection | None = None
    is_looked_up: bool = False
    received: int | None = None
    unclaimed: int = 0
    """What had been received at the last look, less the messages that have come out."""

    def look(self) -> None:
        before, self.received = self.received, self.connection and self.connection.bytes_received()
        if before is None or self.received is None:
            self.unclaimed = 0
        else:
            self.unclaimed += self.received - before - _OVERHEAD_BYTES
            self.unclaimed = min(max(0, self.unclaimed), len(self.reads) * limits.MESSAGE_BYTES)

        left = self.unclaimed
        for may_be_silent in (False, True):
            alike = [read for read in self.reads if read.may_be_silent == may_be_silent]
            for read in alike:
                read.looks, read.estimate = read.looks + 1, min(left // len(alike), limits.MESSAGE_BYTES)
            left -= sum(read.estimate for read in alike)


class Arrivals:
    def __init__(self) -> None:
        self._peers: dict[str, _Peer] = {}
        self._reads: dict[Read, str] = {}  # the oldest first
        self._next_look: asyncio.TimerHandle | None = None

    @contextmanager
    def reading(self, peer: str, read: Read) -> Iterator[None]:
        """`peer` is as gRPC spells it."""
        self._peers.setdefault(peer, _Peer()).reads.add(read)
        self._reads[read] = peer
        self._look_soon()
        try:
            yield
        finally:
            self._end(read)

    def note_unread(self, peer: str) -> None:
        """A call has ended whose request was never asked for."""
        if peer in self._peers:
            self._peers[peer].unclaimed -= _WINDOW_BYTES

    def _end(self, read: Read) -> None:
        if (name := self._reads.pop(read, None)) is None:
            return
        peer = self._peers[name]
        size = read.estimate if read.size is None else read.size
        peer.unclaimed -= _OVERHEAD_BYTES + int(size * _FRAMED)
        peer.reads.remove(read)
        if not peer.reads:
            del self._peers[name]

    def _look_soon(self) -> None:
        if len(self._reads) > _FEW_READS and not self._next_look:
            seconds = max(_LOOK_SECONDS, _SECONDS_PER_CONNECTION * len(self._peers))
            self._next_look = asyncio.get_running_loop().call_later(seconds, self._look)

    def _look(self) -> None:
        self._next_look = None
        self._look_soon()
        self._look_up_new_peers()
        for peer in self._peers.values():
            peer.look()
            if not self._next_look:  # what comes until the next will not be counted
                peer.received = None
        if sum(peer.unclaimed for peer in self._peers.values()) > limits.ARRIVING_BYTES // 2:
            self._refuse_excess()

    def _look_up_new_peers(self) -> None:
        new = {name: peer for name, peer in self._peers.items() if not peer.is_looked_up}
        connections = sockets.open_connections() if new else {}
        for name, peer in new.items():
            peer.is_looked_up = True
            with suppress(ValueError):  # it is not on TCP
                host, _, port = unquote(name).partition(":")[2].rpartition(":")
                peer.connection = connections.get(sockets.address(host.strip("[]"), int(port)))

    def _refuse_excess(self) -> None:
        budget = Budget(limits.ARRIVING_BYTES, "bytes of requests arriving")
        for read in self._reads:
            budget.add(read.key, read.estimate)
        for key, _ in budget.held.most_common():
            # A small request does not last from one look to the next, whatever it was blamed for.
            own = [read for read in self._reads if read.key == key and read.looks > 1]
            largest = max((read.estimate for read in own), default=0)
            large = [read for read in own if 2 * read.estimate > largest]
            # They are cut back at once, since it may be just a few of them that are growing.
            spared = len(large) if budget.has_room(key, 0) else _FEW_READS
            while len(large) > spared or (large and not budget.has_room(key, 0)):
                read = large.pop()
                budget.add(key, -read.estimate)
                self._end(read)
                read.refuse(budget.refusal())
