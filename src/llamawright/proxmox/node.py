"""What a node has, and whether a VM can run there. Nothing here changes anything."""

import ipaddress
import re
from dataclasses import dataclass
from typing import Any

from llamawright.agent.errors import BadInput, Failure
from llamawright.agent.hardware.cpu import Cpu
from llamawright.config.proxmox import USUAL_BRIDGE, USUAL_MEMORY, ProxmoxSpec
from llamawright.proxmox import privileges, processors
from llamawright.proxmox.client import Client
from llamawright.proxmox.kinds import kind_of
from llamawright.proxmox.options import properties, size_text
from llamawright.proxmox.refusals import Reason, Refused

BYTES_PER_MIB = 2**20
FIRST_RELEASE_TO_IMPORT = (8, 4)
ROOM_FOR_AN_IMAGE = 4096  # MiB; thin storage may promise more than it has, but must hold this much
FILE_STORAGE_WITH_QCOW2 = ("dir", "nfs", "cifs", "glusterfs")
TAILSCALE_RESOLVERS = ("100.100.100.100", "fd7a:115c:a1e0::53")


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
    takes_qcow2: bool = False


def release(client: Client) -> tuple[int, ...]:
    """The version of Proxmox VE, such as (8, 4, 1)."""
    version = client.get("/version")["version"]
    return tuple(int(number) for number in re.findall(r"\d+", version))


def release_text(version: tuple[int, ...]) -> str:
    return "Proxmox VE " + ".".join(map(str, version))


def up_and_down(client: Client) -> tuple[list[str], list[str]]:
    """The names of the nodes that are up, of which there is at least one, and of the rest."""
    statuses = {entry["node"]: entry["status"] for entry in client.get("/nodes")}
    up = sorted(name for name, status in statuses.items() if _is_up(client, name, status))
    down = sorted(name for name in statuses if name not in up)
    if not up:
        raise Failure(
            f"None of the nodes of Proxmox answers: {', '.join(down)}.",
            "On a node, see `pvecm status` and `systemctl status pveproxy pvedaemon pvestatd`.",
        )
    return up, down


def _is_up(client: Client, node: str, status: str) -> bool:
    """A node is `unknown` whenever pvestatd has not reported on it, so such a one is asked."""
    if status != "unknown":
        return status == "online"
    try:
        client.get(f"/nodes/{node}/tasks", limit=1)  # which takes no privilege
    except Failure:
        return False
    return True


def hardware(client: Client, node: str) -> Hardware:
    status = client.get(f"/nodes/{node}/status")
    cpu = status["cpuinfo"]
    flags = tuple(sorted(cpu["flags"].split()))
    total_bytes = int(status["memory"]["total"])
    free_bytes = total_bytes - int(status["memory"]["used"])
    return Hardware(
        name=node,
        cpu=Cpu("x86_64", cpu["model"], flags),
        sockets=int(cpu["sockets"]),
        cores=int(cpu["cores"]),
        threads=int(cpu["cpus"]),
        memory=total_bytes // BYTES_PER_MIB,
        free_memory=free_bytes // BYTES_PER_MIB,
    )


def storages(client: Client, node: str) -> dict[str, Storage]:
    """The node's active storages, by name."""
    active = {}
    for entry in client.get(f"/nodes/{node}/storage"):
        if entry.get("active"):
            active[entry["storage"]] = Storage(
                content=tuple(entry["content"].split(",")),
                free=int(entry.get("avail", 0)) // BYTES_PER_MIB,
                shared=entry.get("shared") == 1,
                takes_qcow2=entry.get("type") in FILE_STORAGE_WITH_QCOW2,
            )
    return active


def bridges(client: Client, node: str) -> list[str]:
    interfaces = client.get(f"/nodes/{node}/network", type="any_bridge")
    return sorted(interface["iface"] for interface in interfaces)


