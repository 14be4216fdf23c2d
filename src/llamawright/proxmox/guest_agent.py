"""Asking the QEMU guest agent, whose channel does not cross the guest's network."""

import ipaddress
from collections.abc import Iterable
from typing import Any

from llamawright.proxmox import options
from llamawright.proxmox.client import Client
from llamawright.proxmox.inventory import Vm
from llamawright.proxmox.refusals import Reason, Refused

KEY_FILES = {"ssh-ed25519": "ed25519", "ssh-rsa": "rsa"}


def address_of(client: Client, vm: Vm) -> str | None:
    """The address of the VM's first network card, IPv4 for choice.

    None while the agent is silent, or the guest has no address yet.
    """
    answer = _ask(client, vm, "network-get-interfaces") or {}
    return best_address(answer.get("result", ()), vm)


def best_address(cards: Iterable[dict[str, Any]], vm: Vm) -> str | None:
    """Pick from the cards that a guest has. A container's node lists them as an agent does."""
    usable = []
    for card in cards:
        if (card.get("hardware-address") or "").upper() != options.mac(vm.config):
            continue
        for entry in card.get("ip-addresses", ()):
            without_zone = entry["ip-address"].partition("%")[0]
            address = ipaddress.ip_interface(without_zone).ip
            if not address.is_link_local:
                usable.append(address)
    if not usable:
        return None
    return str(min(usable, key=lambda address: address.version))


def host_key(client: Client, vm: Vm, kind: str) -> str | None:
    """The guest's SSH host key of that kind, in base64.

    Empty if it has no such key, and None if the agent cannot be asked.
    """
    file = f"/etc/ssh/ssh_host_{KEY_FILES.get(kind, 'ecdsa')}_key.pub"
    try:
        answer = _ask(client, vm, "file-read", file=file)
    except Refused as refusal:
        if refusal.because(Reason.NO_SUCH_FILE):
            return ""  # then whoever showed a key of that kind is not this guest
        return None  # the token may not, or the guest's own policy forbids it
    if not answer:
        return None
    words: list[str] = answer["content"].split()  # the kind, the key and a comment
    return words[1] if len(words) > 1 else ""


def _ask(client: Client, vm: Vm, command: str, **parameters: str) -> Any:
    """The agent's answer, or None if there is no agent or it is silent."""
    if not (vm.running and options.has_guest_agent(vm.config)):
        return None
    try:
        return client.get(f"{vm.path}/agent/{command}", **parameters)
    except Refused as refusal:
        if not refusal.because(Reason.NO_GUEST_AGENT, Reason.TIMED_OUT):
            raise
        return None
