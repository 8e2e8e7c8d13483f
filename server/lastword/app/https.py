"""TLS for the HTTP port, from the same files as gRPC's. Open connections keep their certificate."""

import re
import ssl
from pathlib import Path
from weakref import WeakKeyDictionary

from lastword.system.files import decode_text


class HttpsContext:
    _current: ssl.SSLContext
    """Set by the first `replace`."""

    def __init__(self, certificate: Path, key: Path) -> None:
        self._certificate = certificate
        self._key = key
        self._authorities = WeakKeyDictionary[ssl.SSLContext, set[bytes]]()

    def replace(self, contents: list[bytes]) -> None:
        """Takes what `Certificates.replace` has accepted."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self._certificate, self._key, password="")
        for authority in map(decode_text, contents[2:]):
            context.load_verify_locations(cadata=authority.encode("ascii", "ignore").decode())
            context.verify_mode = ssl.CERT_REQUIRED
        # A client that resumed a session would not be checked against a new authority.
        context.options |= ssl.OP_NO_TICKET
        context.num_tickets = 0
        self._authorities[context] = set(re.findall(rb"-----BEGIN.*?-----END", b"".join(contents[2:]), re.S))
        self._current = context

    def has_lapsed(self, connection: ssl.SSLObject) -> bool:
        """Whether its client was checked against an authority that has since been removed."""
        return not self._authorities[connection.context] <= self._authorities[self._current]

    def for_listening(self) -> ssl.SSLContext:
        """A listener keeps one context for good, but that one may hand each handshake to another."""
        self._current.sni_callback = self._hand_over
        return self._current

    def _hand_over(self, connection: ssl.SSLObject | ssl.SSLSocket, name: str | None, first: object) -> None:
        connection.context = self._current
