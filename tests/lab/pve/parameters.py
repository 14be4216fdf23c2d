"""Parameter checks. Only what llamawright uses is known, so anything new is refused until it is added."""

import ipaddress
import re
from collections.abc import Callable, Mapping

from tests.lab.pve.cluster import properties
from tests.lab.pve.server import Rejection

Check = Callable[[str], object]  # false, or a ValueError, for a bad value

CPU_FLAGS = "pcid|spec-ctrl|ibpb|ssbd|virt-ssbd|amd-ssbd|amd-no-ssb|pdpe1gb|md-clear|hv-tlbflush|hv-evmcs|aes"
LABEL = r"[A-Za-z0-9]([A-Za-z0-9-]*[A-Za-z0-9])?"


def matching(pattern: str) -> Check:
    return re.compile(pattern, re.DOTALL).fullmatch


def between(low: int, high: int = 2**31) -> Check:
    return lambda text: low <= int(text) <= high


def property_string(checks: Mapping[str, Check]) -> Check:
    return lambda text: all(key in checks and checks[key](value) for key, value in properties(text).items())


def _cidr_or_dhcp(interface: Check) -> Check:
    return lambda text: text == "dhcp" or ("/" in text and interface(text))


def _ipconfig(text: str) -> bool:
    grammar = {
        "ip": _cidr_or_dhcp(ipaddress.IPv4Interface),
        "ip6": _cidr_or_dhcp(ipaddress.IPv6Interface),
        "gw": ipaddress.IPv4Address,
        "gw6": ipaddress.IPv6Address,
    }
    given = properties(text)
    stray_gateway = any(f"gw{v}" in given and given.get(f"ip{v}", "dhcp") == "dhcp" for v in ("", "6"))
    return bool(property_string(grammar)(text)) and not stray_gateway


TEXT = matching(".*")
BOOLEAN = matching("[01]")
VMID = between(100, 999_999_999)
_UNICAST_MAC = matching(r"[0-9A-Fa-f][02468ACEace](:[0-9A-Fa-f]{2}){5}")
_CPU_MODEL = matching(r"[\w.-]+")
_DRIVE = property_string(
    {
        "": matching(r"[\w.-]+:(\d+|cloudinit)"),
        "import-from": TEXT,
        "discard": matching("on|ignore"),
        "iothread": BOOLEAN,
        "format": matching("raw|qcow2"),
        "efitype": matching("2m|4m"),
        "pre-enrolled-keys": BOOLEAN,
    }
)
_NETWORK_CARD = property_string(
    {
        "": matching("virtio"),
        "virtio": _UNICAST_MAC,
        "bridge": matching(r"[\w.-]+"),
        "tag": between(1, 4094),
        "firewall": BOOLEAN,
        "mtu": between(1, 65520),
    }
)
_CPU = property_string(
    {"": _CPU_MODEL, "cputype": _CPU_MODEL, "hidden": BOOLEAN, "flags": matching(f"([+-]({CPU_FLAGS});?)+")}
)

