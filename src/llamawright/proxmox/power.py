"""Starting and stopping a guest. When one of these returns, it has happened."""

import time

from llamawright.agent.errors import Failure
from llamawright.proxmox import devices, inventory, node, options
from llamawright.proxmox.actions import Cluster
from llamawright.proxmox.changes import edited
from llamawright.proxmox.client import Parameters
from llamawright.proxmox.inventory import Vm
from llamawright.proxmox.refusals import Reason, Refused

SHUTDOWN_SECONDS = 300
HA_SECONDS = SHUTDOWN_SECONDS + 120  # its managers take a request up in rounds of ten seconds
HA_PAUSE_SECONDS = 1.0
ASK_THE_HA_MANAGER = "See `ha-manager status` on a node, then run the command again."


def start(cluster: Cluster, vm: Vm) -> None:
    try:
        with devices.with_roots_remedies(vm, running=False):
            _ask_for(cluster, vm, "start", f"start the {vm.kind.noun}")
    except Refused as refusal:
        # The cluster's HA manager, or a person, may have been quicker.
        if not refusal.because(Reason.ALREADY_RUNNING):
            raise


def check_can_start_again(cluster: Cluster, vm: Vm) -> None:
    """Refuse a restart of a guest that runs on with a device which its node no longer has."""
    try:
        _check_shared_devices(cluster, vm)
        _check_pci_devices(cluster, vm)
    except Refused as refusal:
        cause = f"{refusal.cause}\nThe {vm.kind.noun} was not shut down, and is still running."
        raise Failure(cause, refusal.fix) from None


def _check_shared_devices(cluster: Cluster, vm: Vm) -> None:
    if devices.slots(vm.config):
        # This changes nothing, and Proxmox looks for the devices after any change.
        with devices.with_roots_remedies(vm, running=True):
            cluster.client.put(f"{vm.path}/config", {"revert": "onboot"})


def _check_pci_devices(cluster: Cluster, vm: Vm) -> None:
    if not options.numbered(vm.config, "hostpci"):
        return
    at_next_start = edited(vm.config, inventory.pending_options(cluster.client, vm))
    faults = node.mapping_faults(cluster.client, vm.node)
    for slot, value in at_next_start.items():
        name = options.properties(value).get("mapping", "")
        if slot.startswith("hostpci") and faults.get(name):
            raise Refused(
                f"start {vm.label} again",
                f"the mapping {name} does not work on {vm.node}: {faults[name]}",
                "Correct it under Datacenter > Resource Mappings. To do without the device, remove "
                f"it from `gpus` if it is there, and run on {vm.node}: "
                f"qm set {vm.vmid} --delete {slot}",
            )


def shut_down(cluster: Cluster, vm: Vm) -> None:
    action = f"shut the {vm.kind.noun} down"
    _ask_for(cluster, vm, "shutdown", action, {"timeout": SHUTDOWN_SECONDS})


def stop(cluster: Cluster, vm: Vm) -> None:
    _ask_for(cluster, vm, "stop", f"stop {vm.label}")


def _ask_for(
    cluster: Cluster, vm: Vm, verb: str, action: str, parameters: Parameters | None = None
) -> None:
    cluster.task(action, "post", f"{vm.path}/status/{verb}", parameters).run()
    if vm.ha_state is not None:  # then the task has only queued the request
        _wait_for_the_ha_manager(cluster, vm, action, running=verb == "start")


def _wait_for_the_ha_manager(cluster: Cluster, vm: Vm, action: str, running: bool) -> None:
    deadline = time.monotonic() + HA_SECONDS
    while time.monotonic() < deadline:
        now = inventory.by_id(cluster.client, vm.vmid)  # it may be started on another node
        if now and now.running == running:
            return
        if now and now.ha_state == "error":
            raise Refused(action, "the HA manager has given up on it", ASK_THE_HA_MANAGER)
        cluster.reporter.progress(f"waiting for the HA manager to {action}")
        time.sleep(HA_PAUSE_SECONDS)
    raise Refused(action, "the HA manager has not acted on the request", ASK_THE_HA_MANAGER)