def resolvers(client: Client, node: str) -> list[str]:
    """The node's DNS servers, which a guest is given unless it has its own."""
    settings = client.get(f"/nodes/{node}/dns")
    return [settings[key] for key in ("dns1", "dns2", "dns3") if key in settings]


def resolver_warning(client: Client, node: str) -> str | None:
    """Say so if the node has no DNS server that a guest could reach."""
    servers = resolvers(client, node)
    if not all(map(_answers_only_on_the_node, servers)):
        return None
    return (
        f"A guest gets the DNS servers of {node} ({', '.join(servers) or 'none'}), and could not "
        "use them: nothing would install. Set `nameservers`, for instance to your router."
    )


def is_taken(client: Client, vmid: int) -> bool:
    """Whether any guest has that id, even one that the token may not see."""
    try:
        client.get("/cluster/nextid", vmid=vmid)
    except Refused as refusal:
        if refusal.because(Reason.ID_TAKEN):
            return True
        raise
    return False


def free_id(client: Client, spec: ProxmoxSpec) -> int:
    """An id that is free at this moment. Nothing reserves it."""
    if spec.vmid is None:
        return int(client.get("/cluster/nextid"))
    if is_taken(client, spec.vmid):
        raise BadInput(
            f"The id {spec.vmid} belongs to a guest that the API token cannot see.",
            f"Grant VM.Audit on /vms/{spec.vmid} if it is this host's guest. "
            "Otherwise choose another `vmid`.",
        )
    return spec.vmid


def check_pool(client: Client, pool: str) -> None:
    """Refuse a pool that does not exist. Only a token that may audit it can tell."""
    if not privileges.holds(client, f"/pool/{pool}", "Pool.Audit"):
        return
    if pool not in [entry["poolid"] for entry in client.get("/pools")]:
        raise BadInput(
            f"There is no pool named {pool}.",
            f"Correct `pool`, or run on a node: pveum pool add {pool}",
        )


def check_can_import(version: tuple[int, ...]) -> None:
    if version < FIRST_RELEASE_TO_IMPORT:
        raise Failure(
            f"{release_text(version)} cannot import a disk image through its API; "
            "8.4 and later can.",
            "Set `template` to the id of a cloud-init template; "
            "docs/proxmox.md shows how to make one.",
        )


def check_new_vm(client: Client, spec: ProxmoxSpec, node: Hardware) -> None:
    """Refuse what would fail half way, or be saved happily and then not start."""
    active = storages(client, node.name)
    kind = kind_of(spec)
    _check_storage(node.name, active, spec.storage, "storage", kind.disk_content)
    if not spec.template:
        _check_storage(node.name, active, spec.image_storage, "image_storage", kind.image_content)
    if spec.vendor_data:
        _check_snippet(client, node.name, active, spec.vendor_data)
    free = active[spec.storage].free
    if free < ROOM_FOR_AN_IMAGE:
        raise Failure(
            f"The storage {spec.storage} on {node.name} has only {size_text(free)} free.",
            "Free some space on that storage, or name another as `storage`.",
        )
    check_bridge(client, node.name, spec.bridge or USUAL_BRIDGE)
    check_cpu_and_memory(spec, node, spec.memory or USUAL_MEMORY)
    check_mappings(client, spec, node.name)


def check_bridge(client: Client, node: str, bridge: str) -> None:
    listed = bridges(client, node)
    if bridge not in listed:
        raise BadInput(
            f"{node} has no bridge named {bridge}.",
            f"Set `bridge` to one that it has{_such_as(listed)}.",
        )


