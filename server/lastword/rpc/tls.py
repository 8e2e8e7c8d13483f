"""TLS whose certificate can be replaced while the server runs. Open connections keep theirs."""

import ssl
from pathlib import Path

import grpc

from lastword.core.errors import first_line
from lastword.system.files import decode_text


class Certificates:
    _current: grpc.ServerCertificateConfiguration
    """Set by the first `replace`."""

    def __init__(self, certificate: Path, key: Path, client_ca: Path | None) -> None:
        self.paths = [certificate, key, *([client_ca] if client_ca else [])]

    def replace(self, contents: list[bytes]) -> None:
        """Takes the contents of `paths`. gRPC would accept bad ones in silence, so they are checked here."""
        certificate, key, *client_ca = map(decode_text, contents)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            context.load_cert_chain(self.paths[0], self.paths[1], password=_no_password)
            for authority in client_ca:
                context.load_verify_locations(cadata=authority.encode("ascii", "ignore").decode())
        except ssl.SSLError as error:
            problem = (
                "the key is not the certificate's" if "MISMATCH" in str(error) else "one is not whole PEM"
            )
            raise ValueError(f"{problem} ({first_line(error)})") from error
        roots = client_ca[0].encode() if client_ca else None
        self._current = grpc.ssl_server_certificate_configuration(
            [(key.encode(), certificate.encode())], roots
        )

    def credentials(self) -> grpc.ServerCredentials:
        # gRPC asks for the current certificate before each handshake.
        return grpc.dynamic_ssl_server_credentials(
            self._current, lambda: self._current, require_client_authentication=len(self.paths) == 3
        )


def _no_password() -> str:
    raise ValueError("the key has a password, which a server cannot type")
