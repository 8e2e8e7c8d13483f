"""Every port over IPv6. Each case runs this file in a network namespace of its own."""

import fcntl
import socket
import struct
import sys
from pathlib import Path

import grpc
import pytest

from tests.interop.tools import attempt, run
from tests.support.gateway import Gateway, write_model
from tests.support.server import Client
from tests.support.smollm import ROOT

CONFINED = ("unshare", "--map-root-user", "--net", "--mount")
SIOCSIFFLAGS, IFF_UP = 0x8914, 1


@pytest.mark.parametrize(
    ("host", "callers"), [("0.0.0.0", ["[::1]", "127.0.0.1"]), ("::1", ["[::1]"]), ("six.test", ["[::1]"])]
)
def test_all_three_ports_answer(tmp_path, host, callers):
    if attempt(*CONFINED, "true").returncode:
        pytest.skip("this machine allows no network namespace")
    run(*CONFINED, sys.executable, "-m", "tests.interop.test_ipv6", tmp_path, host, *callers, cwd=ROOT)


def main(folder, host, *addresses):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "this would listen on a real network"
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    Path(folder, "hosts").write_text("::1 six.test\n")
    run("mount", "--bind", Path(folder, "hosts"), "/etc/hosts")

    write_model(Path(folder, "models/model"))
    with Gateway(Path(folder, "models"), "--host", host) as server:
        ports = [address.rpartition(":")[2] for address in (server.address, server.probes, server.host)]
        for address in addresses:
            target, server.probes, server.host = (f"{address}:{port}" for port in ports)
            with Client(grpc.insecure_channel(target)) as client:
                assert client.status() == "SERVING"
            assert server.probe("/readyz")[0] == server.fetch("/health").status == 200


if __name__ == "__main__":
    main(*sys.argv[1:])
