"""Which replica gets the next attempt.

Each replica has its own channel, since gRPC's balancer cannot be told to avoid one that has refused a call.
"""

import itertools
import threading
from collections.abc import Callable, Collection, Sequence
from typing import Generic, TypeVar

from lastword_client._addresses import Address, Endpoint
from lastword_client._replica import Replica

AnyReplica = TypeVar("AnyReplica", bound=Replica)


class Balancer(Generic[AnyReplica]):
    def __init__(self, addresses: str | Sequence[str], connect: Callable[[Endpoint], AnyReplica]) -> None:
        self._addresses = [*map(Address, [addresses] if isinstance(addresses, str) else addresses)]
        if not self._addresses:
            raise ValueError("addresses is empty: give at least one host:port")
        self._connect = connect
        self._lock = threading.Lock()
        self._turns = itertools.count(1)
        self._listed: set[Endpoint] = set()
        self.replicas: dict[Endpoint, AnyReplica] = {}
        """Those that are listed, and those that no longer are but still have calls."""
        self.is_closed = False

    def pick(self, call: object, tried: Collection[Replica]) -> AnyReplica | None:
        """Gives an untried replica, whose `calls` then holds `call`, or None if it is too early to choose.

        Serving replicas take turns. The others come last: one that is unready may still have the model,
        and if not, its refusal says more than its health does.
        """
        with self._lock:
            if self.is_closed:
                return None
            is_complete = self._update()
            listed = [self.replicas[endpoint] for endpoint in self._listed]
            choices = [replica for replica in listed if replica not in tried] or listed
            if len(listed) > 1 or not is_complete:
                for replica in listed:
                    replica.watch()
                serving = [replica for replica in choices if replica.is_serving]
                if not serving and (not is_complete or any(each.is_serving is None for each in choices)):
                    return None
                choices = serving or choices
            chosen = min(choices, key=lambda replica: replica.last_turn)
            chosen.last_turn = next(self._turns)
            chosen.calls.add(call)
            return chosen

    def has_untried(self, tried: Collection[Replica]) -> bool:
        with self._lock:
            is_complete = self.is_closed or self._update()
            return not is_complete or any(self.replicas[endpoint] not in tried for endpoint in self._listed)

    def watch(self, replica: AnyReplica) -> None:
        with self._lock:
            if not self.is_closed and replica in self.replicas.values():
                replica.watch()

    def close(self) -> None:
        with self._lock:
            self.is_closed = True
            for replica in self.replicas.values():
                replica.close()

    def _update(self) -> bool:
        """Follows the lookups, and says whether every address has had one."""
        for address in self._addresses:
            address.refresh()
        found = [address.endpoints for address in self._addresses]
        self._listed = set().union(*found)
        for endpoint in self._listed - self.replicas.keys():
            self.replicas[endpoint] = self._connect(endpoint)
        for endpoint in self.replicas.keys() - self._listed:
            if not self.replicas[endpoint].calls:
                self.replicas.pop(endpoint).close()
        return all(found)
