"""Starting and stopping. Much that Proxmox saves without complaint fails only here."""

from tests.lab.pve.cluster import Cluster, Node, SimulatedVm, properties
from tests.lab.pve.parameters import between
from tests.lab.pve.routing import Arguments, Route
from tests.lab.pve.server import Rejection
from tests.lab.pve.vm_api import ACL, VM, check_unlocked, spawn, vm_named

FLAG_NEEDED_BY_MODEL = {"x86-64-v3": "avx2", "x86-64-v4": "avx512f", "SapphireRapids": "amx_tile"}


def start(cluster: Cluster, given: Arguments) -> object:
    vm = vm_named(cluster, given)

    def work() -> None:
        check_unlocked(vm)
        if vm.running:
            raise Rejection(500, f"VM {vm.vmid} already running")
        vm.apply_pending()
        _check_can_start(cluster, cluster.nodes[vm.node], vm)
        if cluster.on_start:
            cluster.on_start(vm)
        vm.running = True

    return spawn(cluster, vm, "qmstart", work)


def _check_can_start(cluster: Cluster, node: Node, vm: SimulatedVm) -> None:
    config = vm.config
    if int(config.get("cores", 1)) * int(config.get("sockets", 1)) > node.threads:
        raise Rejection(500, f"MAX {node.threads} vcpus allowed per VM on this node")
    if (bridge := properties(config.get("net0", "")).get("bridge")) not in (None, *node.bridges):
        raise Rejection(500, f"bridge '{bridge}' does not exist")
    if FLAG_NEEDED_BY_MODEL.get(config.get("cpu", "")) not in (None, *node.flags.split()):
        raise Rejection(500, "start failed: QEMU exited with code 1")
    bound = [properties(config[key]) for key in (f"numa{n}" for n in range(8)) if key in config]
    if bound and sum(int(each["memory"]) for each in bound) != int(config["memory"]):
        raise Rejection(500, "total memory for NUMA nodes must be equal to vm static memory")
    for device in (properties(value) for key, value in config.items() if key.startswith("hostpci")):
        if device.get("pcie") and "q35" not in config.get("machine", ""):
            raise Rejection(500, "q35 machine model is not enabled")
        if vm.node not in cluster.mappings.get(device["mapping"], ()):
            raise Rejection(500, f"PCI device mapping not found for '{device['mapping']}'")


def _stopping(kind: str, callback: str):
    def handler(cluster: Cluster, given: Arguments) -> object:
        vm = vm_named(cluster, given)

        def work() -> None:
            check_unlocked(vm)
            if vm.running and (act := getattr(cluster, callback) or cluster.on_stop):
                act(vm)
            vm.running = False
            vm.apply_pending()

        return spawn(cluster, vm, kind, work)

    return handler


POWER = (ACL, "VM.PowerMgmt")
ROUTES = [
    Route("POST", VM + "/status/start", start, needs=POWER),
    Route("POST", VM + "/status/stop", _stopping("qmstop", "on_stop"), needs=POWER),
    Route(
        "POST", VM + "/status/shutdown", _stopping("qmshutdown", "on_shutdown"), POWER, optional={"timeout": between(0)}
    ),
]
