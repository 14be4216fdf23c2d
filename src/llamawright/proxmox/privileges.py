"""What the API token must be allowed to do, and the commands that allow it."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from llamawright.agent.errors import Failure
from llamawright.config.proxmox import ProxmoxSpec
from llamawright.proxmox.client import Client

ROLE = "Llamawright"
# Each of these exists in both PVE 8 and 9, so one role serves both.
ON_VM = (
    "VM.Allocate",
    "VM.Audit",
    "VM.Config.CDROM",
    "VM.Config.CPU",
    "VM.Config.Cloudinit",
    "VM.Config.Disk",
    "VM.Config.HWType",
    "VM.Config.Memory",
    "VM.Config.Network",
    "VM.Config.Options",
    "VM.PowerMgmt",
)
ON_NODE = ("Sys.AccessNetwork", "Sys.Audit")
ON_IMAGE_STORAGE = ("Datastore.AllocateTemplate", "Datastore.Audit")
ON_DISK_STORAGE = ("Datastore.AllocateSpace",)
ON_BRIDGE = ("SDN.Use",)


@dataclass(frozen=True)
class Need:
    path: str  # where to grant them
    privileges: tuple[str, ...]
    held_on: tuple[str, ...] = ()  # where to look for them, if that is elsewhere


def to_create(spec: ProxmoxSpec, vmid: int) -> list[Need]:
    bridge = f"/sdn/zones/localnetwork/{spec.bridge}" + (f"/{spec.vlan}" if spec.vlan else "")
    return [
        on_future_vm(spec, vmid, *ON_VM),
        Need(f"/nodes/{spec.node}", ON_NODE),
        Need(f"/storage/{spec.image_storage}", ON_IMAGE_STORAGE),
        Need(f"/storage/{spec.storage}", ON_DISK_STORAGE),
        Need(bridge, ON_BRIDGE),
    ]


def on_vm(spec: ProxmoxSpec, vmid: int, *privileges: str) -> Need:
    # A grant on the VM's own path would be deleted with the VM.
    return Need(f"/pool/{spec.pool}" if spec.pool else "/vms", privileges, (f"/vms/{vmid}",))


def on_future_vm(spec: ProxmoxSpec, vmid: int, *privileges: str) -> Need:
    """Until a VM has joined its pool, the pool's grants do not show on the VM's path."""
    need = on_vm(spec, vmid, *privileges)
    return Need(need.path, privileges, (*need.held_on, need.path)) if spec.pool else need


def require(client: Client, token_id: str, needs: Iterable[Need]) -> None:
    """Name everything that is missing at once, so that one visit to the node is enough."""

    @cache
    def held(path: str) -> set[str]:
        return set(client.get("/access/permissions", path=path).get(path, ()))

    missing: dict[str, list[str]] = {}
    for need in needs:
        lacking = set(need.privileges).difference(*map(held, need.held_on or [need.path]))
        if "Sys.AccessNetwork" in lacking and held("/") >= {"Sys.Audit", "Sys.Modify"}:
            lacking.remove("Sys.AccessNetwork")  # the older way to be allowed a download
        if lacking:
            missing.setdefault(need.path, []).extend(sorted(lacking))
    if missing:
        lines = "".join(f"\n  {path}: {', '.join(names)}" for path, names in missing.items())
        raise Failure(f"The API token {token_id} lacks these privileges:{lines}", _grants(token_id, missing))


def _grants(token_id: str, paths: Iterable[str]) -> str:
    user = token_id.partition("!")[0]
    role = ",".join(sorted(ON_VM + ON_NODE + ON_IMAGE_STORAGE + ON_DISK_STORAGE + ON_BRIDGE))
    # A token never has more than its user, so both need the grant.
    holders = f"--users {shlex.quote(user)} --tokens {shlex.quote(token_id)}"
    return "\n  ".join(
        [
            "Run these as root on a node. Use `role modify` if the role exists, and leave out `--users` "
            f"if {user} has wider rights already.",
            f"pveum role add {ROLE} --privs {role}",
            *(f"pveum acl modify {path} --roles {ROLE} {holders}" for path in paths),
        ]
    )
