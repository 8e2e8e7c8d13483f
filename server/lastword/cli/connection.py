"""What the commands that call a running server have in common."""

import functools
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click
import grpc

from lastword.core.errors import quoted
from lastword.v1 import models_pb2
from lastword.v1.models_pb2_grpc import ModelServiceStub

Command = Callable[..., None]

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_CHANNEL_OPTIONS = [("grpc.max_receive_message_length", -1)]
_LOCAL = re.compile(r"(localhost|127\.[\d.]+|\[::1\]):\d+")
_IMAGE_FIELD = re.compile(r"^messages\[\d+]\.parts\[(\d+)]\.image(?:\.data)?")


def all_of(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    return lambda command: functools.reduce(lambda inner, option: option(inner), reversed(options), command)


def _address(context: click.Context, option: click.Parameter, address: str) -> str:
    """gRPC would look such things up as names of hosts."""
    if url := re.fullmatch(r"https?://([^/:]+|\[.*\])(:\d+)?(/.*)?", address):
        raise click.ClickException(
            f"--address is no URL: give a host and its gRPC port, such as {url[1]}:8001"
        )
    if port := re.fullmatch(r":?(\d+)", address):
        raise click.ClickException(f"--address needs a host too, as in 127.0.0.1:{port[1]}")
    return address


_options = all_of(
    click.option(
        "--address",
        default="127.0.0.1:8001",
        envvar="LASTWORD_ADDRESS",
        callback=_address,
        help="The server's host and port.",
    ),
    click.option("--api-key", envvar="LASTWORD_API_KEY", help="Also read from LASTWORD_API_KEY."),
    click.option("--tls", is_flag=True, help="Use TLS, trusting the usual authorities."),
    click.option("--tls-ca", type=_FILE, help="Use TLS, trusting this authority."),
    click.option("--tls-cert", type=_FILE, help="Our certificate, for mutual TLS."),
    click.option("--tls-key", type=_FILE, help="Its private key."),
)


@dataclass(frozen=True)
class Connection:
    address: str
    channel: grpc.Channel
    metadata: tuple[tuple[str, str], ...]
    """To be sent with each call."""
    is_private: bool = False
    """Whether the server is `run`'s own."""

    def explain(self, error: grpc.RpcError) -> str:
        details = error.details() or ""
        if error.code() is grpc.StatusCode.UNAVAILABLE and (
            "failed to connect" in details or "resol" in details
        ):
            return self._why_unreachable(details)
        if error.code() is grpc.StatusCode.UNIMPLEMENTED:
            return f"the server at {self.address} is not lastword, or is an older one: check --address"
        if error.code() is grpc.StatusCode.UNAUTHENTICATED and not self.metadata:
            details = "this call needs a key: give --api-key, or set LASTWORD_API_KEY"
        details = _IMAGE_FIELD.sub(lambda found: f"attachment {int(found[1]) + 1}", details)
        return f"{details} ({error.code().name})"

    def check_generates(self, model: str, error: grpc.RpcError, *, needs_template: bool) -> None:
        """After a refusal, says in the command line's terms if the model is of the wrong kind."""
        if error.code() not in (grpc.StatusCode.FAILED_PRECONDITION, grpc.StatusCode.NOT_FOUND):
            return
        with suppress(grpc.RpcError):
            request = models_pb2.GetModelRequest(model=model)
            found = ModelServiceStub(self.channel).GetModel(request, metadata=self.metadata).model
            if found.tasks and models_pb2.TASK_GENERATE not in found.tasks:
                raise click.ClickException(self._what_it_does(found))
        if needs_template and "has no chat template" in (error.details() or ""):
            command = "lastword run SOURCE PROMPT" if self.is_private else "lastword generate PROMPT"
            raise click.ClickException(
                f"{model or 'this model'} has no chat template, so it can only continue a text: "
                f"use `{command}`, or chat with its Instruct version"
            )

    def _what_it_does(self, model: models_pb2.Model) -> str:
        task = models_pb2.Task.Name(model.tasks[0]).removeprefix("TASK_").lower()
        use = f"use `lastword embed --model {model.name}`" if task == "embed" else f"call {task.title()}"
        first = f"start `lastword serve {model.name}` and " if self.is_private else ""
        return f"{model.name} writes no text; it can {task}: {first}{use}, or choose a language model"

    def _why_unreachable(self, details: str) -> str:
        """gRPC has only its words for the cause."""
        if "resol" in details or "lookup" in details:
            return f"no server answers at {quoted(self.address)}, since that host is unknown: check --address"
        if re.search("(?i)verif|certificate|peer name", details):
            return f"the certificate of {self.address} is not trusted for that name: check --tls-ca"
        if re.search("(?i)handshake failed|ssl|tls", details):
            return f"what answers at {self.address} has no TLS, or wants --tls-cert: check the --tls flags"
        if re.search("(?i)http.?1|socket closed|reset by peer|settings frame", details):
            return (
                f"what answers at {self.address} is not plain gRPC: "
                "give the server's --grpc-port, which is 8001 by default, and --tls if it has TLS"
            )
        return (
            f"no server answers at {self.address}: start one with `lastword serve SOURCE`, "
            "check --address, or use `lastword run SOURCE`, which needs none"
        )


def with_connection(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the flags that reach a server, and a Connection as its first argument."""

    @functools.wraps(command)
    def connected(address: str, api_key: str | None, **options: Any) -> None:
        tls = [options.pop(name) for name in ("tls", "tls_ca", "tls_key", "tls_cert")]
        with _connect(address, api_key, *tls) as connection:
            command(connection, **options)

    return _options(connected)


@contextmanager
def private_connection(address: str) -> Iterator[Connection]:
    with _connect(address, None, False, None, None, None) as connection:
        yield replace(connection, is_private=True)


@contextmanager
def _connect(address: str, api_key: str | None, tls: bool, *files: Path | None) -> Iterator[Connection]:
    authority, key, certificate = (path.read_bytes() if path else None for path in files)
    if b"" in (authority, key, certificate):  # gRPC would go on as if it had not been named
        raise click.UsageError("a file of the --tls flags is empty")
    if bool(key) != bool(certificate):
        raise click.UsageError("mutual TLS needs both --tls-cert and --tls-key")
    if ":" not in address and not (tls or any(files)):  # gRPC would try 443
        raise click.ClickException(f"--address needs a port too, as in {address or '127.0.0.1'}:8001")
    if api_key and not (api_key.strip().isascii() and api_key.strip().isprintable()):
        raise click.UsageError("--api-key must be visible ASCII")
    # A proxy that the environment names could not reach this machine's loopback.
    options = [*_CHANNEL_OPTIONS, ("grpc.enable_http_proxy", int(not _LOCAL.fullmatch(address)))]
    if tls or any(files):
        channel = grpc.secure_channel(
            address, grpc.ssl_channel_credentials(authority, key, certificate), options
        )
    else:
        channel = grpc.insecure_channel(address, options)
    connection = Connection(
        address, channel, (("authorization", f"Bearer {api_key.strip()}"),) if api_key else ()
    )
    with channel:
        try:
            yield connection
        except grpc.RpcError as error:
            raise click.ClickException(connection.explain(error)) from error
