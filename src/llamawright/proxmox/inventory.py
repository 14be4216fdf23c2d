"""Finding our VM among the cluster's guests, and telling it from everyone else's."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from llamawright.agent.errors import BadInput, Failure
from llamawright.config.proxmox import ProxmoxSpec
from llamawright.proxmox import options, wanted
from llamawright.proxmox.client import Client, Unreachable
from llamawright.proxmox.kinds import BY_API_NAME, VM, Kind, kind_of
from llamawright.proxmox.refusals import Reason, Refused


@dataclass(frozen=True)
class Vm:
    """A VM or a container: Proxmox keeps both under one series of ids, and calls both so."""

    vmid: int
    node: str
    running: bool
    identity: str  # ids and names are reused, and this is not
    config: options.Config = field(compare=False, repr=False)
    kind: Kind = VM
    ha_state: str | None = None  # None unless the cluster's HA manager starts and stops it
    halted_as: str | None = None  # QEMU's word for why a running VM's CPUs stand still

    @property
    def path(self) -> str:
        return _path(self.node, self.kind, self.vmid)

    @property
    def label(self) -> str:
        return f"{self.kind.noun} {self.vmid}"

    @property
    def title(self) -> str:
        return f"{self.label} ({options.name(self.config)})"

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
        if self.kind is not VM:  # the node looks inside
            return True
        return self.static_address is not None or options.has_guest_agent(self.config)


@dataclass(frozen=True)
class Guest:
    """A VM or a container, as the cluster lists it."""

    vmid: int
    node: str
    kind: Kind
    name: str  # empty for the first seconds of its life
    config: options.Config = field(default_factory=dict)


@dataclass(frozen=True)
class Survey:
    ours: Vm | None
    # If none is ours: somebody else's guest with the name or id that we want.
    rival: Guest | None = None


def survey(client: Client, name: str, spec: ProxmoxSpec, last_id: int | None = None) -> Survey:
    """Look for the VM that we made for this host, among the likely guests first.

    `last_id` is the id that it had. A node that is down lists no names, so a guest there may be
    ours, unless `vmid` says otherwise. We must not make a second VM.
    """

    def competes(guest: Guest) -> bool:
        return guest.vmid == spec.vmid or guest.name.lower() == wanted.dns_name(name)

    guests = listed(client)
    likely = [guest for guest in guests if competes(guest) or guest.vmid == last_id]
    seen = list(_inspect(client, likely, vital=True))
    ours = [guest for guest in seen if wanted.is_ours(name, guest.vmid, guest.config)]
    if ours:
        return Survey(ours=_choose(client, name, spec, ours))

    # It may be too new to be listed by name, or have been renamed.
    # Those on the host file's node go first, and of them the nameless.
    others = [guest for guest in guests if guest not in likely]
    others.sort(key=lambda guest: (guest.node != spec.node, bool(guest.name)))
    for guest in _inspect(client, others, vital=not spec.vmid):
        if wanted.is_ours(name, guest.vmid, guest.config):
            return Survey(ours=_choose(client, name, spec, [guest]))
        seen.append(guest)
    rival = next(filter(competes, seen), None)
    return Survey(ours=None, rival=rival)


def by_id(client: Client, vmid: int) -> Vm | None:
    """The guest or template with that id, whoever made it."""
    guest = next((guest for guest in listed(client) if guest.vmid == vmid), None)
    return read(client, guest.node, vmid, guest.kind) if guest else None


def check_kind(vm: Vm, spec: ProxmoxSpec) -> None:
    if vm.kind is not kind_of(spec):
        raise BadInput(
            f"{vm.vmid} is a {vm.kind.noun}, and the host file has `kind: {spec.kind}`.",
            f"Set `kind: {vm.kind.setting}`. One kind cannot be turned into the other.",
        )


def pending_options(client: Client, vm: Vm) -> dict[str, str | None]:
    """The options that wait for the next start. None is an option that will be removed."""
    pending: dict[str, str | None] = {}
    for entry in client.get(f"{vm.path}/pending"):
        if entry.get("delete"):
            pending[entry["key"]] = None
        elif "pending" in entry:
            pending[entry["key"]] = str(entry["pending"])
    return pending


def read(client: Client, node: str, vmid: int, kind: Kind = VM) -> Vm:
    guest = Guest(vmid, node, kind, name="")
    return _with_status(client, _with_config(client, guest))


def check_not_halted(vm: Vm) -> None:
    """Refuse a paused VM, which Proxmox lists as running but will not shut down."""
    if vm.halted_as:
        raise Failure(
            f"{vm.title} is not running its CPUs: QEMU says `{vm.halted_as}`.",
            "If that is `io-error`, its storage is full or broken: see to that first. "
            f"Then run on {vm.node}: qm resume {vm.vmid}",
        )


def check_unlocked(vm: Vm, action: str) -> None:
    """Refuse to act on a locked VM, as Proxmox would after we had stopped it."""
    if lock := vm.config.get("lock"):
        raise Refused(action, f"{vm.kind.noun} is locked ({lock})")


def rival_failure(name: str, spec: ProxmoxSpec, rival: Guest) -> BadInput:
    """Say that somebody else's guest has the id or the name that this host asks for."""
    kind = "VM" if rival.kind is VM else "Container"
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


