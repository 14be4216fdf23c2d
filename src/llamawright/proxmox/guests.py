"""The two kinds of `Machine`: a QEMU VM, with its guest agent, and an LXC container."""

import ipaddress
from collections.abc import Iterable
from typing import Any

from llamawright.proxmox import options
from llamawright.proxmox.client import Client
from llamawright.proxmox.guest_machine import GuestMachine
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


class VirtualMachine(GuestMachine):
    def host_key(self, kind: str) -> str | None:
        vm = self.find()
        return host_key(self._client, vm, kind) if vm else None

    def instance_id(self) -> str | None:
        vm = self.find()
        if vm is None or not options.has_cloud_init(vm.config):
            return None
        return str(self._client.get(f"{vm.path}/cloudinit/dump", type="meta")).strip()

    def _address_in_use(self, vm: Vm) -> str | None:
        return address_of(self._client, vm)

    def _account_from_inside(self, vm: Vm) -> str:
        try:
            address = self._address_in_use(vm)
        except Refused:
            return "The API token may not ask its guest agent."
        if address:
            return f"Its guest agent reports the address {address}."
        return "No guest agent reports an address; a stock image has none."


class Container(GuestMachine):
    def host_key(self, kind: str) -> str | None:
        return None  # the API reads no file of a container's

    def instance_id(self) -> str | None:
        return None  # it has no cloud-init, and keeps its host keys

    def _address_in_use(self, vm: Vm) -> str | None:
        cards = self._client.get_if_any(f"{vm.path}/interfaces") or []
        for card in cards:  # early 8 releases tell only of one address of each family
            listed = [card[family] for family in ("inet", "inet6") if family in card]
            card.setdefault("ip-addresses", [{"ip-address": address} for address in listed])
            card.setdefault("hardware-address", card.get("hwaddr"))
        return best_address(cards, vm)

    def _account_from_inside(self, vm: Vm) -> str:
        return f"The node sees {self._address_in_use(vm) or 'no address'} on its card."
