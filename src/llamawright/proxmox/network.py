"""A guest's place on the network, as its host file wants it. Nothing here does I/O."""

import ipaddress
from collections.abc import Iterator

from llamawright.config.proxmox import ProxmoxSpec
from llamawright.proxmox.changes import Change
from llamawright.proxmox.options import Config


def plugged_in(spec: ProxmoxSpec, card: Config) -> dict[str, str]:
    """The card on the host file's bridge and VLAN. It keeps the rest, and so its MAC."""
    wanted = dict(card)
    wanted["bridge"] = spec.bridge or card.get("bridge", "")
    if spec.vlan is not None:
        wanted["tag"] = str(spec.vlan)
    if wanted.get("tag") == "0":
        del wanted["tag"]
    return {key: value for key, value in wanted.items() if value}


def name(card: Config) -> str:
    bridge = str(card.get("bridge"))
    return f"{bridge} VLAN {card['tag']}" if "tag" in card else bridge


def addressed(spec: ProxmoxSpec, now: Config) -> dict[str, str]:
    """Those properties, with the host file's address and gateway."""
    if not spec.address:
        return dict(now)
    family = "6" if ":" in spec.address else ""
    address, gateway = f"ip{family}", f"gw{family}"
    wanted = {**now, address: spec.address}
    if spec.gateway and spec.address != "dhcp":
        wanted[gateway] = spec.gateway
    elif wanted != now and gateway in now and not _reaches(spec.address, now[gateway]):
        del wanted[gateway]
    return wanted


def nameservers(spec: ProxmoxSpec, config: Config) -> Iterator[Change]:
    now = config.get("nameserver", "").replace(",", " ").split()
    if spec.nameservers and list(spec.nameservers) != now:
        wanted = " ".join(spec.nameservers)
        yield Change("DNS servers", " ".join(now) or "the node's", wanted, {"nameserver": wanted})


def _reaches(address: str, gateway: str) -> bool:
    if address == "dhcp":
        return False
    router = ipaddress.ip_address(gateway)
    return router.is_link_local or router in ipaddress.ip_interface(address).network
