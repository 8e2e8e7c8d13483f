"""What the commands that call a running server have in common."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import grpc

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_OPTIONS = (
    click.option(
        "--address", default="127.0.0.1:8001", envvar="LASTWORD_ADDRESS", help="The server's host and port."
    ),
    click.option("--api-key", envvar="LASTWORD_API_KEY", help="Also read from LASTWORD_API_KEY."),
    click.option("--tls", is_flag=True, help="Use TLS, trusting the usual authorities."),
    click.option("--tls-ca", type=_FILE, help="Use TLS, trusting this authority."),
    click.option("--tls-cert", type=_FILE, help="Our certificate, for mutual TLS."),
    click.option("--tls-key", type=_FILE, help="Its private key."),
)
_CHANNEL_OPTIONS = [("grpc.max_receive_message_length", -1)]


@dataclass(frozen=True)
class Connection:
    address: str
    channel: grpc.Channel
    metadata: tuple[tuple[str, str], ...]
    """To be sent with each call."""

    def explain(self, error: grpc.RpcError) -> str:
        details = error.details() or ""
        if error.code() is grpc.StatusCode.UNAVAILABLE and (
            "failed to connect" in details or "resol" in details
        ):
            return (
                f"no server answers at {self.address}: start one with `lastword serve`, "
                "or check --address and the --tls flags"
            )
        if error.code() is grpc.StatusCode.UNAUTHENTICATED and not self.metadata:
            details = "this call needs a key: give --api-key, or set LASTWORD_API_KEY"
        return f"{details} ({error.code().name})"


def with_connection(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the flags that reach a server, and a Connection as its first argument."""

    @functools.wraps(command)
    def connected(address: str, api_key: str | None, **options: Any) -> None:
        tls = [options.pop(name) for name in ("tls", "tls_ca", "tls_key", "tls_cert")]
        with _connect(address, api_key, *tls) as connection:
            command(connection, **options)

    decorated: Callable[..., None] = connected
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated


@contextmanager
def _connect(address: str, api_key: str | None, tls: bool, *files: Path | None) -> Iterator[Connection]:
    authority, key, certificate = (path.read_bytes() if path else None for path in files)
    if b"" in (authority, key, certificate):  # gRPC would go on as if it had not been named
        raise click.UsageError("a file of the --tls flags is empty")
    if bool(key) != bool(certificate):
        raise click.UsageError("mutual TLS needs both --tls-cert and --tls-key")
    if api_key and not (api_key.strip().isascii() and api_key.strip().isprintable()):
        raise click.UsageError("--api-key must be visible ASCII")
    if tls or any(files):
        channel = grpc.secure_channel(
            address, grpc.ssl_channel_credentials(authority, key, certificate), _CHANNEL_OPTIONS
        )
    else:
        channel = grpc.insecure_channel(address, _CHANNEL_OPTIONS)
    connection = Connection(
        address, channel, (("authorization", f"Bearer {api_key.strip()}"),) if api_key else ()
    )
    with channel:
        try:
            yield connection
        except grpc.RpcError as error:
            raise click.ClickException(connection.explain(error)) from error
