"""A wire that can be cut, a port that hangs up, and a name server that forgets. All are on loopback."""

import random
import socket
import socketserver
import struct
import threading
from contextlib import suppress

import pytest

from tests.interop.tools import attempt


class _Background:
    daemon_threads = True

    def __enter__(self):
        self.address = "{}:{}".format(*self.server_address)
        threading.Thread(target=self.serve_forever, args=[0.1], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class Wire(_Background, socketserver.ThreadingTCPServer):
    """Passes bytes to an address and back. Once it is cut they vanish, and no connection is closed."""

    def __init__(self, address):
        super().__init__(("127.0.0.1", 0), None)
        self._far_end, self._is_cut = address.split(":"), False

    def cut(self):
        self._is_cut = True

    def mend(self):
        self._is_cut = False

    def finish_request(self, caller, _):
        with suppress(OSError), socket.create_connection(self._far_end) as replica:
            threading.Thread(target=self._copy, args=(replica, caller), daemon=True).start()
            self._copy(caller, replica)

    def _copy(self, source, target):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if not self._is_cut:
                    target.sendall(data)
        if not self._is_cut:
            with suppress(OSError):
                target.shutdown(socket.SHUT_RDWR)


class Doorman(_Background, socketserver.TCPServer):
    """Closes each connection at once, and counts them."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), None)
        self.turned_away = 0

    def finish_request(self, *_):
        self.turned_away += 1


class NameServer(_Background, socketserver.UDPServer):
    """Gives `ips` for every name. With none, it says that there is no such name."""

    def __init__(self, folder):
        self.ips, self.miss_count, self._folder = [], 0, folder
        try:  # resolv.conf cannot name a port
            super().__init__(("127.{}.{}.53".format(*random.sample(range(1, 255), 2)), 53), None)
        except PermissionError:
            pytest.skip("a name server needs port 53")

    def resolving(self, command):
        """The command, in a mount namespace where this is the only name server."""
        (config := self._folder / "resolv.conf").write_text(f"nameserver {self.server_address[0]}\n")
        script = 'mount --bind "$0" /etc/resolv.conf && exec "$@"'
        prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, str(config)]
        if attempt(*prefix, "true").returncode:
            pytest.skip("this machine allows no mount namespace")
        return [*prefix, *command]

    def finish_request(self, request, caller):
        query, connection = request
        question = query[12 : query.index(0, 12) + 5]
        ips, asks_for_ipv4 = self.ips, question.endswith(b"\0\1\0\1")
        self.miss_count += asks_for_ipv4 and not ips
        # Each points back to the question's name, has the type A and the class IN, and may not be cached.
        records = [
            struct.pack("!HHHIH", 0xC00C, 1, 1, 0, 4) + socket.inet_aton(ip) for ip in ips if asks_for_ipv4
        ]
        header = query[:2] + struct.pack("!5H", 0x8180 if ips else 0x8183, 1, len(records), 0, 0)
        connection.sendto(header + question + b"".join(records), caller)
