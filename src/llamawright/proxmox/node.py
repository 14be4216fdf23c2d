"""What a node has, and whether a VM can run there. Nothing here changes anything."""

import re
from dataclasses import dataclass
from typing import Any

from llamawright.agent.errors import BadInput, Failure
from llamawright.agent.hardware.cpu import Cpu
from llamawright.config.proxmox import USUAL_BRIDGE, USUAL_MEMORY, ProxmoxSpec
from llamawright.proxmox import processors
from llamawright.proxmox.client import Client, Refused
from llamawright.proxmox.options import properties, size_text

FIRST_RELEASE_TO_IMPORT = (8, 4)
ROOM_FOR_AN_IMAGE = 4096  # MiB; thin storage may promise more than it has, but must hold this much


@dataclass(frozen=True)
class Hardware:
    name: str
    cpu: Cpu
    sockets: int
    cores: int  # over all sockets
    threads: int
    memory: int  # MiB
    free_memory: int


@dataclass(frozen=True)
class Storage:
    content: tuple[str, ...]
    free: int  # MiB
    shared: bool


def release(client: Client) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", client.get("/version")["version"])))


def names(client: Client) -> dict[str, bool]:
    """Each node, and whether it is up."""
    return dict(sorted((entry["node"], entry["status"] == "online") for entry in client.get("/nodes")))


def hardware(client: Client, node: str) -> Hardware:
    status = client.get(f"/nodes/{node}/status")
    cpu, total, used = status["cpuinfo"], int(status["memory"]["total"]), int(status["memory"]["used"])
    described = Cpu("x86_64", cpu["model"], tuple(sorted(cpu["flags"].split())))
    counts = (int(cpu[key]) for key in ("sockets", "cores", "cpus"))
    return Hardware(node, described, next(counts), next(counts), next(counts), total >> 20, (total - used) >> 20)


def storages(client: Client, node: str) -> dict[str, Storage]:
    return {
        entry["storage"]: Storage(tuple(entry["content"].split(",")), int(entry["avail"]) >> 20, entry["shared"] == 1)
        for entry in ({"avail": 0, "shared": 0} | each for each in client.get(f"/nodes/{node}/storage"))
        if entry.get("active")
    }


def bridges(client: Client, node: str) -> list[str]:
    return sorted(entry["iface"] for entry in client.get(f"/nodes/{node}/network", type="any_bridge"))


def free_id(client: Client, spec: ProxmoxSpec) -> int:
    """An id that is free at this moment. Nothing reserves it."""
    if spec.vmid is None:
        return int(client.get("/cluster/nextid"))
    try:
        return int(client.get("/cluster/nextid", vmid=spec.vmid))
    except Refused as refusal:
        if "already exists" not in refusal.reason:
            raise
        raise BadInput(
            f"The id {spec.vmid} belongs to a guest that the API token cannot see.",
            f"Grant VM.Audit on /vms/{spec.vmid} if it is this host's VM. Otherwise choose another `vmid`.",
        ) from None


def check_can_import(version: tuple[int, ...]) -> None:
    if version < FIRST_RELEASE_TO_IMPORT:
        raise Failure(
            f"Proxmox VE {'.'.join(map(str, version))} cannot import a disk image through its API; 8.4 and later can.",
            "Set `template` to the id of a cloud-init template; docs/proxmox.md shows how to make one.",
        )


def check_new_vm(client: Client, spec: ProxmoxSpec, node: Hardware) -> None:
    """Refuse what would fail half way, or be saved happily and then not start."""
    found = storages(client, node.name)
    _check_storage(node.name, found, "storage", spec.storage, "images")
    if not spec.template:
        _check_storage(node.name, found, "image_storage", spec.image_storage, "import")
    if (free := found[spec.storage].free) < ROOM_FOR_AN_IMAGE:
        fix = "Free some space on that storage, or name another as `storage`."
        raise Failure(f"The storage {spec.storage} on {node.name} has only {size_text(free)} free.", fix)
    check_bridge(client, node.name, spec.bridge or USUAL_BRIDGE)
    check_size(spec, node, spec.memory or USUAL_MEMORY)
    check_mappings(client, spec, node.name)


def check_bridge(client: Client, node: str, bridge: str) -> None:
    if bridge not in (listed := bridges(client, node)):
        examples = f", such as {', '.join(listed)}" if listed else ""
        raise BadInput(f"{node} has no bridge named {bridge}.", f"Set `bridge` to one that it has{examples}.")


def check_size(spec: ProxmoxSpec, node: Hardware, memory: int) -> None:
    if not processors.can_run(node.cpu, cpu_type := properties(spec.cpu, "cputype").get("cputype", "")):
        best = next(name for name in processors.FLAGS_BY_TYPE if processors.can_run(node.cpu, name))
        raise BadInput(f"The CPU of {node.name} cannot run the type {cpu_type}.", f"Set `cpu` to host or {best}.")
    if spec.cores and spec.cores > node.threads:
        raise BadInput(
            f"The VM asks for {spec.cores} cores, and {node.name} has {node.threads} threads.",
            f"Leave `cores` out, to get its {node.cores} physical cores.",
        )
    if memory >= node.memory:
        raise BadInput(
            f"The VM asks for {size_text(memory)} of memory, and {node.name} has {size_text(node.memory)} in all.",
            "Lower `memory`, leaving some for the node and its other guests.",
        )


def check_mappings(client: Client, spec: ProxmoxSpec, node: str) -> None:
    listed: list[dict[str, Any]] = client.get("/cluster/mapping/pci", **{"check-node": node}) if spec.gpus else []
    mappings = {entry["id"]: entry for entry in listed}
    for name in spec.gpus:
        fix = "Enable IOMMU on the node, and map the card under Datacenter > Resource Mappings."
        if name not in mappings:
            raise BadInput(
                f"There is no PCI mapping named {name}.", f"{fix} There are: {', '.join(mappings) or 'none'}."
            )
        faults = [check["message"] for check in mappings[name].get("checks") or () if check["severity"] == "error"]
        if faults or node not in (properties(device).get("node") for device in mappings[name]["map"]):
            raise BadInput(
                f"The mapping {name} does not work on {node}: {' '.join(faults) or 'it has no card there'}", fix
            )


def _check_storage(node: str, found: dict[str, Storage], setting: str, storage: str, content: str) -> None:
    suitable = ", ".join(sorted(name for name, each in found.items() if content in each.content))
    choose = f"Set `{setting}` to a storage with `{content}` content" + (f", such as {suitable}" if suitable else "")
    if storage not in found:
        raise BadInput(f"{node} has no active storage named {storage}.", f"{choose}.")
    if content not in found[storage].content:
        raise BadInput(
            f"The storage {storage} does not take `{content}` content.",
            f"{choose}. Or, if {storage} holds files, run on the node:\n  {widening(storage, found[storage], content)}",
        )


def widening(name: str, storage: Storage, content: str) -> str:
    """pvesm replaces the list, so the line repeats what is there."""
    return f"pvesm set {name} --content {','.join(sorted([*storage.content, content]))}"