ROOT_ONLY = ("args", "affinity", "hugepages", "keephugepages", "hookscript", "lock")
# Each VM option, with its check and the VM.Config.* privilege that setting it takes.
VM_OPTIONS: dict[str, tuple[Check, str]] = {
    "name": (matching(rf"({LABEL}\.)*{LABEL}"), "Options"),
    "description": (matching(".{0,8192}"), "Options"),
    "ostype": (matching("l26|other"), "Options"),
    "onboot": (BOOLEAN, "Options"),
    "agent": (property_string({"": BOOLEAN, "enabled": BOOLEAN}), "Options"),
    "boot": (matching(r"order=\w+(;\w+)*"), "Disk"),
    "smbios1": (matching(r"uuid=[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"), "HWType"),
    "scsihw": (matching("lsi|virtio-scsi-pci|virtio-scsi-single"), "HWType"),
    "serial0": (matching("socket"), "HWType"),
    "cpu": (_CPU, "CPU"),
    "sockets": (between(1), "CPU"),
    "cores": (between(1), "CPU"),
    "vcpus": (between(1), "CPU"),
    "cpulimit": (matching(r"[\d.]+"), "CPU"),
    "cpuunits": (between(1, 262144), "CPU"),
    "cipassword": (TEXT, "Cloudinit"),
    "memory": (between(16), "Memory"),
    "balloon": (between(0), "Memory"),
    "numa": (BOOLEAN, "CPU"),
    **{f"numa{n}": (matching(r"cpus=\d+-\d+,hostnodes=\d+,memory=\d+,policy=bind"), "CPU") for n in range(8)},
    "machine": (matching("q35|pc"), "HWType"),
    "bios": (matching("seabios|ovmf"), "Options"),
    **{f"hostpci{n}": (property_string({"": TEXT, "mapping": TEXT, "pcie": BOOLEAN}), "HWType") for n in range(16)},
    "efidisk0": (_DRIVE, "Disk"),
    "cicustom": (matching(r"vendor=[\w.-]+:snippets/.+"), "Cloudinit"),
    **dict.fromkeys(ROOT_ONLY, (TEXT, "Options")),
    "scsi0": (_DRIVE, "Disk"),
    "scsi1": (_DRIVE, "CDROM"),
    "net0": (_NETWORK_CARD, "Network"),
    "ipconfig0": (_ipconfig, "Cloudinit"),
    "nameserver": (lambda text: all(map(ipaddress.ip_address, text.split())), "Cloudinit"),
    "ciuser": (TEXT, "Cloudinit"),
    "sshkeys": (matching(r"[-%A-Za-z0-9_.!~*'()]*"), "Cloudinit"),
}


_CONTAINER_CARD = {
    "name": matching(r"[\w.-]+"),
    "bridge": matching(r"[\w.-]+"),
    "hwaddr": _UNICAST_MAC,
    "type": matching("veth"),
    "tag": between(1, 4094),
    "firewall": BOOLEAN,
    **dict.fromkeys(("ip", "ip6", "gw", "gw6"), TEXT),
}


def _container_card(text: str) -> bool:
    card = properties(text)
    addressing = ",".join(f"{key}={card[key]}" for key in ("ip", "ip6", "gw", "gw6") if key in card)
    return "name" in card and bool(property_string(_CONTAINER_CARD)(text)) and _ipconfig(addressing)


CONTAINER_OPTIONS: dict[str, tuple[Check, str]] = {
    **{name: VM_OPTIONS[name] for name in ("description", "onboot", "cores", "cpulimit", "memory")},
    "cpuunits": (between(0, 500000), "CPU"),
    "hostname": (VM_OPTIONS["name"][0], "Network"),
    "nameserver": (VM_OPTIONS["nameserver"][0], "Network"),
    "net0": (_container_card, "Network"),
    "swap": (between(0), "Memory"),
    "rootfs": (matching(r"[\w.-]+:\d+(\.\d+)?"), "Disk"),
    "unprivileged": (BOOLEAN, "Options"),
    **dict.fromkeys(("features", "dev0", "mp0"), (TEXT, "Options")),
}


def verify(given: Mapping[str, str], required: Mapping[str, Check], optional: Mapping[str, Check]) -> None:
    errors = {name: "property is missing and it is not optional" for name in required if name not in given}
    for name, value in given.items():
        check = required.get(name) or optional.get(name)
        if check is None:
            errors[name] = "property is not defined in schema and the schema does not allow additional properties"
        elif not _passes(check, value):
            errors[name] = f"invalid format - got '{value}'"
    if errors:
        raise Rejection(400, "Parameter verification failed.", errors)


def _passes(check: Check, value: str) -> bool:
    try:
        return bool(check(value))
    except ValueError:
        return False
