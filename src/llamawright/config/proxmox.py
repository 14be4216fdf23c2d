"""The `proxmox:` block of a host file."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from llamawright.agent.spec.settings import setting
from llamawright.config.secret import Secret

ImageName = Literal["ubuntu-26.04", "ubuntu-24.04", "debian-13", "debian-12"]
IDENTIFIER = r"[A-Za-z0-9][A-Za-z0-9_.-]*"
ANY_NODE = "auto"
CLUSTER_CPU = "cluster"
# What a new VM gets where the host file does not say. Sizes are in MiB.
USUAL_MEMORY = 8192
USUAL_DISK = 65536
USUAL_BRIDGE = "vmbr0"
USUAL_USER = "llama"
USUAL_TOKEN = "llamawright@pve!provision"
PROPOSED_IMAGE = "debian-13"  # the one that the lab boots
NVIDIA_CONTROLS = ("/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools")
FIRST_DEVICE_OF = {"intel": "renderD128", "amd": "renderD128", "nvidia": "nvidia0"}


def devices_of(gpu: str) -> tuple[str, ...]:
    """The device files behind an entry of a container's `gpus`, or none if it names no card."""
    name = FIRST_DEVICE_OF.get(gpu.lower(), gpu)
    if re.fullmatch(r"renderD\d+", name):
        return (f"/dev/dri/{name}",)
    if re.fullmatch(r"nvidia\d+", name):
        return (f"/dev/{name}", *NVIDIA_CONTROLS)
    return ("/dev/kfd",) if name == "kfd" else ()


