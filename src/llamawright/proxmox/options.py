"""Reading a guest's options as Proxmox stores them. Nothing here does I/O."""

import re
from collections.abc import Mapping
from itertools import count

Config = Mapping[str, str]

GIB = 1024  # sizes are in MiB
MIB_PER_UNIT = {"": 2**-20, "K": 2**-10, "M": 1, "G": 2**10, "T": 2**20}
DRIVE = re.compile(r"(scsi|virtio|sata|ide)\d+")
DISK = re.compile(rf"{DRIVE.pattern}|(efidisk|tpmstate|mp|unused)\d+|rootfs")
MAC = re.compile(r"([0-9A-Fa-f]{2}:){5}[0-9A-Fa-f]{2}")


def properties(text: str, default_key: str = "") -> dict[str, str]:
    """Parse `a,b=c`, where `a` is the value of the one key whose name may be left out."""
    values = {}
    for part in text.split(","):
        key, equals, value = part.partition("=")
        if equals:
            values[key] = value
        elif part:
            values[default_key] = part
    return values


def joined(values: Config, default_key: str = "") -> str:
    """Write what `properties` parses."""
    parts = [value if key == default_key else f"{key}={value}" for key, value in values.items()]
    return ",".join(parts)


def identity(config: Config) -> str:
    """What a clone of the guest does not share: a VM's SMBIOS UUID, or a container's MAC."""
    if is_container(config):
        return mac(config)
    return properties(config.get("smbios1", "")).get("uuid", "")


def is_container(config: Config) -> bool:
    return "rootfs" in config


def name(config: Config) -> str:
    return config.get("name") or config.get("hostname", "")


def is_template(config: Config) -> bool:
    return config.get("template") == "1"


def cpu(config: Config) -> dict[str, str]:
    unless_set = "host" if is_container(config) else "kvm64"
    return {"cputype": unless_set} | properties(config.get("cpu", ""), "cputype")


def sockets(config: Config) -> int:
    return int(config.get("sockets", 1))


def cores_per_socket(config: Config) -> int:
    return int(config.get("cores", 1))


def cores(config: Config) -> int:
    """The cores over all sockets."""
    return sockets(config) * cores_per_socket(config)


def cpu_limit(config: Config) -> float:
    """The guest's quota of CPU time, in cores, or 0 for none. It cannot be seen from inside."""
    return float(config.get("cpulimit", 0))


def numbered(config: Config, kind: str) -> list[dict[str, str]]:
    """The properties of each option of that kind, such as `net0` and `net1`."""
    keys = [key for key in sorted(config) if re.fullmatch(rf"{kind}\d+", key)]
    return [properties(config[key]) for key in keys]


def memory(config: Config) -> int:
    return int(properties(config.get("memory", "512"), "current")["current"])


def mac(config: Config) -> str:
    match = MAC.search(config.get("net0", ""))
    return match[0].upper() if match else ""


def has_guest_agent(config: Config) -> bool:
    agent = properties(config.get("agent", ""), "enabled")
    return agent.get("enabled") in ("1", "on", "yes", "true")


def has_cloud_init(config: Config) -> bool:
    return any(DRIVE.fullmatch(key) and "cloudinit" in value for key, value in config.items())


def takes_an_address(config: Config) -> bool:
    """Whether Proxmox has a way to give the guest an address."""
    return has_cloud_init(config) or is_container(config)


def static_address(config: Config) -> str | None:
    """The address that Proxmox gives the guest, IPv4 for choice, without its prefix length."""
    if not takes_an_address(config):
        return None
    addressing = properties(config.get("net0" if is_container(config) else "ipconfig0", ""))
    for key in ("ip", "ip6"):
        address, slash, _ = addressing.get(key, "").partition("/")
        if slash:  # `dhcp` and `auto` have none
            return address
    return None


def system_disk(config: Config) -> str | None:
    """The option that holds the disk that the VM boots from, or else its first disk."""
    if is_container(config):
        return "rootfs"
    boot_order = properties(config.get("boot", "")).get("order", "").split(";")
    for key in (*boot_order, config.get("bootdisk", ""), *sorted(config)):
        if DRIVE.fullmatch(key) and key in config and "media=cdrom" not in config[key]:
            return key
    return None


def owned_disks(config: Config, vmid: int) -> dict[str, str]:
    """Describe, by option, each disk that Proxmox would delete with the guest.

    It goes by a volume's name, so a device, a bind mount or another guest's volume stays.
    """
    disks = {}
    for key in filter(DISK.fullmatch, sorted(config)):
        disk = properties(config[key], "file")
        volume = disk.get("file") or disk.get("volume", "")
        if re.match(rf"[\w.-]+:(.*/)?({vmid}/|(vm|subvol)-{vmid}-)", volume):
            disks[key] = f"{key} ({', '.join(filter(None, [volume, disk.get('size')]))})"
    return disks


def disk_mib(config: Config) -> float | None:
    """The size of the system disk, if it is known."""
    size = re.fullmatch(r"([\d.]+)([KMGT]?)", _system_disk_properties(config).get("size", ""))
    if not size:
        return None
    number, unit = size.groups()
    return float(number) * MIB_PER_UNIT[unit]


def disk_storage(config: Config) -> str:
    """The storage that holds the system disk."""
    volume = _system_disk_properties(config).get("file", "")
    return volume.partition(":")[0]


def disk_is_qcow2(config: Config) -> bool:
    disk = _system_disk_properties(config)
    return disk.get("format") == "qcow2" or disk.get("file", "").endswith(".qcow2")


def free_slot(config: Config, kind: str) -> str:
    """The first numbered option of that kind, such as `scsi2`, that the VM does not have."""
    slots = (f"{kind}{number}" for number in count())
    return next(slot for slot in slots if slot not in config)


def size_text(mib: float) -> str:
    return f"{mib / GIB:.0f}G" if mib % GIB == 0 else f"{mib:.0f}M"


def round_down_to_gib(mib: int) -> int:
    return mib // GIB * GIB


def _system_disk_properties(config: Config) -> dict[str, str]:
    disk = system_disk(config)
    return properties(config[disk], "file") if disk else {}
