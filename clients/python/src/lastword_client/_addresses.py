"""Where the replicas are.

Names are looked up here. gRPC would hide their replicas behind one channel, and would wait up to two
minutes before it asked again for a name that had stopped resolving.
"""

import math
import os
import re
import socket
import threading
import time
from contextlib import suppress
from typing import NamedTuple

_LOOKUP_SECONDS = 1
_HOST_AND_PORT = re.compile(r"(?:dns:///)?((\[[^\]]+\]|[^\s:/,\[\]]+):(\d{1,5}))")
_TARGET = re.compile(r"(?!https?:)[a-z][a-z\d+.-]*:/.+|(dns|unix|unix-abstract|ipv4|ipv6|vsock):.+")
_PROXY_VARIABLES = ("grpc_proxy", "https_proxy", "http_proxy")


class Endpoint(NamedTuple):
    """What one channel connects to."""

    target: str
    authority: str = ""
    """The name that a certificate must be valid for, if that is not the target's."""


class Address:
    """A `host:port`, which stands for each of the host's IP addresses, or else a target of gRPC's."""

    def __init__(self, text: str) -> None:
        self.endpoints: list[Endpoint] = []
        """Empty only until the first lookup has ended."""
        self._next_lookup = math.inf
        found = _HOST_AND_PORT.fullmatch(text)
        if found and 0 < int(found[3]) < 1 << 16:
            self._name, self._host, self._port = found[1], found[2].strip("[]"), int(found[3])
            self._as_given = [Endpoint(f"dns:///{self._name}")]
            if any(map(os.environ.get, _PROXY_VARIABLES)):  # a proxy, and `no_proxy`, need the name
                self.endpoints = self._as_given
            else:
                self._next_lookup = -math.inf
        elif not found and _TARGET.fullmatch(text):
            self.endpoints = [Endpoint(text)]
        else:
            raise ValueError(
                f"{text!r} is not an address: write host:port or a gRPC target, and several as a list"
            )

    def refresh(self) -> None:
        """Starts a lookup if one is due. No call waits for a slow one, but for the first."""
        if time.monotonic() >= self._next_lookup:
            self._next_lookup = math.inf
            threading.Thread(target=self._look_up, name="lastword-lookup", daemon=True).start()

    def _look_up(self) -> None:
        ips = set()
        with suppress(OSError, UnicodeError):
            ips = {str(info[4][0]) for info in socket.getaddrinfo(self._host, None, type=socket.SOCK_STREAM)}
        targets = [f"ipv6:[{ip}]:{self._port}" if ":" in ip else f"ipv4:{ip}:{self._port}" for ip in ips]
        # Replicas may outlive their name. For one that was never known, gRPC's error says what is wrong.
        self.endpoints = [Endpoint(each, self._name) for each in targets] or self.endpoints or self._as_given
        self._next_lookup = time.monotonic() + _LOOKUP_SECONDS
