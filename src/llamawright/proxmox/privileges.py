"""What the API token must be allowed to do, and the commands that allow just that."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

from llamawright.agent.errors import Failure
from llamawright.config.proxmox import ANY_NODE, CLUSTER_CPU, USUAL_BRIDGE, ProxmoxSpec
from llamawright.proxmox import options
from llamawright.proxmox.client import Client

OPTIONS_BY_PRIVILEGE = {  # each option is named without its number
    "VM.Config.CPU": ("cpu", "cores", "sockets", "numa", "vcpus", "cpulimit", "cpuunits"),
    "VM.Config.Memory": ("memory", "balloon"),
    "VM.Config.Network": ("net",),
    "VM.Config.Cloudinit": ("ipconfig", "nameserver", "ciuser", "sshkeys", "cicustom"),
    "VM.Config.HWType": ("machine", "hostpci", "serial"),
    "VM.Config.Disk": ("efidisk",),
    "VM.Config.CDROM": ("scsi",),  # only ever the cloud-init drive
    "VM.Config.Options": ("bios", "description", "onboot", "agent"),
}
TO_CHANGE = ("VM.Audit", "VM.PowerMgmt", *OPTIONS_BY_PRIVILEGE)
ONLY_FOR_A_VM = ("VM.Config.Cloudinit", "VM.Config.HWType", "VM.Config.CDROM")
FIRST_RELEASE_WITH_AGENT_PRIVILEGES = (9,)


@dataclass(frozen=True)
class Need:
    """Privileges that the token must hold in one place."""

    role: str  # what the privileges are for, which names the role that holds them
    path: str  # where to grant them
    privileges: tuple[str, ...]
    held_on: tuple[str, ...] = ()  # where to look for them, if that is elsewhere

    @property
    def role_name(self) -> str:
        return f"Llamawright{self.role}"

    def covers(self, path: str) -> bool:
        """Whether `path` is this need's path, or lies below it."""
        return f"{path}/".startswith(f"{self.path}/")


def to_look_around(vmid: int | None) -> list[Need]:
    """What `init` needs, before anything has been chosen. `vmid` is a guest that it is to read."""
    places = {"/nodes": "Sys.Audit", "/storage": "Datastore.Audit", "/sdn": "SDN.Audit"}
    needs = [Need("Look", path, (privilege,)) for path, privilege in places.items()]
    if vmid:
        needs.append(Need("Read", f"/vms/{vmid}", ("VM.Audit",)))
    return needs


def to_examine() -> list[Need]:
    """What `doctor` needs, to look at every guest."""
    return [Need("Examine", "/vms", ("VM.Audit",)), Need("Examine", "/nodes", ("Sys.Audit",))]


def for_everything(spec: ProxmoxSpec, release: tuple[int, ...]) -> list[Need]:
    """All that this host file can come to need."""
    extras = [] if spec.is_container else list(for_guest_agent(release))
    if spec.snapshot:
        extras.append("VM.Snapshot")
    if spec.adopt and spec.vmid:
        return _to_adopt(spec, spec.vmid, extras)
    if spec.pool:
        extras.append("Pool.Audit")
    any_id = 0  # these needs are only granted, and a new VM's grants do not name its id
    return [*to_create(spec, spec.vmid or any_id), on_vm(spec, any_id, *extras), on_nodes()]


def _to_adopt(spec: ProxmoxSpec, vmid: int, extras: list[str]) -> list[Need]:
    to_change = [privilege for privilege in _to_change(spec) if privilege != "VM.Config.CDROM"]
    needs = [on_vm(spec, vmid, *to_change, *extras), on_nodes()]
    if spec.disk:
        needs.append(on_disks(spec.storage))
    if spec.bridge:
        needs.append(on_bridge(spec.bridge, spec.vlan))
    return needs + on_mappings(spec)


def to_create(spec: ProxmoxSpec, vmid: int) -> list[Need]:
    looks_at_every_node = spec.node == ANY_NODE or spec.cpu == CLUSTER_CPU
    return [
        on_future_vm(spec, vmid, "VM.Allocate", *_to_change(spec)),
        on_nodes(None if looks_at_every_node else spec.node),
        *_on_template_or_image(spec),
        on_disks(spec.storage),
        on_bridge(spec.bridge or USUAL_BRIDGE, spec.vlan),
        *on_mappings(spec),
    ]


def to_clone(template: options.Config) -> list[Need]:
    """A clone begins with the template's cards and devices, so the token must be allowed them."""
    needs = []
    for card in options.numbered(template, "net"):
        if "bridge" in card:
            needs.append(on_bridge(card["bridge"], card.get("tag")))
    for option, bus in (("hostpci", "pci"), ("usb", "usb")):
        for device in options.numbered(template, option):
            if "mapping" in device:
                needs.append(_on_mapping(bus, device["mapping"]))
    return needs


def _to_change(spec: ProxmoxSpec) -> list[str]:
    needless = ONLY_FOR_A_VM if spec.is_container else ()
    return [privilege for privilege in TO_CHANGE if privilege not in needless]


def _on_template_or_image(spec: ProxmoxSpec) -> list[Need]:
    if spec.template:
        return [Need("Template", f"/vms/{spec.template}", ("VM.Audit", "VM.Clone"))]
    node = "/nodes" if spec.node == ANY_NODE else f"/nodes/{spec.node}"
    storage = f"/storage/{spec.image_storage}"
    to_store = Need("Images", storage, ("Datastore.AllocateTemplate", "Datastore.Audit"))
    if spec.is_container and not spec.image_url:  # the node's own catalogue
        return [to_store]
    return [Need("Download", node, ("Sys.AccessNetwork",)), to_store]


