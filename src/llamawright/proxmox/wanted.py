"""The VM that a host file describes, and the mark by which we know ours.

Nothing here does I/O.
"""

import re
from urllib.parse import quote

from llamawright.config.proxmox import USUAL_BRIDGE, USUAL_MEMORY, USUAL_USER, ProxmoxSpec
from llamawright.proxmox import options
from llamawright.proxmox.differences import Target, differences, options_of
from llamawright.proxmox.options import Config

LONGEST_DNS_LABEL = 63


def dns_name(name: str) -> str:
    """The VM's name, which cloud-init also makes the guest's host name."""
    label = re.sub(r"[^a-z0-9]+", "-", name.lower())
    return label[:LONGEST_DNS_LABEL].strip("-")


def from_image(
    name: str, target: Target, identity: str, image_volume: str, public_key: str
) -> dict[str, str]:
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
    return blank | initial_options(name, target, blank, public_key)


def initial_options(name: str, target: Target, config: Config, public_key: str) -> dict[str, str]:
    """The options that turn a blank VM, or a fresh clone, into the host file's."""
    spec = target.spec
    keys = dict.fromkeys(key.strip() for key in (public_key, *spec.ssh_keys))
    initial = {
        "description": notes(name, options.identity(config)),
        "onboot": "1",
        "agent": "1",
        "cpu": target.cpu,
        "sockets": "1",
        "cores": str(spec.cores or target.node.cores),
        "memory": str(spec.memory or USUAL_MEMORY),
        # Without a serial port, cloud images can panic on the first boot after a resize.
        "serial0": "socket",
        "net0": _network_card(spec, spec.mac or options.mac(config)),
        "ciuser": spec.user or USUAL_USER,
        # Proxmox wants this on top of the form's encoding.
        "sshkeys": quote("\n".join(keys), safe=""),
    }
    if not options.has_cloud_init(config):
        initial[options.free_slot(config, "scsi")] = f"{spec.storage}:cloudinit"
    if spec.vendor_data:
        initial["cicustom"] = f"vendor={spec.vendor_data}"
    remaining = differences(target, {**config, **initial})
    return initial | options_of(remaining)


def notes(name: str, identity: str) -> str:
    """The VM's description, which holds our mark."""
    return f"Made by llamawright, which knows it by the next line.\n\n{_mark(name, identity)}"


def clone_identity(vmid: int) -> str:
    """What a clone's mark holds at first, since its UUID is not known until it exists."""
    return f"clone-{vmid}"


def is_fresh_clone(name: str, vmid: int, config: Config) -> bool:
    """Whether we cloned the VM for this host, and have yet to set it up."""
    return _has_mark(config, _mark(name, clone_identity(vmid)))


def is_ours(name: str, vmid: int, config: Config) -> bool:
    """Whether we made the VM for this host.

    A clone of our VM inherits the notes but gets a new UUID, so the mark does not fit it.
    """
    mark = _mark(name, options.identity(config))
    return _has_mark(config, mark) or is_fresh_clone(name, vmid, config)


def _has_mark(config: Config, mark: str) -> bool:
    return mark in config.get("description", "").split() and not options.is_template(config)


def _mark(name: str, identity: str) -> str:
    return f"llamawright/{name}/{identity}"


def _network_card(spec: ProxmoxSpec, mac: str) -> str:
    model = f"virtio={mac}" if mac else "virtio"
    return f"{model},bridge={spec.bridge or USUAL_BRIDGE}"
