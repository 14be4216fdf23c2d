"""The `Machine` that is a QEMU VM."""

from llamawright.proxmox import guest_agent, options
from llamawright.proxmox.guest_machine import GuestMachine
from llamawright.proxmox.inventory import Vm
from llamawright.proxmox.refusals import Refused


class VirtualMachine(GuestMachine):
    def host_key(self, kind: str) -> str | None:
        vm = self.find()
        return guest_agent.host_key(self._client, vm, kind) if vm else None

    def instance_id(self) -> str | None:
        vm = self.find()
        if vm is None or not options.has_cloud_init(vm.config):
            return None
        return str(self._client.get(f"{vm.path}/cloudinit/dump", type="meta")).strip()

    def _address_in_use(self, vm: Vm) -> str | None:
        return guest_agent.address_of(self._client, vm)

    def _account_from_inside(self, vm: Vm) -> str:
        try:
            address = self._address_in_use(vm)
        except Refused:
            return "The API token may not ask its guest agent."
        if address:
            return f"Its guest agent reports the address {address}."
        return "No guest agent reports an address; a stock image has none."
