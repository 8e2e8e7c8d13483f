"""Where the replicas run: in network namespaces if the machine allows, and otherwise behind relays."""

import socket
from contextlib import contextmanager, suppress

from tests.interop.bad_network import Wire
from tests.interop.deployment import LOOPBACK, reserved_port
from tests.interop.tools import attempt, run

# It needs no privilege. Whatever the command starts or changes is cut off from the machine, and ends with it.
CONFINED = (
    "unshare",
    "--map-root-user",
    "--net",
    "--mount",
    "--pid",
    "--fork",
    "--kill-child",
    "--mount-proc",
)


def allows_namespaces():
    trial = "ip link add br0 type bridge && ip link add type veth && ip address add fd00::1/64 dev br0"
    with suppress(FileNotFoundError):
        return attempt(*CONFINED, "sh", "-c", trial).returncode == 0
    return False


def _ip(words, *inside):
    run(*inside, "ip", *words.split())


def namespaces(names, folder):
    """A host for each name, on a bridge with only IPv6. This process must be CONFINED."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "this would change a real network"
    run("mount", "-t", "tmpfs", "none", "/run")  # where `ip netns` keeps its names
    _ip("link set lo up")
    _ip("link add br0 address 02:00:00:00:00:ff up type bridge mcast_snooping 0")
    _ip("address add fd00::ff/64 dev br0 nodad")
    hosts = [Namespace(name, number) for number, name in enumerate(names, 1)]
    lines = [f"{LOOPBACK} localhost {socket.gethostname()}", *(f"{h.ip} {h.endpoint[0]}" for h in hosts)]
    (folder / "hosts").write_text("\n".join(lines) + "\n")
    run("mount", "--bind", folder / "hosts", "/etc/hosts")
    return hosts


class Namespace:
    def __init__(self, name, number):
        self.ip, mac = f"fd00::{number}", f"02:00:00:00:00:{number:02}"
        self.endpoint, self.back_door = (name, 8001), f"[{self.ip}]:8001"
        self.prefix = ("nsenter", f"--net=/run/netns/{name}")
        self.flags = ("--host=0.0.0.0", "--grpc-port=8001")  # as in the images
        _ip(f"netns add {name}")
        _ip(f"link add {name} master br0 up type veth peer name eth0 address {mac} netns {name}")
        for words in ("link set lo up", "link set eth0 up", f"address add {self.ip}/64 dev eth0 nodad"):
            _ip(words, *self.prefix)
        # Or the kernel would notice that nobody answers for the address, and tell those who connect.
        _ip(f"neighbour add {self.ip} lladdr {mac} dev br0")

    @contextmanager
    def cut_off(self):
        _ip(f"link set {self.endpoint[0]} nomaster")
        yield
        _ip(f"link set {self.endpoint[0]} master br0")


class Relayed(Wire):
    """Stands in for a Namespace. Even when it is cut off it accepts connections."""

    prefix = ()

    def __init__(self):
        port = reserved_port()
        self.back_door, self.flags = f"{LOOPBACK}:{port}", (f"--grpc-port={port}",)
        super().__init__(self.back_door)
        self.endpoint = self.__enter__().server_address  # it lasts as long as the drill's process

    @contextmanager
    def cut_off(self):
        self.cut()
        yield
        self.mend()