def to_set(spec: ProxmoxSpec, option: str) -> str:
    """The privilege that it takes to set a guest's option."""
    if spec.is_container and option == "nameserver":
        return "VM.Config.Network"
    name = re.sub(r"\d+$", "", option)
    return next(privilege for privilege, names in OPTIONS_BY_PRIVILEGE.items() if name in names)


def for_guest_agent(release: tuple[int, ...]) -> tuple[str, ...]:
    if release < FIRST_RELEASE_WITH_AGENT_PRIVILEGES:
        return ("VM.Monitor",)
    return ("VM.GuestAgent.Audit", "VM.GuestAgent.FileRead")


def on_nodes(node: str | None = None) -> Need:
    """What it takes to look at one node, or with None at all of them."""
    path = f"/nodes/{node}" if node else "/nodes"
    return Need("Node", path, ("Sys.Audit",))


def on_disks(storage: str) -> Need:
    return Need("Disks", f"/storage/{storage}", ("Datastore.AllocateSpace",))


def on_bridge(bridge: str, vlan: int | str | None) -> Need:
    path = f"/sdn/zones/localnetwork/{bridge}"
    if vlan:
        path += f"/{vlan}"
    return Need("Bridge", path, ("SDN.Use",))


def on_mappings(spec: ProxmoxSpec) -> list[Need]:
    return [_on_mapping("pci", name) for name in spec.pci_mappings]


def _on_mapping(bus: str, name: str) -> Need:
    return Need("GPU", f"/mapping/{bus}/{name}", ("Mapping.Use",))


def on_vm(spec: ProxmoxSpec, vmid: int, *privileges: str) -> Need:
    if spec.adopt:
        return Need("Adopted", f"/vms/{vmid}", privileges)
    # A grant on the VM's own path would be deleted with the VM.
    path = f"/pool/{spec.pool}" if spec.pool else "/vms"
    return Need("VM", path, privileges, held_on=(f"/vms/{vmid}",))


def on_future_vm(spec: ProxmoxSpec, vmid: int, *privileges: str) -> Need:
    """Like `on_vm`, for a VM that does not exist yet.

    Until a VM has joined its pool, the pool's grants do not show on the VM's path.
    """
    need = on_vm(spec, vmid, *privileges)
    if spec.pool:
        return replace(need, held_on=(*need.held_on, need.path))
    return need


def require(client: Client, token_id: str, needs: Sequence[Need]) -> None:
    """Fail unless the token holds all these privileges.

    The failure names everything that is missing, so that one visit to the node is enough.
    """
    missing = _missing_by_path(client, needs)
    if not missing:
        return
    cause = [f"The API token {token_id} lacks these privileges:"]
    for path, privileges in missing.items():
        cause.append(f"{path}: {', '.join(sorted(privileges))}")
    user = token_id.partition("!")[0]
    unmet = [need for need in needs if need.path in missing]
    fix = [
        f"Run these as root on a node. Leave out `--users` if {user} has wider rights.",
        *commands_to_grant(token_id, unmet, above=needs),
    ]
    raise Failure("\n  ".join(cause), "\n  ".join(fix))


def holds(client: Client, path: str, *any_of: str) -> bool:
    return not _held(client, path).isdisjoint(any_of)


def lacking(client: Client, path: str, needed: set[str]) -> list[str]:
    return sorted(needed - _held(client, path))


def _held(client: Client, path: str) -> set[str]:
    permissions = client.get("/access/permissions", path=path)
    return set(permissions.get(path, ()))


def _missing_by_path(client: Client, needs: Sequence[Need]) -> dict[str, set[str]]:
    held = cache(partial(_held, client))
    missing: dict[str, set[str]] = {}
    for need in needs:
        lacking = set(need.privileges)
        for path in need.held_on or [need.path]:
            lacking -= held(path)
        if "Sys.AccessNetwork" in lacking and held("/") >= {"Sys.Audit", "Sys.Modify"}:
            lacking.remove("Sys.AccessNetwork")  # the older way to be allowed a download
        if lacking:
            missing.setdefault(need.path, set()).update(lacking)
    return missing


def commands_to_grant(
    token_id: str, needs: Sequence[Need], above: Sequence[Need] = ()
) -> list[str]:
    """The `pveum` lines that make the roles for `needs` and grant them.

    A grant on a path hides those above it, so it repeats their roles, including any in `above`.
    """
    user = token_id.partition("!")[0]
    # A token never has more than its user, so both need the grant.
    holders = f"--users {shlex.quote(user)} --tokens {shlex.quote(token_id)}"
    roles: dict[str, set[str]] = {}
    grants = []
    for path in dict.fromkeys(need.path for need in needs):
        applying = [need for need in (*needs, *above) if need.covers(path)]
        for need in applying:
            roles.setdefault(need.role_name, set()).update(need.privileges)
        role_names = dict.fromkeys(need.role_name for need in applying)
        grants.append(f"pveum acl modify {path} --roles {','.join(role_names)} {holders}")
    definitions = [_command_to_define(role, privileges) for role, privileges in roles.items()]
    return definitions + grants


def _command_to_define(role: str, privileges: set[str]) -> str:
    arguments = f"{role} --privs {','.join(sorted(privileges))}"
    return f"pveum role add {arguments} || pveum role modify {arguments} --append 1"


def commands_to_make_token(token_id: str) -> list[str]:
    user, _, name = token_id.partition("!")
    return [
        f"pveum user add {shlex.quote(user)}",
        f"pveum user token add {shlex.quote(user)} {name}",
    ]
