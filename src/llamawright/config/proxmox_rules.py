"""The rules of a host file's `proxmox` block that no single value's declaration can state."""

import ipaddress

from llamawright.config.document import Document
from llamawright.config.proxmox import ProxmoxSpec, devices_of
from llamawright.config.scalars import parses

ONLY_FOR_A_VM = (
    *("template", "vendor_data", "sockets", "numa_bind"),
    *("affinity", "hugepages", "balloon"),
)


def check_proxmox(spec: ProxmoxSpec, document: Document) -> None:
    _check_vm(spec, document)
    _check_vm_network(spec, document)
    if spec.is_container:
        _check_container(spec, document)


def _check_container(spec: ProxmoxSpec, document: Document) -> None:
    def complain(key: str, cause: str, fix: str) -> None:
        document.complain(("proxmox", key), cause, fix)

    for key in ONLY_FOR_A_VM:
        if getattr(spec, key):
            complain(key, "a container has no such setting.", "Remove it, or set `kind: vm`.")
    if spec.cpu != "host":
        complain("cpu", "a container always sees its node's whole CPU.", "Remove it.")
    if spec.user not in (None, "root") and not spec.adopt:
        complain("user", "Proxmox gives a new container's keys to root.", "Remove it.")
    for name in spec.gpus:
        if not devices_of(name):
            fix = "Write intel, amd or nvidia, or a device: renderD129, nvidia1, kfd."
            complain("gpus", f"`{name}` is no card of the node's; mappings are for VMs.", fix)


def _check_vm(vm: ProxmoxSpec, document: Document) -> None:
    if vm.adopt and (not vm.vmid or vm.template):
        cause = "an adopted VM has a `vmid`, and no `template`."
        document.complain(("proxmox", "adopt"), cause, "Give the id of the VM that you have.")
    if vm.cores and vm.sockets and vm.cores % vm.sockets:
        cause = f"{vm.cores} cores cannot be shared equally among them."
        document.complain(("proxmox", "sockets"), cause, "Change one of the two.")


def _check_vm_network(vm: ProxmoxSpec, document: Document) -> None:
    def complain(key: str, cause: str, fix: str) -> None:
        document.complain(("proxmox", key), cause, fix)

    if vm.address is None:
        if not vm.adopt:
            fix = "Give the new VM's address, such as 10.0.0.5/24, or `dhcp`."
            complain("address", "this is required.", fix)
    elif vm.address == "dhcp":
        may_have_agent = vm.adopt or vm.template or vm.image_url or vm.vendor_data
        if vm.gateway or not (vm.hostname or may_have_agent or vm.is_container):
            fix = "Name where the VM will answer: a stock image has no guest agent to tell it."
            complain("address", "`dhcp` needs `hostname`, and no `gateway`.", fix)
    elif "/" not in vm.address or not parses(ipaddress.ip_interface, vm.address):
        cause = f"`{vm.address}` is not an address with a prefix length."
        complain("address", cause, "For example: 10.0.0.5/24")
    elif vm.gateway:
        same_version = (":" in vm.gateway) == (":" in vm.address)
        if not same_version or not parses(ipaddress.ip_address, vm.gateway):
            cause = f"`{vm.gateway}` is not an address of the same kind."
            complain("gateway", cause, "For example: 10.0.0.1")
    for server in vm.nameservers:
        if not parses(ipaddress.ip_address, server):
            complain("nameservers", f"`{server}` is not an IP address.", "For example: 10.0.0.1")
