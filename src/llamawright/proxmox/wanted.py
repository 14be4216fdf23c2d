"""The guest that a host file describes, and the mark by which we know ours.

Nothing here does I/O.
"""

import math
import re
from urllib.parse import quote

from llamawright.config.proxmox import USUAL_BRIDGE, USUAL_MEMORY, USUAL_USER, ProxmoxSpec
from llamawright.proxmox import container_differences, network, options
from llamawright.proxmox.changes import Target, changed_by, edited, options_of
from llamawright.proxmox.differences import differences
from llamawright.proxmox.options import GIB, Config, joined, properties

LONGEST_DNS_LABEL = 63
# What a clone must not inherit: it would become our login's password, or route nowhere.
THE_TEMPLATES_OWN = ("cipassword", "ipconfig0")
OPTIONS_OF_A_CARD = ("tag", "trunks", "firewall", "mtu", "queues", "rate")


def dns_name(name: str) -> str:
    """The VM's name, which cloud-init also makes the guest's host name."""
    label = re.sub(r"[^a-z0-9]+", "-", name.lower())
    return label[:LONGEST_DNS_LABEL].strip("-")


def from_image(
    name: str, target: Target, identity: str, image_volume: str, public_key: str, qcow2: bool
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
    if qcow2:
        blank["scsi0"] += ",format=qcow2"
    return edited(blank, initial_options(name, target, blank, public_key))


def container(name: str, target: Target, mac: str, volume: str, public_key: str) -> dict[str, str]:
    """The options of the call that creates the container."""
    spec = target.spec
    blank = {
        "hostname": dns_name(name),
        "description": notes(name, mac),
        "ostemplate": volume,
        "rootfs": f"{spec.storage}:{math.ceil((spec.disk_wanted or 0) / GIB)}",
        "unprivileged": "1",  # not the default before Proxmox 9
        "features": "nesting=1",  # for systemd, and the units' sandbox
        "memory": str(spec.memory or USUAL_MEMORY),
        "swap": "0",
        "onboot": "1",
        "net0": f"name=eth0,bridge={USUAL_BRIDGE},hwaddr={mac},type=veth",
        "ssh-public-keys": _keys(spec, public_key),
    }
    return changed_by(container_differences.differences(target, blank), blank)


def initial_options(
    name: str, target: Target, config: Config, public_key: str
) -> dict[str, str | None]:
    """The options that turn a blank VM, or a fresh clone, into the host file's."""
    spec = target.spec
    initial: dict[str, str | None] = {key: None for key in THE_TEMPLATES_OWN if key in config}
    initial |= {
        "description": notes(name, options.identity(config)),
        "onboot": "1",
        "agent": "1",
        "cpu": target.cpu,
        "sockets": "1",
        "cores": str(spec.cores or target.node.cores),
        "memory": str(spec.memory or USUAL_MEMORY),
        # Without a serial port, cloud images can panic on the first boot after a resize.
        "serial0": "socket",
        "net0": joined(network_card(spec, config)),
        "ciuser": spec.user or USUAL_USER,
        # Proxmox wants this on top of the form's encoding.
        "sshkeys": quote(_keys(spec, public_key), safe=""),
    }
    if not options.has_cloud_init(config):
        initial[options.free_slot(config, "scsi")] = f"{spec.storage}:cloudinit"
    if spec.vendor_data:
        initial["cicustom"] = f"vendor={spec.vendor_data}"
    remaining = differences(target, edited(config, initial))
    return initial | options_of(remaining)


def network_card(spec: ProxmoxSpec, template: Config) -> dict[str, str]:
    """A new VM's card, with the options of the template's, if there is one."""
    mac = spec.mac or options.mac(template)
    card = {"virtio": mac} if mac else {"": "virtio"}
    card["bridge"] = USUAL_BRIDGE
    theirs = properties(template.get("net0", ""))
    card |= {key: theirs[key] for key in OPTIONS_OF_A_CARD if key in theirs}
    return network.plugged_in(spec, card)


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


def is_our_disk(spec: ProxmoxSpec, option: str, config: Config) -> bool:
    """Whether it is one of the disks that a new guest gets. Of a clone's, only one is sure."""
    system_disk = options.system_disk(config) if spec.template else "scsi0"
    is_usual = option in (system_disk, "rootfs", "efidisk0", "tpmstate0")
    return is_usual or "-cloudinit" in config[option]


def _has_mark(config: Config, mark: str) -> bool:
    return mark in config.get("description", "").split() and not options.is_template(config)


def _mark(name: str, identity: str) -> str:
    return f"llamawright/{name}/{identity}"


def _keys(spec: ProxmoxSpec, public_key: str) -> str:
    """The lines of authorized_keys. Proxmox puts them into YAML unquoted, so comments are tamed."""
    lines = []
    for key in (public_key, *spec.ssh_keys):
        words = key.split()
        comment = [re.sub(r"[:#]|[^!-~]", "", word) for word in words[2:]]
        lines.append(" ".join(filter(None, [*words[:2], *comment])))
    return "\n".join(dict.fromkeys(lines))
