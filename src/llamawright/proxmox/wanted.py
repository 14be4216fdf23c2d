"""The VM that a host file describes, and how an existing one differs from it. Nothing here does I/O."""

import re
import shlex
from collections.abc import Mapping
from urllib.parse import quote

from llamawright.config.proxmox import ProxmoxSpec

Config = Mapping[str, str]

SYSTEM_DISK = "scsi0"
MIB_PER_UNIT = {"": 2**-20, "K": 2**-10, "M": 1, "G": 2**10, "T": 2**20}


def dns_name(name: str) -> str:
    """The VM's name, which cloud-init also makes the guest's host name."""
    return re.sub(r"[^a-z0-9]+", "-", name.lower())[:63].strip("-")


def creation(
    name: str, spec: ProxmoxSpec, *, identity: str, cores: int, image_volume: str, public_key: str
) -> dict[str, str | int | None]:
    """The parameters of the call that creates the VM, but for its id. None leaves one out."""
    keys = dict.fromkeys(key.strip() for key in (public_key, *spec.ssh_keys))
    return {
        "name": dns_name(name),
        "description": f"Made by llamawright, which knows it by the next line.\n\n{_mark(name, identity)}",
        "smbios1": f"uuid={identity}",
        "pool": spec.pool,
        "ostype": "l26",
        "onboot": 1,
        "agent": 1,
        "cpu": spec.cpu,
        "sockets": 1,
        "cores": cores,
        "memory": spec.memory,
        "balloon": 0,  # a balloon would push the model out of the guest's page cache
        "serial0": "socket",  # without one, cloud images can panic on the first boot after a resize
        "scsihw": "virtio-scsi-single",
        SYSTEM_DISK: f"{spec.storage}:0,import-from={image_volume},discard=on,iothread=1",
        "scsi1": f"{spec.storage}:cloudinit",
        "boot": f"order={SYSTEM_DISK}",
        "net0": _network_card(spec),
        "ipconfig0": _addressing(spec),
        "nameserver": " ".join(spec.nameservers) or None,
        "ciuser": spec.user,
        "sshkeys": quote("\n".join(keys), safe=""),  # Proxmox wants this on top of the form's encoding
    }


def identity(config: Config) -> str:
    return _properties(config.get("smbios1", "")).get("uuid", "")


def is_ours(name: str, config: Config) -> bool:
    """A clone inherits the notes but gets a new UUID, so the mark in its notes does not fit it."""
    marked = _mark(name, identity(config)) in config.get("description", "").split()
    return marked and config.get("template") != "1"


def disk_mib(config: Config) -> float | None:
    size = re.fullmatch(r"([\d.]+)([KMGT]?)", _properties(config.get(SYSTEM_DISK, "")).get("size", ""))
    return float(size[1]) * MIB_PER_UNIT[size[2]] if size else None


def size_text(mib: float) -> str:
    return f"{mib / 1024:.0f}G" if mib % 1024 == 0 else f"{mib:.0f}M"


def drift(spec: ProxmoxSpec, vmid: int, config: Config) -> list[str]:
    """Warnings about the differences that are left to the user."""
    cpu = config.get("cpu", "kvm64")
    cores = int(config.get("sockets", 1)) * int(config.get("cores", 1))
    memory = int(_properties(config.get("memory", "512"), "current")["current"])
    options = {}
    if _properties(cpu, "cputype") != _properties(spec.cpu, "cputype"):
        options[f"CPU type {cpu}"] = f"--cpu {shlex.quote(spec.cpu)}"
    if spec.cores not in (None, cores):
        options[f"{cores} cores"] = f"--sockets 1 --cores {spec.cores}"
    if memory != spec.memory:
        options[f"{size_text(memory)} of memory"] = f"--memory {spec.memory}"

    warnings = []
    if options:
        warnings.append(
            f"VM {vmid} has {', '.join(options)}, unlike its host file. To change that, run on the node: "
            f"qm set {vmid} {' '.join(options.values())} && qm reboot {vmid}"
        )
    if (disk := disk_mib(config)) and disk > spec.disk:
        warnings.append(f"Disks are never shrunk, so set `disk: {size_text(disk)}` to match VM {vmid}.")
    return warnings


def _mark(name: str, identity: str) -> str:
    return f"llamawright/{name}/{identity}"


def _network_card(spec: ProxmoxSpec) -> str:
    model = f"virtio={spec.mac}" if spec.mac else "virtio"
    return f"{model},bridge={spec.bridge}" + (f",tag={spec.vlan}" if spec.vlan else "")


def _addressing(spec: ProxmoxSpec) -> str:
    family = "6" if ":" in spec.address else ""
    routed = spec.gateway and spec.address != "dhcp"
    return f"ip{family}={spec.address}" + (f",gw{family}={spec.gateway}" if routed else "")


def _properties(text: str, default_key: str = "") -> dict[str, str]:
    """Parse `a,b=c`, where `a` is the value of the one key whose name may be left out."""
    parts = (part.partition("=") for part in text.split(",") if part)
    return dict((key, value) if equals else (default_key, key) for key, equals, value in parts)
