"""The cloud-init drive that Proxmox generates from a VM's options."""

import hashlib
import ipaddress
import subprocess
from pathlib import Path

import yaml

from tests.lab.pve.cluster import SimulatedVm


def write_drive(vm: SimulatedVm, drive: Path) -> None:
    user = {
        "hostname": vm.config["name"],
        "manage_etc_hosts": True,
        "user": vm.user,
        "ssh_authorized_keys": vm.ssh_keys,
        "chpasswd": {"expire": False},
        "users": ["default"],
        "package_upgrade": True,
    }
    address = ipaddress.ip_interface(vm.address)
    subnet = {"type": "static", "address": str(address.ip), "netmask": str(address.netmask), "gateway": vm.gateway}
    card = {"type": "physical", "name": "eth0", "mac_address": vm.mac.lower(), "subnets": [subnet]}
    files = {
        "user-data": f"#cloud-config\n{yaml.safe_dump(user)}",
        "network-config": yaml.safe_dump({"version": 1, "config": [card]}),
    }
    # So any change to either makes the next boot a first boot.
    files["meta-data"] = f"instance-id: {hashlib.sha1(''.join(files.values()).encode()).hexdigest()}\n"
    folder = drive.with_suffix("")
    folder.mkdir(exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text)
    subprocess.run(["genisoimage", "-quiet", "-R", "-V", "cidata", "-o", drive, folder], check=True)
