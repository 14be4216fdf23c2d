"""Finding our VM among the cluster's guests, and telling it from everyone else's."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from llamawright.agent.errors import BadInput
from llamawright.config.proxmox import ProxmoxSpec
from llamawright.proxmox import options, wanted
from llamawright.proxmox.client import Client, Refused, Unreachable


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
    rival: Guest | None = None  # with none of ours: somebody else's, with the name or id that we want


def survey(client: Client, name: str, spec: ProxmoxSpec, last_id: int | None = None) -> Survey:
    """`last_id` is the id that it had. A node that is down lists no names, and we must not make a second VM."""

    def competes(guest: Guest) -> bool:
        return guest.vmid == spec.vmid or guest.name.lower() == wanted.dns_name(name)

    guests = _listed(client)
    likely = [guest for guest in guests if competes(guest) or guest.vmid == last_id]
    seen = list(_inspect(client, likely, vital_nodes={guest.node for guest in guests}))
    ours = [guest for guest in seen if wanted.is_ours(name, guest.vmid, guest.config)]
    if ours:
        return Survey(_choose(client, name, spec, ours))

    # It may be too new to be listed by name, or have been renamed.
    others = [guest for guest in guests if guest not in likely]
    others.sort(key=lambda guest: (guest.node != spec.node, bool(guest.name)))
    for guest in _inspect(client, others, vital_nodes={spec.node}):
        if wanted.is_ours(name, guest.vmid, guest.config):
            return Survey(_choose(client, name, spec, [guest]))
        seen.append(guest)
    return Survey(None, next(filter(competes, seen), None))


def by_id(client: Client, vmid: int) -> Vm | None:
    guest = next((each for each in _listed(client) if each.vmid == vmid), None)
    if guest and not guest.is_vm:
        raise BadInput(f"{vmid} is a container, which already sees the node's whole CPU.", "Reach it with `ssh:`.")
    return read(client, guest.node, vmid) if guest else None


def pending_options(client: Client, vm: Vm) -> dict[str, str | None]:
    """What waits for the next start. None is an option that will be removed."""
    waiting = [entry for entry in client.get(f"{vm.path}/pending") if "pending" in entry or entry.get("delete")]
    return {entry["key"]: None if entry.get("delete") else str(entry["pending"]) for entry in waiting}


def read(client: Client, node: str, vmid: int) -> Vm:
    return _with_status(client, node, vmid, _config(client, node, vmid))


def rivalry(name: str, spec: ProxmoxSpec, rival: Guest) -> BadInput:
    kind = "VM" if rival.is_vm else "Container"
    if rival.vmid == spec.vmid:
        shared, fix = "id", "Choose another `vmid`, or leave it out"
    else:
        shared, fix = f"name ({rival.name})", "Rename it or the host file"
    return BadInput(
        f"{kind} {rival.vmid} on {rival.node} has the {shared} that {name} asks for, but llamawright "
        f"did not make it for {name} and will not touch it.",
        f"{fix}. To use that machine, set `vmid: {rival.vmid}` and `adopt: true`, or reach it with `ssh:`.",
    )


def _listed(client: Client) -> list[Guest]:
    return [
        Guest(int(entry["vmid"]), entry["node"], entry["type"] == "qemu", entry.get("name", ""))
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
                if "does not exist" not in refusal.reason:  # deleted since it was listed
                    raise
            else:
                yield replace(guest, name=config.get("name", ""), config=config)


def _choose(client: Client, name: str, spec: ProxmoxSpec, marked: list[Guest]) -> Vm:
    """A backup restored under a new id bears the mark as well, and then `vmid` has to decide."""
    chosen = [guest for guest in marked if spec.vmid in (None, guest.vmid)]
    if len(chosen) != 1:
        ids = " or ".join(str(vmid) for vmid in sorted(guest.vmid for guest in marked))
        problem = "the host file does not say which" if chosen else f"the host file says {spec.vmid}"
        raise BadInput(f"The VM made for {name} has the id {ids}, but {problem}.", f"Set `vmid` to {ids}.")
    return _with_status(client, chosen[0].node, chosen[0].vmid, chosen[0].config)


def _config(client: Client, node: str, vmid: int) -> options.Config:
    # Without `current`, changes that wait for a restart are shown as if they had been made.
    config = client.get(f"/nodes/{node}/qemu/{vmid}/config", current=1)
    return {key: str(value) for key, value in config.items()}


def _with_status(client: Client, node: str, vmid: int, config: options.Config) -> Vm:
    status = client.get(f"/nodes/{node}/qemu/{vmid}/status/current")
    return Vm(vmid, node, status["status"] == "running", options.identity(config), config)