def listed(client: Client) -> list[Guest]:
    """The guests that the token may see."""
    return [
        Guest(
            vmid=int(entry["vmid"]),
            node=entry["node"],
            kind=BY_API_NAME[entry["type"]],
            name=entry.get("name", ""),
        )
        for entry in client.get("/cluster/resources", type="vm")
    ]


def _inspect(client: Client, guests: Iterable[Guest], vital: bool) -> Iterator[Guest]:
    """Add each guest's configuration. If they are vital, one that cannot be read fails last."""
    down: dict[str, str] = {}
    for guest in guests:
        if guest.node in down:
            continue
        try:
            inspected = _with_config(client, guest)
        except Unreachable as silence:
            label = f"{guest.kind.noun} {guest.vmid} on {guest.node}"
            down[guest.node] = f"This host may be {label}, which cannot be read. {silence.cause}"
        except Refused as refusal:
            if not refusal.because(Reason.NO_SUCH_VM):  # deleted since it was listed
                raise
        else:
            yield inspected
    if down and vital:
        fix = "Bring that node back. If this host has never had a guest, set `vmid` to a free id."
        raise Unreachable("\n".join(down.values()), fix)


def _choose(client: Client, name: str, spec: ProxmoxSpec, marked: list[Guest]) -> Vm:
    """Pick our VM from the guests that bear our mark.

    A backup restored under a new id bears the mark as well, and then `vmid` has to decide.
    """
    matching = [guest for guest in marked if spec.vmid in (None, guest.vmid)]
    if len(matching) == 1:
        [guest] = matching
        return _with_status(client, guest)
    vmids = sorted(guest.vmid for guest in marked)
    ids = " or ".join(map(str, vmids))
    problem = "does not say which" if matching else f"says {spec.vmid}"
    raise BadInput(
        f"The {marked[0].kind.noun} made for {name} has the id {ids}, but the host file {problem}.",
        f"Set `vmid` to {ids}.",
    )


def _path(node: str, kind: Kind, vmid: int) -> str:
    return f"/nodes/{node}/{kind.api}/{vmid}"


def _with_config(client: Client, guest: Guest) -> Guest:
    # Without `current`, changes that wait for a restart are shown as if they had been made.
    given = client.get(f"{_path(guest.node, guest.kind, guest.vmid)}/config", current=1)
    config = {key: str(value) for key, value in given.items()}
    return replace(guest, name=options.name(config), config=config)


def _with_status(client: Client, guest: Guest) -> Vm:
    status = client.get(f"{_path(guest.node, guest.kind, guest.vmid)}/status/current")
    ha = status.get("ha", {})
    cpus = status.get("qmpstatus", status["status"])
    return Vm(
        vmid=guest.vmid,
        node=guest.node,
        running=status["status"] == "running",
        identity=options.identity(guest.config),
        config=guest.config,
        kind=guest.kind,
        ha_state=ha.get("state", "") if ha.get("managed") else None,
        halted_as=cpus if cpus != status["status"] else None,
    )
