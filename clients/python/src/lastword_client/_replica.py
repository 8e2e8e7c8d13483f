"""The connection to one replica, as far as the blocking and the asyncio client share it."""

import json
import random
from abc import ABC, abstractmethod
from typing import Any

from lastword_client._addresses import Endpoint

WATCH = "/grpc.health.v1.Health/Watch"
WATCH_REQUEST: Any = b""  # asks about the service "", which is the whole server
SERVING = b"\x08\x01"  # a HealthCheckResponse whose status is SERVING
WATCH_PAUSE = 0.5  # seconds between one watch and the next

_OPTIONS = (
    ("grpc.max_receive_message_length", 64 << 20),
    # The retries are ours. In older releases, one of gRPC's own that finds the replica gone never ends.
    ("grpc.enable_retries", 0),
    # For a target that gRPC resolves to several addresses.
    ("grpc.service_config", json.dumps({"loadBalancingConfig": [{"round_robin": {}}]})),
    # By default a replica that was down for long is tried only every two minutes.
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.min_reconnect_backoff_ms", 5000),  # despite its name, the time that connecting may take
    ("grpc.use_local_subchannel_pool", 1),
    # A machine that loses power closes no connection, so only a ping shows that its streams have broken.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
)


class Replica(ABC):
    def __init__(self) -> None:
        self.is_serving: bool | None = None
        """None until its health is known."""
        self.last_turn = random.random()  # many short-lived clients must not all begin with the same one
        self.calls: set[object] = set()

    @abstractmethod
    def watch(self) -> None:
        """Keeps `is_serving` up to date from now on.

        Once a watch has failed, the next waits for a connection. With no call waiting, an older grpcio would
        take only one step towards that in five seconds.
        """

    @abstractmethod
    def close(self) -> None:
        """Cancels its calls and drops the connection."""


def channel_options(endpoint: Endpoint) -> tuple[tuple[str, Any], ...]:
    return (*_OPTIONS, ("grpc.default_authority", endpoint.authority)) if endpoint.authority else _OPTIONS
