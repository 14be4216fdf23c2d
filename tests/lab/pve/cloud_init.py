"""The cloud-init drive that Proxmox generates from a VM's options."""

import hashlib
import ipaddress
import subprocess
from pathlib import Path

import yaml

from tests.lab.pve.cluster import SimulatedVm

FILE_NAMES = {"user": "user-data", "network": "network-config", "meta": "meta-data"}


def files_of(vm: SimulatedVm, node_dns: dict[str, str]) -> dict[str, str]:
    settings = {
        "hostname": vm.config["name"],
        "manage_etc_hosts": True,
        "user": vm.user,
        "chpasswd": {"expire": False},
        "users": ["default"],
        "package_upgrade": True,
    }
    keys = "".join(f"  - {key}\n" for key in vm.ssh_keys)  # unquoted, as Proxmox writes them
    user = f"#cloud-config\n{yaml.safe_dump(settings)}ssh_authorized_keys:\n{keys}"
    card = {"type": "physical", "name": "eth0", "mac_address": vm.mac.lower(), "subnets": [_subnet(vm)]}
    entries = [card]
    if node_dns:
        servers = vm.config.get("nameserver", node_dns["dns1"]).split()
        entries.append({"type": "nameserver", "address": servers, "search": [node_dns["search"]]})
    network = yaml.safe_dump({"version": 1, "config": entries})
    # So any change to either makes the next boot a first boot.
    meta = f"instance-id: {hashlib.sha1((user + network).encode()).hexdigest()}\n"
    return {"user": user, "network": network, "meta": meta}


def write_drive(vm: SimulatedVm, drive: Path) -> None:
    folder = drive.with_suffix("")
    folder.mkdir(exist_ok=True)
    for kind, text in files_of(vm, node_dns={}).items():  # the lab has no DNS
        (folder / FILE_NAMES[kind]).write_text(text)
    subprocess.run(["genisoimage", "-quiet", "-R", "-V", "cidata", "-o", drive, folder], check=True)


def _subnet(vm: SimulatedVm) -> dict[str, str | None]:
    if vm.address in (None, "dhcp"):
        return {"type": "dhcp4"}
    address = ipaddress.ip_interface(vm.address)
    return {"type": "static", "address": str(address.ip), "netmask": str(address.netmask), "gateway": vm.gateway}