@dataclass(frozen=True, kw_only=True)
class ProxmoxSpec:
    api: str = setting(
        "The API's address. The port is 8006 unless given.",
        pattern=r"(https://)?([A-Za-z0-9.-]+|\[[0-9A-Fa-f:]+\])(:\d{1,5})?/?",
        example="pve.lan:8006",
    )
    token_id: str = setting(
        "The API token's name.",
        pattern=r"[^\s@!=]+@[\w.-]+![\w.-]+",
        example="llamawright@pve!provision",
    )
    token_secret: Secret = setting("The API token's secret.", Secret(env="PROXMOX_TOKEN_SECRET"))
    kind: Literal["vm", "container"] = setting(
        "A VM, or an unprivileged LXC container. In the other settings, VM stands for either.", "vm"
    )
    fingerprint: str | None = setting(
        "SHA-256 fingerprint of the API's certificate. Without it, the certificate must be signed "
        "by `ca_file` or by an authority that the controller trusts.",
        None,
        pattern=r"([0-9A-Fa-f]{2}:?){32}",
        example="the 32 pairs that `pvenode cert info` shows",
    )
    ca_file: Path | None = setting("The cluster's CA certificate, on the controller.", None)
    node: str = setting(
        "The node to create the VM on. `auto` picks by instruction set and free memory.",
        ANY_NODE,
        pattern=IDENTIFIER,
        example="pve",
    )
    vmid: int | None = setting(
        "The VM's id. If unset, the next free one.", None, minimum=100, maximum=999999999
    )
    adopt: bool = setting(
        "`vmid` is a VM that you made. It is changed as this block says, and never deleted.", False
    )
    snapshot: bool = setting("Take a snapshot before each change to the VM.", False)
    pool: str | None = setting(
        "A resource pool to put the VM in.", None, pattern=r"[\w./-]+", example="ai"
    )
    storage: str = setting(
        "Storage for the VM's disk.", "local-lvm", pattern=IDENTIFIER, example="local-zfs"
    )
    image_storage: str = setting(
        "File storage for the image, with `import` content, or `vztmpl` for a container.",
        "local",
        pattern=IDENTIFIER,
        example="nas",
    )
    image: ImageName = setting(
        "The cloud image, or a container's standard template. `init` writes `debian-13`.",
        "ubuntu-26.04",
    )
    image_url: str | None = setting(
        "A mirror's URL for that image file. The checksum list is looked for beside it. "
        "Plain HTTP needs `image_checksum`.",
        None,
        pattern=r"https?://\S+",
        example="https://mirror.lan/debian-13-genericcloud-amd64.qcow2",
    )
    image_checksum: str | None = setting(
        "The image's SHA-256 or SHA-512, in place of the publisher's list.",
        None,
        pattern=r"[0-9A-Fa-f]{64}|[0-9A-Fa-f]{128}",
        example="64 or 128 hexadecimal digits",
    )
    template: int | None = setting(
        "The id of a cloud-init template to clone, in place of `image`.", None, minimum=100
    )
    vendor_data: str | None = setting(
        "A cloud-init snippet on the node, such as one that installs the guest agent.",
        None,
        pattern=rf"{IDENTIFIER}:snippets/[\w.-]+",
        example="local:snippets/agent.yaml",
    )
    cpu: str = setting(
        "The CPU type. Most types but `host` hide AVX, which makes a server slow. For a VM that "
        "migrates, `cluster` is the best type that every node can run.",
        "host",
        pattern=r"[\w.,=+;-]+",
        example="host",
    )
    cores: int | None = setting(
        "The number of virtual cores. If unset, a new VM gets as many as its node has physical "
        "cores, and a container may use them all.",
        None,
        minimum=1,
    )
    cpu_units: int | None = setting(
        "The guest's share of a busy node's CPU, where other guests have 100. If unset, it gets "
        "400 for each core, up to 10,000, unless you have set a value in Proxmox.",
        None,
        minimum=1,
        maximum=10000,
    )
    sockets: int | None = setting(
        "The number of virtual sockets. If unset, a new VM has one, or as many as the node if it "
        "has more cores than one of the node's sockets.",
        None,
        minimum=1,
    )
    numa_bind: bool = setting(
        "Bind each virtual socket's memory to the node's NUMA node of that number.", False
    )
    affinity: str | None = setting(
        "The node's CPUs that the VM may use. Only root can set it, so the `qm` line is printed.",
        None,
        pattern=r"\d+(-\d+)?(,\d+(-\d+)?)*",
        example="0-7,16-23",
    )
    hugepages: Literal["2", "1024", "any"] | None = setting(
        "Back the VM's memory with huge pages of this many MiB. Only root can set it.", None
    )
    memory: int | None = setting(
        "The VM's memory. A new VM gets 8G.", None, unit="size", minimum=1024
    )
    balloon: bool = setting(
        "Leave ballooning as it is. Otherwise it is turned off, since it evicts the model.", False
    )
    disk: int | None = setting(
        "The VM's disk. A VM that llamawright makes gets 64G.", None, unit="size", minimum=8192
    )
    gpus: tuple[str, ...] = setting(
        "PCI resource mappings to pass through. A container shares the node's `intel`, `amd` or "
        "`nvidia` card, or a device such as `renderD129`.",
        (),
        pattern=IDENTIFIER,
        example="rtx3060",
    )
    bridge: str | None = setting(
        "The network bridge. A new VM gets `vmbr0`.", None, pattern=IDENTIFIER, example="vmbr0"
    )
    vlan: int | None = setting("A VLAN tag; 0 removes one.", None, minimum=0, maximum=4094)
    mac: str | None = setting(
        "A new VM's MAC address, for a DHCP reservation.",
        None,
        pattern=r"([0-9A-Fa-f]{2}:){5}[0-9A-Fa-f]{2}",
        example="BC:24:11:00:00:01",
    )
    address: str | None = setting(
        "The VM's static address with its prefix length, or `dhcp`. A new VM needs it.", None
    )
    gateway: str | None = setting("The gateway for a static address.", None)
    hostname: str | None = setting(
        "The name or address at which the VM answers. "
        "With `dhcp`, needed unless the guest agent tells it.",
        None,
        pattern=r"[A-Za-z0-9][A-Za-z0-9.:-]*",
        example="ironkeep.lan",
    )
    nameservers: tuple[str, ...] = setting(
        "The addresses of DNS servers. If unset, the node's.", ()
    )
    user: str | None = setting(
        "The user to log in as. If unset, `llama` in a new VM, and `root` in a container.",
        None,
        pattern=r"[a-z_][a-z0-9_-]*",
        example="me",
    )
    ssh_key: Path | None = setting(
        "The private key for an adopted VM. If unset, your SSH agent and your usual keys are "
        "tried.",
        None,
    )
    ssh_keys: tuple[str, ...] = setting(
        "Your own public keys, which a new VM gets besides the key that llamawright makes.",
        (),
        pattern=r"(ssh|ecdsa|sk)-\S+ [A-Za-z0-9+/=]+( .*)?",
        example="ssh-ed25519 AAAA... me@laptop",
    )

    @property
    def is_container(self) -> bool:
        return self.kind == "container"

    @property
    def pci_mappings(self) -> tuple[str, ...]:
        return () if self.is_container else self.gpus

    @property
    def shared_devices(self) -> tuple[str, ...]:
        """The files of the node's that a container needs for its `gpus`."""
        names = self.gpus if self.is_container else ()
        return tuple(dict.fromkeys(path for name in names for path in devices_of(name)))

    @property
    def guest_address(self) -> str | None:
        """Where the host file says that the VM answers."""
        if self.hostname:
            return self.hostname
        if self.address is None or self.address == "dhcp":
            return None
        return self.address.partition("/")[0]

    @property
    def disk_wanted(self) -> int | None:
        """The disk's size in MiB; None to leave an adopted VM's as it is."""
        if self.disk:
            return self.disk
        return None if self.adopt else USUAL_DISK
