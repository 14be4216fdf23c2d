"""Working out the SSH login to a host."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from llamawright.agent.errors import Failure
from llamawright.config.host_file import HostFile
from llamawright.config.proxmox import USUAL_USER, ProxmoxSpec
from llamawright.remote.record import Record
from llamawright.remote.runner import NotSetUp, Unreachable
from llamawright.remote.ssh import Login

if TYPE_CHECKING:  # it is slow to import, and a plain SSH host never needs it
    from llamawright.proxmox.machine import Machine


def login_to(host: HostFile, record: Record, machine: Callable[[], "Machine"]) -> Login:
    """Return the login. `machine` is called only if Proxmox has to be asked."""
    spec = host.proxmox
    if spec is None:
        assert host.ssh
        return Login(host.ssh.address, host.ssh.key, record.pins)
    if spec.adopt:
        user = spec.user or ("root" if spec.is_container else None)
        key = spec.ssh_key
    elif record.ssh_key.exists():
        user = "root" if spec.is_container else spec.user or USUAL_USER
        key = record.ssh_key
    else:
        raise NotSetUp(
            f"{host.name} is not set up yet, or was set up from another machine.",
            f"Run `llamawright provision`, or copy {record.folder} from the machine that did.",
        )
    address = _address_of(host.name, spec, record.notes.address, machine)
    return Login(
        f"{user}@{address}" if user else address,
        key,
        record.pins,
        ours=not spec.adopt,
        vouch=lambda kind: machine().host_key(kind),
        may_have_new_keys=lambda: _is_a_new_instance(record, machine()),
    )


def note_the_instance(record: Record, machine: "Machine") -> None:
    """Remember what cloud-init knew the guest by when its host keys were pinned."""
    with suppress(Failure):  # the login has worked, and needs no Proxmox
        record.notes.instance_id = machine.instance_id()
        record.save()


def _is_a_new_instance(record: Record, machine: "Machine") -> bool:
    noted = record.notes.instance_id
    return noted is not None and machine.instance_id() not in (None, noted)


def _address_of(
    name: str, spec: ProxmoxSpec, last: str | None, machine: Callable[[], "Machine"]
) -> str:
    if spec.guest_address and (spec.hostname or last == spec.guest_address):
        return spec.guest_address
    # The host file may have a new address that the guest has not been given.
    fallback = last or spec.guest_address
    try:
        address = machine().address() or fallback
    except Failure:
        if not fallback:
            raise
        address = fallback
    if not address and spec.is_container:
        raise Unreachable(
            f"The container of {name} has no address.",
            "Check that it runs, and that its bridge has a DHCP server; or set `address`.",
        )
    if not address:
        raise Unreachable(
            f"No guest agent tells the address of {name}.",
            "Set `hostname`, or install qemu-guest-agent in the VM "
            "and enable it in the VM's options.",
        )
    return address
