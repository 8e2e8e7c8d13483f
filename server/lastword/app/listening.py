"""Opens the ports."""

import ipaddress
import logging
import socket
from typing import TYPE_CHECKING

import grpc

from lastword.app.credentials import Credentials
from lastword.app.options import Options, StartupError
from lastword.observe.metrics import Metrics
from lastword.observe.probes import ProbeServer
from lastword.repository.catalog import Catalog

if TYPE_CHECKING:
    from lastword.http.gateway import Gateway

log = logging.getLogger(__name__)


def listen_for_grpc(server: grpc.aio.Server, options: Options, credentials: Credentials) -> str:
    """Gives the address, with the real port."""
    wanted = _address(options.host, options.grpc_port)
    if options.grpc_port:  # if it is taken, gRPC would also log that in its own words
        _listen(options.host, options.grpc_port, "--grpc-port").close()
    try:
        if credentials.certificates:
            port = server.add_secure_port(wanted, credentials.certificates.credentials())
        else:
            port = server.add_insecure_port(wanted)
    except RuntimeError as error:
        raise _cannot_listen(wanted, "--grpc-port") from error
    if not (_is_loopback(options.host) or credentials.keys.guard_every_call or options.tls_client_ca):
        log.warning(
            "whoever can reach %s can use this server: set --api-key-file to ask for a key", options.host
        )
    return _address(options.host, port)


def listen_for_probes(options: Options, catalog: Catalog, metrics: Metrics) -> str:
    listener = _listen(options.host, options.metrics_port, "--metrics-port")
    ProbeServer(listener, catalog, metrics)
    return _address(options.host, listener.getsockname()[1])


async def listen_for_http(gateway: "Gateway", options: Options, credentials: Credentials) -> str:
    """Gives the URL, with the real port."""
    assert options.http_port is not None
    listener = _listen(options.host, options.http_port, "--http-port")
    await gateway.start(listener, credentials.https)
    return f"{'https' if credentials.https else 'http'}://{_address(options.host, listener.getsockname()[1])}"


def _listen(host: str, port: int, flag: str) -> socket.socket:
    """As for gRPC, `0.0.0.0` and `::` both mean every address, of whichever families the machine has."""
    name = host.strip("[]")
    try:
        if name in ("0.0.0.0", "::"):
            if socket.has_dualstack_ipv6():
                return socket.create_server(("::", port), family=socket.AF_INET6, dualstack_ipv6=True)
            name = "0.0.0.0"
        return socket.create_server((name, port), family=_family_of(name))
    except OSError as error:
        raise _cannot_listen(_address(host, port), flag) from error


def _family_of(host: str) -> socket.AddressFamily:
    """IPv4, for a name that has both."""
    try:
        return socket.AF_INET if ipaddress.ip_address(host).version == 4 else socket.AF_INET6
    except ValueError:
        return min(family for family, *_ in socket.getaddrinfo(host, None))


def _address(host: str, port: int) -> str:
    return f"[{host.strip('[]')}]:{port}" if ":" in host else f"{host}:{port}"


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def _cannot_listen(address: str, flag: str) -> StartupError:
    return StartupError(
        f"cannot listen on {address}: the port is in use, or this machine has no such address; "
        f"choose another with {flag} or --host"
    )
