"""Asking the QEMU guest agent, whose channel does not cross the guest's network."""

import ipaddress
from typing import Any

from llamawright.proxmox import options
from llamawright.proxmox.client import Client, Refused
from llamawright.proxmox.inventory import Vm

SILENT = ("is not running", "No QEMU guest agent", "got timeout")
KEY_FILES = {"ssh-ed25519": "ed25519", "ssh-rsa": "rsa"}


def address_of(client: Client, vm: Vm) -> str | None:
    """None while the agent is silent, or the guest has no address yet."""
    answer = _ask(client, vm, "network-get-interfaces") or {}
    found = [
        ipaddress.ip_address(entry["ip-address"].partition("%")[0])
        for card in answer.get("result", ())
        if card.get("hardware-address", "").upper() == options.mac(vm.config)
        for entry in card.get("ip-addresses", ())
    ]
    usable = sorted((each for each in found if not each.is_link_local), key=lambda each: each.version)
    return str(usable[0]) if usable else None


def host_key(client: Client, vm: Vm, kind: str) -> str | None:
    """The guest's SSH host key of that kind, in base64. None if the agent cannot be asked."""
    try:
        answer = _ask(client, vm, "file-read", file=f"/etc/ssh/ssh_host_{KEY_FILES.get(kind, 'ecdsa')}_key.pub")
    except Refused as refusal:
        if "No such file" in refusal.reason:
            return ""  # then whoever showed a key of that kind is not this guest
        return None  # the token may not, or the guest's own policy forbids it
    return "".join(answer["content"].split()[1:2]) if answer else None


def _ask(client: Client, vm: Vm, command: str, **parameters: str) -> Any:
    if not (vm.running and options.has_guest_agent(vm.config)):
        return None
    try:
        return client.get(f"{vm.path}/agent/{command}", **parameters)
    except Refused as refusal:
        if not any(phrase in refusal.reason for phrase in SILENT):
            raise
        return None
