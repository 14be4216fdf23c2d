"""What `init` proposes, from what the cluster has."""

from dataclasses import dataclass

from llamawright.agent.errors import BadInput
from llamawright.config.proxmox import USUAL_BRIDGE, USUAL_DISK
from llamawright.proxmox import node, placement
from llamawright.proxmox.client import Client
from llamawright.proxmox.kinds import VM, Kind
from llamawright.proxmox.node import Hardware, Storage
from llamawright.proxmox.options import GIB, round_down_to_gib

LEFT_TO_THE_NODE = 4 * GIB
ROOM_FOR_A_VM = 8 * GIB  # a node with this much free is preferred to a faster one without
LEAST_MEMORY = 2 * GIB
MOST_MEMORY = 32 * GIB
LEAST_DISK = 8 * GIB
DISK_PER_MEMORY = 4


@dataclass(frozen=True)
class Offer:
    """What a node offers a new VM. Each list has the proposal first."""

    storages: dict[str, Storage]
    for_disks: list[str]
    for_images: list[str]
    bridges: list[str]
    memory: int


def nodes(client: Client) -> list[Hardware]:
    """The nodes that are up, the best first."""
    names, _ = node.up_and_down(client)
    candidates = [node.hardware(client, name) for name in names]
    best = placement.best(candidates, ROOM_FOR_A_VM)
    others = [candidate for candidate in candidates if candidate is not best]
    return [best, *others]


def offer(client: Client, here: Hardware, kind: Kind = VM) -> Offer:
    storages = node.storages(client, here.name)
    for_disks = _roomiest_first(storages, kind.disk_content)
    # A storage that holds ISO files can be made to hold other images.
    for_images = _roomiest_first(storages, kind.image_content) + _roomiest_first(storages, "iso")
    bridges = sorted(node.bridges(client, here.name), key=lambda name: name != USUAL_BRIDGE)
    if not for_disks or not bridges:
        missing = "bridge" if for_disks else "storage for disks"
        raise BadInput(f"{here.name} has no {missing}.", "Add one, or use --node.")
    spare_memory = _three_quarters(here.free_memory - LEFT_TO_THE_NODE)
    return Offer(
        storages=storages,
        for_disks=for_disks,
        for_images=list(dict.fromkeys(for_images)),
        bridges=bridges,
        memory=max(LEAST_MEMORY, min(spare_memory, MOST_MEMORY)),
    )


def disk_size(storage: Storage, memory: int) -> int:
    """A size with room for the system, builds, and a few models as large as the memory."""
    ample = max(USUAL_DISK, DISK_PER_MEMORY * memory)
    affordable = _three_quarters(storage.free)
    return max(LEAST_DISK, min(ample, affordable))


def _roomiest_first(storages: dict[str, Storage], content: str) -> list[str]:
    """The names of the storages that take that content."""
    names = [name for name, storage in storages.items() if content in storage.content]
    return sorted(names, key=lambda name: storages[name].free, reverse=True)


def _three_quarters(mib: int) -> int:
    return round_down_to_gib(mib * 3 // 4)
