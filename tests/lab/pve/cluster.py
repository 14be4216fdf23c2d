"""What the simulated cluster holds."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from urllib.parse import unquote

from tests.lab.pve.access import Access
from tests.lab.pve.tasks import Tasks

LISTING_LAG_SECONDS = 10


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

    def apply_pending(self) -> None:
        self.config = {key: value for key, value in (self.config | self.pending).items() if value is not None}
        self.pending.clear()

    @property
    def mac(self) -> str:
        return properties(self.config["net0"])["virtio"]

    @property
    def user(self) -> str | None:
        return self.config.get("ciuser")

    @property
    def ssh_keys(self) -> list[str]:
        return unquote(self.config.get("sshkeys", "")).splitlines()

    @property
    def address(self) -> str | None:
        """With its prefix length, or "dhcp"."""
        return self._addressing("ip")

    @property
    def gateway(self) -> str | None:
        return self._addressing("gw")

    def listing(self, node_is_up: bool) -> dict[str, object]:
        """Its row in /cluster/resources, where the name and the status arrive late."""
        row = {"id": f"{self.kind}/{self.vmid}", "vmid": self.vmid, "node": self.node, "type": self.kind}
        if time.monotonic() < self.listed_by_name_at or not node_is_up:
            return row | {"status": "unknown"}
        return row | {"status": self.status, "name": self.config.get("name", f"VM {self.vmid}")}

    @property
    def status(self) -> str:
        return "running" if self.running else "stopped"

    def _addressing(self, key: str) -> str | None:
        settings = properties(self.config.get("ipconfig0", ""))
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


@dataclass
class Storage:
    content: set[str]
    volumes: dict[str, bytes] = field(default_factory=dict)
    free: int = 2**41
    shared: bool = False
    takes_snapshots: bool = True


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

    @property
    def pools(self) -> set[str]:
        return self.access.pools

    @property
    def major(self) -> int:
        return int(self.release.partition(".")[0])
