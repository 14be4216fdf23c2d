"""The `Machine` that is an LXC container."""

from llamawright.proxmox import guest_agent
from llamawright.proxmox.guest_machine import GuestMachine
from llamawright.proxmox.inventory import Vm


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
        return guest_agent.best_address(cards, vm)

    def _account_from_inside(self, vm: Vm) -> str:
        return f"The node sees {self._address_in_use(vm) or 'no address'} on its card."
