"""Reading a VM's options as Proxmox stores them. Nothing here does I/O."""

import re
from collections.abc import Mapping
from itertools import count

Config = Mapping[str, str]

MIB_PER_UNIT = {"": 2**-20, "K": 2**-10, "M": 1, "G": 2**10, "T": 2**20}
DRIVE = re.compile(r"(scsi|virtio|sata|ide)\d+")
MAC = re.compile(r"([0-9A-Fa-f]{2}:){5}[0-9A-Fa-f]{2}")


def properties(text: str, default_key: str = "") -> dict[str, str]:
    """Parse `a,b=c`, where `a` is the value of the one key whose name may be left out."""
    parts = (part.partition("=") for part in text.split(",") if part)
    return dict((key, value) if equals else (default_key, key) for key, equals, value in parts)


def joined(values: Config, default_key: str = "") -> str:
    return ",".join(value if key == default_key else f"{key}={value}" for key, value in values.items())


def identity(config: Config) -> str:
    return properties(config.get("smbios1", "")).get("uuid", "")


def cpu(config: Config) -> dict[str, str]:
    return {"cputype": "kvm64"} | properties(config.get("cpu", ""), "cputype")


def cores(config: Config) -> int:
    return int(config.get("sockets", 1)) * int(config.get("cores", 1))


def memory(config: Config) -> int:
    return int(properties(config.get("memory", "512"), "current")["current"])


def mac(config: Config) -> str:
    found = MAC.search(config.get("net0", ""))
    return found[0].upper() if found else ""


def has_guest_agent(config: Config) -> bool:
    return properties(config.get("agent", ""), "enabled").get("enabled") in ("1", "on", "yes", "true")


def has_cloud_init(config: Config) -> bool:
    return any(DRIVE.fullmatch(key) and "cloudinit" in value for key, value in config.items())


def static_address(config: Config) -> str | None:
    given = properties(config.get("ipconfig0", "")) if has_cloud_init(config) else {}
    return next((given[key].partition("/")[0] for key in ("ip", "ip6") if "/" in given.get(key, "")), None)


def system_disk(config: Config) -> str | None:
    order = properties(config.get("boot", "")).get("order", "").split(";")
    drives = [key for key in (*order, config.get("bootdisk", ""), *sorted(config)) if DRIVE.fullmatch(key)]
    return next((key for key in drives if key in config and "media=cdrom" not in config[key]), None)


def disk_mib(config: Config) -> float | None:
    drive = properties(config.get(system_disk(config) or "", ""))
    size = re.fullmatch(r"([\d.]+)([KMGT]?)", drive.get("size", ""))
    return float(size[1]) * MIB_PER_UNIT[size[2]] if size else None


def disk_storage(config: Config) -> str:
    return properties(config.get(system_disk(config) or "", ""), "file").get("file", "").partition(":")[0]


def free_slot(config: Config, kind: str) -> str:
    return next(f"{kind}{number}" for number in count() if f"{kind}{number}" not in config)


def size_text(mib: float) -> str:
    return f"{mib / 1024:.0f}G" if mib % 1024 == 0 else f"{mib:.0f}M"
