"""What `init` proposes, from what the cluster has."""

from dataclasses import dataclass

from llamawright.agent.errors import BadInput
from llamawright.config.proxmox import USUAL_BRIDGE, USUAL_DISK
from llamawright.proxmox import node, placement
from llamawright.proxmox.client import Client
from llamawright.proxmox.node import Hardware, Storage

GIB = 1024
LEFT_TO_THE_NODE, MOST_MEMORY = 4 * GIB, 32 * GIB


@dataclass(frozen=True)
class Offer:
    """Each list has the proposal first."""

    storages: dict[str, Storage]
    for_disks: list[str]
    for_images: list[str]
    bridges: list[str]
    memory: int


def nodes(client: Client) -> list[Hardware]:
    """The best first."""
    found = [node.hardware(client, name) for name, up in node.names(client).items() if up]
    first = placement.best(found, 2 * LEFT_TO_THE_NODE)
    return [first, *(each for each in found if each is not first)]


def offer(client: Client, here: Hardware) -> Offer:
    storages = node.storages(client, here.name)
    roomiest = sorted(storages, key=lambda name: -storages[name].free)
    for_disks = [name for name in roomiest if "images" in storages[name].content]
    # A storage that holds ISO files can be made to hold imported images.
    for_images = [name for kind in ("import", "iso") for name in roomiest if kind in storages[name].content]
    bridges = sorted(node.bridges(client, here.name), key=lambda name: name != USUAL_BRIDGE)
    if not for_disks or not bridges:
        raise BadInput(
            f"{here.name} has no {'bridge' if for_disks else 'storage for disks'}.", "Add one, or use --node."
        )
    spare = (here.free_memory - LEFT_TO_THE_NODE) * 3 // 4 // GIB * GIB
    return Offer(storages, for_disks, list(dict.fromkeys(for_images)), bridges, max(2 * GIB, min(spare, MOST_MEMORY)))


def disk_size(storage: Storage, memory: int) -> int:
    """Room for the system, builds, and a few models as large as the memory."""
    return max(8 * GIB, min(max(USUAL_DISK, 4 * memory), storage.free * 3 // 4 // GIB * GIB))
