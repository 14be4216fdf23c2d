"""A network namespace with one link, to the test. It has no route to anywhere else."""

import ctypes
import ipaddress
import random
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

POOL = ipaddress.ip_network("198.18.0.0/15")  # set aside for testing by RFC 2544
# A namespace shares the machine's table of TCP sockets, all of which each read of /proc/net/tcp walks, unless its
# parent asks for a small one (Linux 6.1 and later). The parent here is a throwaway, so the machine is left as it is.
ADD_NAMESPACE = [
    *("unshare", "--net", "sh", "-c"),
    'sysctl -qew net.ipv4.tcp_child_ehash_entries=1024; exec ip netns add "$0"',
]


class Network:
    """`address` is the guest's end of the link. Test servers can listen on `gateway`, the other end."""

    def __init__(self) -> None:
        subnet = self._reserve()
        self.path = Path("/run/netns", self.name)
        self.gateway, self.address = str(POOL[8 * subnet + 1]), str(POOL[8 * subnet + 2])
        self.cidr, self.spare_cidr = f"{self.address}/29", f"{POOL[8 * subnet + 3]}/29"
        try:
            _ip(f"link add {self.name} type veth peer name eth0 netns {self.name}")
            _ip(f"address add {self.gateway}/29 dev {self.name}")
            _ip(f"link set {self.name} up")
            _ip(f"-netns {self.name} address add {self.cidr} dev eth0")
            _ip(f"-netns {self.name} link set eth0 up")
            _ip(f"-netns {self.name} link set lo up")
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> "Network":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def add_bridge(self) -> None:
        """Put a bridge at the guest's end of the link, for a guest that sets its own address."""
        for command in ("address flush dev eth0", "link add br0 up type bridge", "link set eth0 master br0"):
            _ip(f"-netns {self.name} {command}")

    def add_tap(self) -> None:
        """Hand the guest's end of the link to a VM."""
        self.add_bridge()
        for command in ("tuntap add tap0 mode tap", "link set tap0 master br0 up"):
            _ip(f"-netns {self.name} {command}")

    def close(self) -> None:
        # Deleting the namespace would take the link too, but only some time after its name was free again.
        if Path("/sys/class/net", self.name).exists():
            _ip(f"link delete {self.name}")
        if self.path.exists():
            _ip(f"netns delete {self.name}")

    def _reserve(self) -> int:
        """Naming a namespace is atomic, so the name is the lock on its subnet across processes."""
        while True:
            subnet = random.SystemRandom().randrange(POOL.num_addresses // 8)
            self.name = f"lwlab{subnet}"
            attempt = subprocess.run([*ADD_NAMESPACE, self.name], capture_output=True, text=True)
            if attempt.returncode == 0:
                return subnet
            if not Path("/run/netns", self.name).exists():
                raise RuntimeError(f"cannot make a network namespace (guests need root): {attempt.stderr}")


@contextmanager
def joined(near: Network, far: Network):
    """Lay a cable between two namespaces. Its addresses are known only inside them."""
    _ip(f"link add eth1 netns {near.name} type veth peer name eth1 netns {far.name}")
    try:
        for number, network in enumerate((near, far), start=1):
            _ip(f"-netns {network.name} address add 192.0.2.{number}/24 broadcast + dev eth1")
            _ip(f"-netns {network.name} link set eth1 up")
        yield SimpleNamespace(far_end="192.0.2.2", broadcast="192.0.2.255")
    finally:
        _ip(f"-netns {near.name} link delete eth1")


def packets_to(network: Network, port: int) -> socket.socket:
    """Return a UDP socket inside the namespace, which hears even while its guest is off."""

    def open_inside() -> socket.socket:
        with network.path.open() as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
        return socket.socket(socket.AF_INET, socket.SOCK_DGRAM)

    with ThreadPoolExecutor(1) as thread:  # which alone enters the namespace
        listener = thread.submit(open_inside).result()
    listener.bind(("", port))
    listener.settimeout(60)
    return listener


def _ip(arguments: str) -> None:
    subprocess.run(["ip", *arguments.split()], check=True)
