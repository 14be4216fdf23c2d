"""The words in which Proxmox's two kinds of guest differ."""

from dataclasses import dataclass

from llamawright.config.proxmox import ProxmoxSpec


@dataclass(frozen=True)
class Kind:
    api: str  # in the API's paths and lists
    setting: str  # in a host file
    noun: str
    tool: str  # on the node
    disk_content: str  # what a storage must take, for its disk
    image_content: str  # and for the image that it is made from


VM = Kind("qemu", "vm", "VM", "qm", disk_content="images", image_content="import")
CONTAINER = Kind(
    "lxc", "container", "container", "pct", disk_content="rootdir", image_content="vztmpl"
)
BY_API_NAME = {kind.api: kind for kind in (VM, CONTAINER)}


def kind_of(spec: ProxmoxSpec) -> Kind:
    return CONTAINER if spec.is_container else VM
