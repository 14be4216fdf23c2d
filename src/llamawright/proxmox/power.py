"""Starting and stopping a guest. When one of these returns, it has happened."""

import time

from llamawright.proxmox import inventory
from llamawright.proxmox.actions import Cluster
from llamawright.proxmox.client import Parameters
from llamawright.proxmox.inventory import Vm
from llamawright.proxmox.refusals import Reason, Refused

SHUTDOWN_SECONDS = 300
HA_SECONDS = SHUTDOWN_SECONDS + 120  # its managers take a request up in rounds of ten seconds
HA_PAUSE_SECONDS = 1.0
ASK_THE_HA_MANAGER = "See `ha-manager status` on a node, then run the command again."


def start(cluster: Cluster, vm: Vm) -> None:
    try:
        _ask_for(cluster, vm, "start", f"start the {vm.kind.noun}")
    except Refused as refusal:
        # The cluster's HA manager, or a person, may have been quicker.
        if not refusal.because(Reason.ALREADY_RUNNING):
            raise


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