def check_cpu_and_memory(spec: ProxmoxSpec, node: Hardware, memory: int) -> None:
    """Refuse a CPU type, a number of cores or a memory size that the node cannot give."""
    cpu_type = properties(spec.cpu, "cputype").get("cputype", "")
    if not processors.can_run(node.cpu, cpu_type):
        raise BadInput(
            f"The CPU of {node.name} cannot run the type {cpu_type}.",
            f"Set `cpu` to host or {processors.best_generic_type([node.cpu])}.",
        )
    if spec.cores and spec.cores > node.threads:
        raise BadInput(
            f"The {kind_of(spec).noun} asks for {spec.cores} cores, "
            f"and {node.name} has {node.threads} threads.",
            f"Leave `cores` out, to get its {node.cores} physical cores.",
        )
    if memory >= node.memory:
        raise BadInput(
            f"The {kind_of(spec).noun} asks for {size_text(memory)} of memory, "
            f"and {node.name} has {size_text(node.memory)} in all.",
            "Lower `memory`, leaving some for the node and its other guests.",
        )


def check_mappings(client: Client, spec: ProxmoxSpec, node: str) -> None:
    """Refuse a GPU whose PCI mapping is missing, or does not work on the node."""
    if not spec.pci_mappings:
        return
    faults = mapping_faults(client, node)
    fix = "Enable IOMMU on the node, and map the card under Datacenter > Resource Mappings."
    for name in spec.pci_mappings:
        if name not in faults:
            known = ", ".join(faults) or "none"
            raise BadInput(f"There is no PCI mapping named {name}.", f"{fix} There are: {known}.")
        if faults[name]:
            raise BadInput(f"The mapping {name} does not work on {node}: {faults[name]}", fix)


def mapping_faults(client: Client, node: str) -> dict[str, str]:
    """Say why each PCI mapping that the token sees does not work there. Empty if it does."""
    faults = {}
    for mapping in client.get("/cluster/mapping/pci", **{"check-node": node}):
        checks = mapping.get("checks") or ()
        errors = " ".join(check["message"] for check in checks if check["severity"] == "error")
        absence = "" if _has_card_on(mapping, node) else "it has no card there"
        faults[mapping["id"]] = errors or absence
    return faults


def command_to_add_content(name: str, storage: Storage, content: str) -> str:
    """The line that lets a storage take one more kind of content.

    pvesm replaces the list, so the line repeats what is there.
    """
    kinds = sorted([*storage.content, content])
    return f"pvesm set {name} --content {','.join(kinds)}"


def _answers_only_on_the_node(resolver: str) -> bool:
    return resolver in TAILSCALE_RESOLVERS or ipaddress.ip_address(resolver).is_loopback


def _check_snippet(client: Client, node: str, active: dict[str, Storage], volume: str) -> None:
    """Refuse a missing snippet. Proxmox lists them only to an administrator of their storage."""
    storage = volume.partition(":")[0]
    path = f"/storage/{storage}"
    if not privileges.holds(client, path, "Datastore.Audit", "Datastore.AllocateSpace"):
        return
    _check_storage(node, active, storage, "vendor_data", "snippets")
    if not privileges.holds(client, path, "Datastore.Allocate"):
        return
    snippets = client.get(f"/nodes/{node}/storage/{storage}/content", content="snippets")
    there = [snippet["volid"] for snippet in snippets]
    if volume not in there:
        raise BadInput(
            f"{node} has no snippet {volume}.",
            f"Put it there, or set `vendor_data` to one that it has{_such_as(there)}.",
        )


def _has_card_on(mapping: dict[str, Any], node: str) -> bool:
    return any(properties(device).get("node") == node for device in mapping["map"])


def _check_storage(
    node: str, active: dict[str, Storage], name: str, setting: str, content: str
) -> None:
    """Refuse the storage that `setting` names unless it is active and takes that content."""
    suitable = sorted(other for other, storage in active.items() if content in storage.content)
    fix = f"Set `{setting}` to a storage with `{content}` content{_such_as(suitable)}."
    if name not in active:
        raise BadInput(f"{node} has no active storage named {name}.", fix)
    if name not in suitable:
        command = command_to_add_content(name, active[name], content)
        raise BadInput(
            f"The storage {name} does not take `{content}` content.",
            f"{fix} Or, if {name} holds files, run on the node:\n  {command}",
        )


def _such_as(names: list[str]) -> str:
    return f", such as {', '.join(names)}" if names else ""
