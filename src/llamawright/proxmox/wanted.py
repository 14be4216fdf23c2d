"""The VM that a host file describes, and the mark by which we know ours. Nothing here does I/O."""

import re
from urllib.parse import quote

from llamawright.config.proxmox import USUAL_BRIDGE, USUAL_MEMORY, USUAL_USER, ProxmoxSpec
from llamawright.proxmox import options
from llamawright.proxmox.differences import Target, differences
from llamawright.proxmox.options import Config


def dns_name(name: str) -> str:
    """The VM's name, which cloud-init also makes the guest's host name."""
    return re.sub(r"[^a-z0-9]+", "-", name.lower())[:63].strip("-")


def from_image(name: str, target: Target, identity: str, image_volume: str, public_key: str) -> dict[str, str]:
    """The options of the call that creates the VM."""
    storage = target.spec.storage
    blank = {
        "name": dns_name(name),
        "smbios1": f"uuid={identity}",
        "ostype": "l26",
        "scsihw": "virtio-scsi-single",
        "scsi0": f"{storage}:0,import-from={image_volume},discard=on,iothread=1",
        "scsi1": f"{storage}:cloudinit",
        "boot": "order=scsi0",
    }
    return blank | made_ours(name, target, blank, public_key)


def made_ours(name: str, target: Target, config: Config, public_key: str) -> dict[str, str]:
    """What turns a blank VM, or a fresh clone, into the host file's."""
    spec = target.spec
    keys = dict.fromkeys(key.strip() for key in (public_key, *spec.ssh_keys))
    first = {
        "description": notes(name, options.identity(config)),
        "onboot": "1",
        "agent": "1",
        "cpu": target.cpu,
        "sockets": "1",
        "cores": str(spec.cores or target.node.cores),
        "memory": str(spec.memory or USUAL_MEMORY),
        "serial0": "socket",  # without one, cloud images can panic on the first boot after a resize
        "net0": _network_card(spec, spec.mac or options.mac(config)),
        "ciuser": spec.user or USUAL_USER,
        "sshkeys": quote("\n".join(keys), safe=""),  # Proxmox wants this on top of the form's encoding
    }
    if not options.has_cloud_init(config):
        first[options.free_slot(config, "scsi")] = f"{spec.storage}:cloudinit"
    if spec.vendor_data:
        first["cicustom"] = f"vendor={spec.vendor_data}"
    for change in differences(target, {**config, **first}):
        first |= change.options
    return first


def notes(name: str, identity: str) -> str:
    return f"Made by llamawright, which knows it by the next line.\n\n{_mark(name, identity)}"


def clone_identity(vmid: int) -> str:
    """A clone's UUID is not known until it exists, so at first its mark holds its id."""
    return f"clone-{vmid}"


def is_fresh_clone(name: str, vmid: int, config: Config) -> bool:
    return _bears(config, _mark(name, clone_identity(vmid)))


def is_ours(name: str, vmid: int, config: Config) -> bool:
    """A clone of our VM inherits the notes but gets a new UUID, so the mark in its notes does not fit it."""
    return _bears(config, _mark(name, options.identity(config))) or is_fresh_clone(name, vmid, config)


def _bears(config: Config, mark: str) -> bool:
    return mark in config.get("description", "").split() and config.get("template") != "1"


def _mark(name: str, identity: str) -> str:
    return f"llamawright/{name}/{identity}"


def _network_card(spec: ProxmoxSpec, mac: str) -> str:
    return f"{f'virtio={mac}' if mac else 'virtio'},bridge={spec.bridge or USUAL_BRIDGE}"
