"""What the simulated cluster holds."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from urllib.parse import unquote

from tests.lab.pve.access import Access
from tests.lab.pve.server import Rejection
from tests.lab.pve.tasks import Tasks

LISTING_LAG_SECONDS = 10
CATALOGUE = (
    "alpine-3.22-default_20250617_amd64.tar.xz",
    "debian-13-standard_13.10-1_amd64.tar.zst",
    "debian-13-standard_13.6-1_amd64.tar.zst",
    "debian-13-standard_13.11-1_arm64.tar.zst",
    "ubuntu-26.04-standard_26.04-1_amd64.tar.zst",
)


def properties(text: str) -> dict[str, str]:
    """Parse `a,b=c`. The value without a name has the key ""."""
    parts = (part.partition("=") for part in text.split(",") if part)
    return dict((key, value) if equals else ("", key) for key, equals, value in parts)


@dataclass
class SimulatedVm:
    vmid: int
    node: str
    config: dict[str, str]
    running: bool = False
    kind: str = "qemu"  # or "lxc"
    pending: dict[str, str | None] = field(default_factory=dict)  # waits for the next start; None deletes
    listed_by_name_at: float = 0
    snapshots: dict[str, tuple[float, dict[str, str]]] = field(default_factory=dict)
    guest_agent: Callable[[str, str], object] | None = None  # takes a command and its file; None while it is silent
    ha: str | None = None  # the state that the HA manager wants, if it manages the guest
    halted_as: str | None = None  # QEMU's state, such as "paused"
    leased: list[str] = field(default_factory=list)  # the addresses that DHCP has given a container
    root_keys: list[str] = field(default_factory=list)  # a container's, which are not among its options
    starts: int = 0
    cpus: int = 0  # those that a running container really has, which follow `cores` late
    file_system: int = 0  # bytes; a container's grows with its disk unless `resize2fs` fails

    def apply_pending(self) -> None:
        self.config = {key: value for key, value in (self.config | self.pending).items() if value is not None}
        self.pending.clear()

    @property
    def mac(self) -> str:
        return properties(self.config["net0"])["virtio" if self.kind == "qemu" else "hwaddr"]

    @property
    def noun(self) -> str:
        return "VM" if self.kind == "qemu" else "CT"

    @property
    def user(self) -> str | None:
        return self.config.get("ciuser")

    @property
    def ssh_keys(self) -> list[str]:
        return self.root_keys or unquote(self.config.get("sshkeys", "")).splitlines()

    @property
    def address(self) -> str | None:
        """With its prefix length, or "dhcp"."""
        return self._addressing("ip")

    @property
    def gateway(self) -> str | None:
        return self._addressing("gw")

    def listing(self, is_reported: bool) -> dict[str, object]:
        """Its row in /cluster/resources, where the name and the status arrive late."""
        row = {"id": f"{self.kind}/{self.vmid}", "vmid": self.vmid, "node": self.node, "type": self.kind}
        if time.monotonic() < self.listed_by_name_at or not is_reported:
            return row | {"status": "unknown"}
        name = self.config.get("name") or self.config.get("hostname", f"VM {self.vmid}")
        return row | {"status": self.status, "name": name}

    @property
    def status(self) -> str:
        return "running" if self.running else "stopped"

    def _addressing(self, key: str) -> str | None:
        settings = properties(self.config.get("ipconfig0" if self.kind == "qemu" else "net0", ""))
        return settings.get(key) or settings.get(f"{key}6")


@dataclass
class Node:
    flags: str
    cores: int = 8
    threads: int = 16
    memory: int = 256 * 2**30
    bridges: tuple[str, ...] = ("vmbr0",)
    online: bool = True
    sockets: int = 1
    used_memory: int = 8 * 2**30
    model: str = "A simulated CPU"
    runs_pvestatd: bool = True
    has_joined: bool = True  # whether the cluster knows of its state; if not, it is never `offline`
    devices: set[str] = field(default_factory=set)
    resize2fs_works: bool = True
    dns: dict[str, str] = field(default_factory=lambda: {"search": "example", "dns1": "192.0.2.53"})

    @property
    def status(self) -> str:
        if not self.online and self.has_joined:
            return "offline"
        return "online" if self.online and self.runs_pvestatd else "unknown"


@dataclass
class Storage:
    content: set[str]
    volumes: dict[str, bytes] = field(default_factory=dict)
    free: int = 2**41
    shared: bool = False
    takes_snapshots: bool = True
    type: str = "lvmthin"  # on "dir", a disk is a file whose name ends in its format


Callback = Callable[[SimulatedVm], object]


@dataclass
class Cluster:
    release: str
    nodes: dict[str, Node]
    storages: dict[str, Storage]
    access: Access
    tasks: Tasks
    on_start: Callback | None
    on_stop: Callback | None
    on_destroy: Callback | None
    on_shutdown: Callback | None = None
    on_resize: Callback | None = None
    mappings: dict[str, list[str]] = field(default_factory=dict)  # the nodes that have each PCI device
    vms: dict[int, SimulatedVm] = field(default_factory=dict)
    catalogue: list[str] = field(default_factory=lambda: list(CATALOGUE))
    ha_seconds: float = 0.2  # until the HA manager's next round

    def round_of_pvestatd(self) -> None:
        """Proxmox has one every ten seconds. Here a test says when."""
        for vm in self.vms.values():
            if self.nodes[vm.node].runs_pvestatd:
                self.give_cpus(vm)

    def give_cpus(self, vm: SimulatedVm) -> None:
        threads = self.nodes[vm.node].threads
        vm.cpus = min(int(vm.config.get("cores", threads)), threads)

    def check_devices(self, vm: SimulatedVm) -> None:
        """Proxmox does this as a container starts, and after it has saved any change to one."""
        for key, value in sorted(vm.config.items()):
            if re.fullmatch(r"dev\d+", key):
                path = properties(value).get("") or properties(value)["path"]
                if path not in self.nodes[vm.node].devices:
                    raise Rejection(500, f"Device {path} does not exist")

    @property
    def pools(self) -> set[str]:
        return self.access.pools

    @property
    def major(self) -> int:
        return int(self.release.partition(".")[0])
