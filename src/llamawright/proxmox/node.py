"""What a node has, and whether the VM can be made there. Nothing here changes anything."""

import re
from dataclasses import dataclass
from typing import Any

from llamawright.agent.errors import BadInput, Failure
from llamawright.config.proxmox import ProxmoxSpec
from llamawright.proxmox import privileges
from llamawright.proxmox.client import Client, Refused
from llamawright.proxmox.wanted import size_text

FIRST_RELEASE_TO_IMPORT = (8, 4)


@dataclass(frozen=True)
class Hardware:
    cores: int
    threads: int
    memory: int  # MiB
    cpu_flags: frozenset[str]


def hardware(client: Client, node: str) -> Hardware:
    status = client.get(f"/nodes/{node}/status")
    cpu = status["cpuinfo"]
    memory = int(status["memory"]["total"]) // 2**20
    return Hardware(int(cpu["cores"]), int(cpu["cpus"]), memory, frozenset(cpu["flags"].split()))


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
            "Choose another `vmid`, or leave it out. If llamawright made that VM, grant VM.Audit on it.",
        ) from None


def preflight(client: Client, spec: ProxmoxSpec) -> Hardware:
    """Refuse what would fail half way, or be saved happily and then not start."""
    _check_release(client.get("/version")["version"])
    # First, because the lists below silently leave out what the token may not use.
    privileges.require(client, spec.token_id, privileges.to_create(spec, free_id(client, spec)))
    _check_storage(spec, client.get(f"/nodes/{spec.node}/storage"))
    _check_bridge(spec, client.get(f"/nodes/{spec.node}/network", type="any_bridge"))
    found = hardware(client, spec.node)
    _check_size(spec, found)
    return found


def _check_release(version: str) -> None:
    if tuple(map(int, re.findall(r"\d+", version))) < FIRST_RELEASE_TO_IMPORT:
        raise Failure(
            f"Proxmox VE {version} cannot import a disk image through its API; 8.4 and later can.",
            "Upgrade it, or make the VM yourself and replace the `proxmox:` block with `ssh:`.",
        )


def _check_storage(spec: ProxmoxSpec, listed: list[dict[str, Any]]) -> None:
    contents = {entry["storage"]: entry["content"].split(",") for entry in listed if entry.get("active")}
    for setting, storage, content in (
        ("storage", spec.storage, "images"),
        ("image_storage", spec.image_storage, "import"),
    ):
        suitable = ", ".join(sorted(name for name, kinds in contents.items() if content in kinds))
        choose = f"Set `{setting}` to a storage with `{content}` content"
        choose += f", such as {suitable}" if suitable else ""
        if storage not in contents:
            raise BadInput(f"{spec.node} has no active storage named {storage}.", f"{choose}.")
        if content not in contents[storage]:
            # pvesm replaces the list, so the line repeats what is there.
            widened = ",".join(sorted([*contents[storage], content]))
            raise BadInput(
                f"The storage {storage} does not take `{content}` content.",
                f"{choose}. Or, if {storage} holds files, run on the node:\n  pvesm set {storage} --content {widened}",
            )


def _check_bridge(spec: ProxmoxSpec, listed: list[dict[str, Any]]) -> None:
    bridges = sorted(entry["iface"] for entry in listed)
    if spec.bridge not in bridges:
        examples = f", such as {', '.join(bridges)}" if bridges else ""
        raise BadInput(f"{spec.node} has no bridge named {spec.bridge}.", f"Set `bridge` to one that it has{examples}.")


def _check_size(spec: ProxmoxSpec, found: Hardware) -> None:
    if spec.cores and spec.cores > found.threads:
        raise BadInput(
            f"The VM asks for {spec.cores} cores, and {spec.node} has {found.threads} threads.",
            f"Leave `cores` out, to get its {found.cores} physical cores.",
        )
    if spec.memory >= found.memory:
        raise BadInput(
            f"The VM asks for {size_text(spec.memory)} of memory, and {spec.node} has "
            f"{size_text(found.memory)} in all.",
            "Lower `memory`, leaving some for the node and its other guests.",
        )
