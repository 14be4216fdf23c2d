"""The `proxmox:` block of a host file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from llamawright.agent.settings import setting
from llamawright.config.secret import Secret

ImageName = Literal["ubuntu-26.04", "ubuntu-24.04", "debian-13", "debian-12"]
IDENTIFIER = r"[A-Za-z0-9][A-Za-z0-9_.-]*"


@dataclass(frozen=True, kw_only=True)
class ProxmoxSpec:
    api: str = setting(
        "The API's address. The port is 8006 unless given.",
        pattern=r"(https://)?([A-Za-z0-9.-]+|\[[0-9A-Fa-f:]+\])(:\d{1,5})?/?",
        example="pve.lan:8006",
    )
    token_id: str = setting(
        "The API token's name.", pattern=r"[^\s@!=]+@[\w.-]+![\w.-]+", example="llamawright@pve!provision"
    )
    token_secret: Secret = setting("The API token's secret.", Secret(env="PROXMOX_TOKEN_SECRET"))
    fingerprint: str | None = setting(
        "SHA-256 fingerprint of the API's certificate. Without it, the certificate must be signed by "
        "`ca_file` or by an authority that the controller trusts.",
        None,
        pattern=r"([0-9A-Fa-f]{2}:?){32}",
        example="the 32 pairs that `pvenode cert info` shows",
    )
    ca_file: Path | None = setting("The cluster's CA certificate, on the controller.", None)
    node: str = setting("The node to create the VM on.", pattern=IDENTIFIER, example="pve")
    vmid: int | None = setting("The VM's id; the next free one if unset.", None, minimum=100, maximum=999999999)
    pool: str | None = setting("A resource pool to put the VM in.", None, pattern=r"[\w./-]+", example="ai")
    storage: str = setting("Storage for the VM's disk.", "local-lvm", pattern=IDENTIFIER, example="local-zfs")
    image_storage: str = setting(
        "File storage, with `import` content, for the cloud image.", "local", pattern=IDENTIFIER, example="nas"
    )
    image: ImageName = setting("The cloud image.", "ubuntu-26.04")
    image_url: str | None = setting(
        "A mirror's URL for that image file. The checksum list is looked for beside it.",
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
    cpu: str = setting("The CPU type. Most others hide AVX.", "host", pattern=r"[\w.,=+;-]+", example="host")
    cores: int | None = setting("Virtual cores; the node's physical cores if unset.", None, minimum=1)
    memory: int = setting("The VM's memory.", 8192, unit="size", minimum=1024)
    disk: int = setting("The VM's disk.", 65536, unit="size", minimum=8192)
    bridge: str = setting("The network bridge.", "vmbr0", pattern=IDENTIFIER, example="vmbr0")
    vlan: int | None = setting("A VLAN tag.", None, minimum=1, maximum=4094)
    mac: str | None = setting(
        "A fixed MAC address, for a DHCP reservation.",
        None,
        pattern=r"([0-9A-Fa-f]{2}:){5}[0-9A-Fa-f]{2}",
        example="BC:24:11:00:00:01",
    )
    address: str = setting("The VM's static address with its prefix length, or `dhcp` with `hostname`.")
    gateway: str | None = setting("The gateway for a static address.", None)
    hostname: str | None = setting(
        "The name or address at which the VM answers; needed with `dhcp`.",
        None,
        pattern=r"[A-Za-z0-9][A-Za-z0-9.:-]*",
        example="ironkeep.lan",
    )
    nameservers: tuple[str, ...] = setting("DNS servers' addresses; the node's if unset.", ())
    user: str = setting("The login that cloud-init makes.", "llama", pattern=r"[a-z_][a-z0-9_-]*", example="me")
    ssh_keys: tuple[str, ...] = setting(
        "Your own public keys, to log in with besides the key that llamawright makes.",
        (),
        pattern=r"(ssh|ecdsa|sk)-\S+ [A-Za-z0-9+/=]+( .*)?",
        example="ssh-ed25519 AAAA... me@laptop",
    )

    @property
    def guest_address(self) -> str:
        return self.hostname or self.address.partition("/")[0]
