"""Finding our VM among the cluster's guests, and telling it from everyone else's."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from llamawright.agent.errors import BadInput
from llamawright.config.proxmox import ProxmoxSpec
from llamawright.proxmox import options, wanted
from llamawright.proxmox.client import Client, Unreachable
from llamawright.proxmox.refusals import FIXES, Reason, Refused


@dataclass(frozen=True)
class Vm:
    vmid: int
    node: str
    running: bool
    identity: str  # its SMBIOS UUID: ids and names are reused, and this is not
    config: options.Config = field(compare=False, repr=False)

    @property
    def path(self) -> str:
        return f"/nodes/{self.node}/qemu/{self.vmid}"

    @property
    def title(self) -> str:
        return f"VM {self.vmid} ({self.config.get('name')})"

    @property
    def static_address(self) -> str | None:
        return options.static_address(self.config)

    @property
    def cpu_type(self) -> str:
        return options.cpu(self.config)["cputype"]

    @property
    def login(self) -> str:
        """The user that cloud-init makes, if it is told of one."""
        return self.config.get("ciuser", "")

    @property
    def tells_its_address(self) -> bool:
        return self.static_address is not None or options.has_guest_agent(self.config)


@dataclass(frozen=True)
class Guest:
    """A VM or a container, as the cluster lists it."""

    vmid: int
    node: str
    is_vm: bool
    name: str  # empty for the first seconds of its life
    config: options.Config = field(default_factory=dict)


@dataclass(frozen=True)
class Survey:
    ours: Vm | None
    # If none is ours: somebody else's guest with the name or id that we want.
    rival: Guest | None = None


def survey(client: Client, name: str, spec: ProxmoxSpec, last_id: int | None = None) -> Survey:
    """Look for the VM that we made for this host, among the likely guests first.

    `last_id` is the id that it had. A node that is down lists no names, and we must not make a
    second VM.
    """

    def competes(guest: Guest) -> bool:
        return guest.vmid == spec.vmid or guest.name.lower() == wanted.dns_name(name)

    guests = _listed(client)
    every_node = {guest.node for guest in guests}
    likely = [guest for guest in guests if competes(guest) or guest.vmid == last_id]
    seen = list(_inspect(client, likely, vital_nodes=every_node))
    ours = [guest for guest in seen if wanted.is_ours(name, guest.vmid, guest.config)]
    if ours:
        return Survey(ours=_choose(client, name, spec, ours))

    # It may be too new to be listed by name, or have been renamed.
    # Those on the host file's node go first, and of them the nameless.
    others = [guest for guest in guests if guest not in likely]
    others.sort(key=lambda guest: (guest.node != spec.node, bool(guest.name)))
    for guest in _inspect(client, others, vital_nodes={spec.node}):
        if wanted.is_ours(name, guest.vmid, guest.config):
            return Survey(ours=_choose(client, name, spec, [guest]))
        seen.append(guest)
    rival = next(filter(competes, seen), None)
    return Survey(ours=None, rival=rival)


def by_id(client: Client, vmid: int) -> Vm | None:
    """The VM or template with that id, whoever made it. A container is refused."""
    guest = next((guest for guest in _listed(client) if guest.vmid == vmid), None)
    if guest is None:
        return None
    if not guest.is_vm:
        raise BadInput(
            f"{vmid} is a container, which already sees the node's whole CPU.",
            "Reach it with `ssh:`.",
        )
    return read(client, guest.node, vmid)


def pending_options(client: Client, vm: Vm) -> dict[str, str | None]:
    """The options that wait for the next start. None is an option that will be removed."""
    pending: dict[str, str | None] = {}
    for entry in client.get(f"{vm.path}/pending"):
        if entry.get("delete"):
            pending[entry["key"]] = None
        elif "pending" in entry:
            pending[entry["key"]] = str(entry["pending"])
    return pending


def read(client: Client, node: str, vmid: int) -> Vm:
    config = _config(client, node, vmid)
    return _with_status(client, node, vmid, config)


def check_unlocked(vm: Vm, action: str) -> None:
    """Refuse to act on a locked VM, as Proxmox would after we had stopped it."""
    if lock := vm.config.get("lock"):
        raise Refused(action, f"VM is locked ({lock})", FIXES[Reason.VM_LOCKED])


def rival_failure(name: str, spec: ProxmoxSpec, rival: Guest) -> BadInput:
    """Say that somebody else's guest has the id or the name that this host asks for."""
    kind = "VM" if rival.is_vm else "Container"
    if rival.vmid == spec.vmid:
        shared = "id"
        fix = "Choose another `vmid`, or leave it out"
    else:
        shared = f"name ({rival.name})"
        fix = "Rename it or the host file"
    return BadInput(
        f"{kind} {rival.vmid} on {rival.node} has the {shared} that {name} asks for, "
        f"but llamawright did not make it for {name} and will not touch it.",
        f"{fix}. To use that machine, set `vmid: {rival.vmid}` and `adopt: true`, "
        "or reach it with `ssh:`.",
    )


def _listed(client: Client) -> list[Guest]:
    return [
        Guest(
            vmid=int(entry["vmid"]),
            node=entry["node"],
            is_vm=entry["type"] == "qemu",
            name=entry.get("name", ""),
        )
        for entry in client.get("/cluster/resources", type="vm")
    ]


def _inspect(client: Client, guests: Iterable[Guest], vital_nodes: set[str]) -> Iterator[Guest]:
    """Add each VM's configuration, passing over nodes that are down unless they are vital."""
    down = set()
    for guest in guests:
        if not guest.is_vm:
            yield guest
        elif guest.node not in down:
            try:
                config = _config(client, guest.node, guest.vmid)
            except Unreachable:
                if guest.node in vital_nodes:
                    raise
                down.add(guest.node)
            except Refused as refusal:
                if not refusal.because(Reason.NO_SUCH_VM):  # deleted since it was listed
                    raise
            else:
                yield replace(guest, name=config.get("name", ""), config=config)


def _choose(client: Client, name: str, spec: ProxmoxSpec, marked: list[Guest]) -> Vm:
    """Pick our VM from the guests that bear our mark.

    A backup restored under a new id bears the mark as well, and then `vmid` has to decide.
    """
    matching = [guest for guest in marked if spec.vmid in (None, guest.vmid)]
    if len(matching) == 1:
        [guest] = matching
        return _with_status(client, guest.node, guest.vmid, guest.config)
    vmids = sorted(guest.vmid for guest in marked)
    ids = " or ".join(map(str, vmids))
    problem = "does not say which" if matching else f"says {spec.vmid}"
    raise BadInput(
        f"The VM made for {name} has the id {ids}, but the host file {problem}.",
        f"Set `vmid` to {ids}.",
    )


def _config(client: Client, node: str, vmid: int) -> options.Config:
    # Without `current`, changes that wait for a restart are shown as if they had been made.
    config = client.get(f"/nodes/{node}/qemu/{vmid}/config", current=1)
    return {key: str(value) for key, value in config.items()}


def _with_status(client: Client, node: str, vmid: int, config: options.Config) -> Vm:
    status = client.get(f"/nodes/{node}/qemu/{vmid}/status/current")
    running = status["status"] == "running"
    return Vm(vmid, node, running, options.identity(config), config)
