"""Looking over every guest that a token can see, through the API alone."""

from llamawright.agent.doctor.findings import Diagnosis
from llamawright.agent.errors import Failure
from llamawright.config.proxmox import ProxmoxSpec
from llamawright.proxmox import inventory, node, options, privileges, slowness
from llamawright.proxmox.client import Client
from llamawright.proxmox.inventory import Guest


def diagnose(spec: ProxmoxSpec) -> Diagnosis:
    client = Client(spec)
    guests = sorted(inventory.listed(client), key=lambda guest: guest.vmid)
    if not guests:
        privileges.require(client, spec.token_id, privileges.to_examine())
        raise Failure(f"Proxmox at {spec.api} has no VM and no container.")
    diagnosis = Diagnosis()
    for name in sorted({guest.node for guest in guests}):
        try:
            _examine(client, name, [guest for guest in guests if guest.node == name], diagnosis)
        except Failure as failure:
            diagnosis.unchecked.append(f"The guests on {name}: {failure}")
    if not diagnosis.servers:
        privileges.require(client, spec.token_id, privileges.to_examine())
        raise Failure("\n  ".join(["No guest could be examined.", *diagnosis.unchecked]))
    if not privileges.holds(client, "/vms", "VM.Audit"):
        diagnosis.unchecked.append("Other guests, and their cores: that takes VM.Audit on /vms.")
    diagnosis.sort()
    return diagnosis


def _examine(client: Client, name: str, listed: list[Guest], diagnosis: Diagnosis) -> None:
    hardware = node.hardware(client, name)
    read = [inventory.read(client, name, guest.vmid, guest.kind) for guest in listed]
    guests = [guest for guest in read if not options.is_template(guest.config)]
    for guest in guests:
        diagnosis.servers.append(guest.title)
        diagnosis.findings += slowness.findings(guest, hardware, guests)
