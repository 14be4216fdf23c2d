"""Starting and stopping. Much that Proxmox saves without complaint fails only here."""

from collections.abc import Callable

from tests.lab.pve.cluster import Cluster, Node, SimulatedVm, properties
from tests.lab.pve.parameters import between
from tests.lab.pve.routing import Arguments, Route
from tests.lab.pve.server import Rejection
from tests.lab.pve.vm_api import ACL, VM, check_unlocked, spawn, vm_named

FLAG_NEEDED_BY_MODEL = {"x86-64-v3": "avx2", "x86-64-v4": "avx512f", "SapphireRapids": "amx_tile"}


def start(cluster: Cluster, given: Arguments) -> object:
    vm = vm_named(cluster, given)
    if vm.ha:
        vm.ha = "started"
        return _ask_the_ha_manager(cluster, vm, "start", lambda: _start_unless_stopped(cluster, vm))
    if vm.running and vm.kind == "lxc":
        raise Rejection(500, f"CT {vm.vmid} already running")
    return spawn(cluster, vm, "qmstart", lambda: _start(cluster, vm))


def _start(cluster: Cluster, vm: SimulatedVm) -> None:
    if vm.config.get("lock") == "suspended":  # starting is how a hibernated VM is resumed
        del vm.config["lock"]
    check_unlocked(vm)
    if vm.running:
        raise Rejection(500, f"VM {vm.vmid} already running")
    vm.apply_pending()
    cluster.check_devices(vm)
    _check_can_start(cluster, cluster.nodes[vm.node], vm)
    cluster.give_cpus(vm)
    if cluster.on_start:
        cluster.on_start(vm)
    vm.starts += 1
    vm.running = True


def _ask_the_ha_manager(cluster: Cluster, vm: SimulatedVm, verb: str, its_round: Callable[[], None]) -> str:
    """The task only queues the request."""
    log = (f"Requesting HA {verb} for {vm.noun} {vm.vmid}",)
    return spawn(cluster, vm, f"ha{verb}", lambda: cluster.tasks.later(cluster.ha_seconds, its_round), log=log)


def _start_unless_stopped(cluster: Cluster, vm: SimulatedVm) -> None:
    """A stop that was still queued when the start was asked for has the last word."""
    if vm.ha == "started" and not vm.running:
        try:
            _start(cluster, vm)
        except Rejection:
            vm.ha = "error"


def _check_can_start(cluster: Cluster, node: Node, vm: SimulatedVm) -> None:
    config = vm.config
    if int(config.get("cores", 1)) * int(config.get("sockets", 1)) > node.threads:
        raise Rejection(500, f"MAX {node.threads} vcpus allowed per VM on this node")
    if (bridge := properties(config.get("net0", "")).get("bridge")) not in (None, *node.bridges):
        raise Rejection(500, f"bridge '{bridge}' does not exist")
    if FLAG_NEEDED_BY_MODEL.get(config.get("cpu", "")) not in (None, *node.flags.split()):
        raise Rejection(
            500, "start failed: QEMU exited with code 1", log="kvm: Host doesn't support requested features"
        )
    if int(config.get("vcpus", 1)) > int(config.get("cores", 1)) * int(config.get("sockets", 1)):
        raise Rejection(500, "start failed: QEMU exited with code 1", log="kvm: maxcpus must be equal to or greater")
    storage, _, snippet = config.get("cicustom", "").removeprefix("vendor=").partition(":")
    if "vendor=" in config.get("cicustom", "") and snippet not in cluster.storages[storage].volumes:
        raise Rejection(500, f"volume '{storage}:{snippet}' does not exist")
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
            if vm.halted_as and kind == "qmshutdown":
                raise Rejection(500, "VM is paused - cannot shutdown")
            if vm.running and (act := getattr(cluster, callback) or cluster.on_stop):
                act(vm)
            vm.running = False
            vm.apply_pending()

        def round_of_the_ha_manager() -> None:
            vm.ha = "stopped"
            work()

        if vm.ha:
            return _ask_the_ha_manager(cluster, vm, "stop", round_of_the_ha_manager)
        if vm.kind == "lxc" and not vm.running:
            raise Rejection(500, f"CT {vm.vmid} not running")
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
