"""What the API token must be allowed to do, and the commands that allow just that."""

import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache

from llamawright.agent.errors import Failure
from llamawright.config.proxmox import ANY_NODE, CLUSTER_CPU, USUAL_BRIDGE, ProxmoxSpec
from llamawright.proxmox.client import Client

KINDS_OF_OPTION = {  # by the name of an option, without its number
    "CPU": "cpu cores sockets numa",
    "Memory": "memory balloon",
    "Network": "net",
    "Cloudinit": "ipconfig nameserver ciuser sshkeys cicustom",
    "HWType": "machine hostpci serial",
    "Disk": "efidisk",
    "CDROM": "scsi",  # only ever the cloud-init drive
    "Options": "bios description onboot agent",
}
TO_CHANGE = ("VM.Audit", "VM.PowerMgmt", *(f"VM.Config.{kind}" for kind in KINDS_OF_OPTION))
GUEST_AGENT = {8: ("VM.Monitor",), 9: ("VM.GuestAgent.Audit", "VM.GuestAgent.FileRead")}


@dataclass(frozen=True)
class Need:
    role: str  # what the privileges are for, which names the role that holds them
    path: str  # where to grant them
    privileges: tuple[str, ...]
    held_on: tuple[str, ...] = ()  # where to look for them, if that is elsewhere


def to_look_around(vmid: int | None) -> list[Need]:
    """For `init`, before anything has been chosen."""
    places = {"/nodes": "Sys.Audit", "/storage": "Datastore.Audit", "/sdn": "SDN.Audit"}
    places |= {f"/vms/{vmid}": "VM.Audit"} if vmid else {}
    return [Need("Look", path, (privilege,)) for path, privilege in places.items()]


def for_everything(spec: ProxmoxSpec, release: tuple[int, ...]) -> list[Need]:
    """All that this host file can come to need."""
    extras = (*for_guest_agent(release), *["VM.Snapshot"] * spec.snapshot)
    if spec.adopt and spec.vmid:
        needed = [privilege for privilege in TO_CHANGE if privilege != "VM.Config.CDROM"]
        disks = [on_disks(spec.storage)] if spec.disk else []
        bridge = [on_bridge(spec.bridge, spec.vlan)] if spec.bridge else []
        return [on_vm(spec, spec.vmid, *needed, *extras), on_nodes(), *disks, *bridge, *on_mappings(spec)]
    return [*to_create(spec, spec.vmid or 0), on_vm(spec, 0, *extras), on_nodes()]


def to_create(spec: ProxmoxSpec, vmid: int) -> list[Need]:
    node = "/nodes" if spec.node == ANY_NODE else f"/nodes/{spec.node}"
    if spec.template:
        source = [Need("Template", f"/vms/{spec.template}", ("VM.Audit", "VM.Clone"))]
    else:
        images = Need("Images", f"/storage/{spec.image_storage}", ("Datastore.AllocateTemplate", "Datastore.Audit"))
        source = [Need("Download", node, ("Sys.AccessNetwork",)), images]
    return [
        on_future_vm(spec, vmid, "VM.Allocate", *TO_CHANGE),
        on_nodes(None if spec.node == ANY_NODE or spec.cpu == CLUSTER_CPU else spec.node),
        *source,
        on_disks(spec.storage),
        on_bridge(spec.bridge or USUAL_BRIDGE, spec.vlan),
        *on_mappings(spec),
    ]


def to_set(option: str) -> str:
    name = re.sub(r"\d+$", "", option)
    return next(f"VM.Config.{kind}" for kind, names in KINDS_OF_OPTION.items() if name in names.split())


def for_guest_agent(release: tuple[int, ...]) -> tuple[str, ...]:
    return GUEST_AGENT[8 if release < (9,) else 9]


def on_nodes(node: str | None = None) -> Need:
    return Need("Node", f"/nodes/{node}" if node else "/nodes", ("Sys.Audit",))


def on_disks(storage: str) -> Need:
    return Need("Disks", f"/storage/{storage}", ("Datastore.AllocateSpace",))


def on_bridge(bridge: str, vlan: object) -> Need:
    return Need("Bridge", f"/sdn/zones/localnetwork/{bridge}" + (f"/{vlan}" if vlan else ""), ("SDN.Use",))


def on_mappings(spec: ProxmoxSpec) -> list[Need]:
    return [Need("GPU", f"/mapping/pci/{name}", ("Mapping.Use",)) for name in spec.gpus]


def on_vm(spec: ProxmoxSpec, vmid: int, *privileges: str) -> Need:
    if spec.adopt:
        return Need("Adopted", f"/vms/{vmid}", privileges)
    # A grant on the VM's own path would be deleted with the VM.
    return Need("VM", f"/pool/{spec.pool}" if spec.pool else "/vms", privileges, (f"/vms/{vmid}",))


def on_future_vm(spec: ProxmoxSpec, vmid: int, *privileges: str) -> Need:
    """Until a VM has joined its pool, the pool's grants do not show on the VM's path."""
    need = on_vm(spec, vmid, *privileges)
    return replace(need, held_on=(*need.held_on, need.path)) if spec.pool else need


def require(client: Client, token_id: str, needs: Iterable[Need]) -> None:
    """Name everything that is missing at once, so that one visit to the node is enough."""

    @cache
    def held(path: str) -> set[str]:
        return set(client.get("/access/permissions", path=path).get(path, ()))

    missing: dict[str, set[str]] = {}
    for need in (needs := list(needs)):
        lacking = set(need.privileges).difference(*map(held, need.held_on or [need.path]))
        if "Sys.AccessNetwork" in lacking and held("/") >= {"Sys.Audit", "Sys.Modify"}:
            lacking.remove("Sys.AccessNetwork")  # the older way to be allowed a download
        if lacking:
            missing.setdefault(need.path, set()).update(lacking)
    if missing:
        lines = "".join(f"\n  {path}: {', '.join(sorted(names))}" for path, names in missing.items())
        advice = f"Run these as root on a node. Leave out `--users` if {token_id.partition('!')[0]} has wider rights."
        commands = grants(token_id, [need for need in needs if need.path in missing], needs)
        raise Failure(f"The API token {token_id} lacks these privileges:{lines}", "\n  ".join([advice, *commands]))


def grants(token_id: str, needs: list[Need], above: Iterable[Need] = ()) -> list[str]:
    """A grant on a path hides those above it, so it repeats their roles."""
    everything = [*needs, *above]
    by_path = {
        path: [each for each in everything if f"{path}/".startswith(f"{each.path}/")]
        for path in (need.path for need in needs)
    }
    roles: dict[str, set[str]] = {}
    for need in (each for applying in by_path.values() for each in applying):
        roles.setdefault(f"Llamawright{need.role}", set()).update(need.privileges)
    lines = []
    for role, privileges in roles.items():
        named = f"{role} --privs {','.join(sorted(privileges))}"
        lines.append(f"pveum role add {named} || pveum role modify {named} --append 1")
    # A token never has more than its user, so both need the grant.
    holders = f"--users {shlex.quote(token_id.partition('!')[0])} --tokens {shlex.quote(token_id)}"
    for path, applying in by_path.items():
        names = ",".join(dict.fromkeys(f"Llamawright{need.role}" for need in applying))
        lines.append(f"pveum acl modify {path} --roles {names} {holders}")
    return lines


def making(token_id: str) -> list[str]:
    user, _, name = token_id.partition("!")
    return [f"pveum user add {shlex.quote(user)}", f"pveum user token add {shlex.quote(user)} {name}"]
