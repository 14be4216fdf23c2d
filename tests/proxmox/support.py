"""What the Proxmox tests share."""

from dataclasses import dataclass, field
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from llamawright.config.proxmox import ProxmoxSpec
from tests.lab.pve import Simulator


def new_key(comment: str) -> str:
    key = Ed25519PrivateKey.generate().public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
    return f"{key.decode()} {comment}"


KEY = new_key("llamawright@controller")


@dataclass
class Recorder:
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    bars: list[tuple[str, int, int]] = field(default_factory=list)

    def note(self, text: str) -> None:
        self.notes.append(text)

    def warn(self, text: str) -> None:
        self.warnings.append(text)

    def progress(self, label: str, done: int = 0, total: int = 0, unit: str = "items") -> None:
        self.bars.append((label, done, total))


def spec_for(pve: Simulator, **settings: Any) -> ProxmoxSpec:
    return ProxmoxSpec(**pve.settings() | {"address": "192.0.2.10/24", "gateway": "192.0.2.1"} | settings)


def disks(pve: Simulator) -> list[str]:
    return sorted(pve.cluster.storages["local-lvm"].volumes)


def assert_one_finished_vm(pve: Simulator) -> None:
    pve.cluster.tasks.join()
    [vm] = pve.vms.values()
    assert vm.running
    assert "size=64G" in vm.config["scsi0"]
    assert disks(pve) == [f"vm-{vm.vmid}-cloudinit", f"vm-{vm.vmid}-disk-0"]
