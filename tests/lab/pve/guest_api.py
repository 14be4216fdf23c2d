"""The calls that reach a VM's guest agent. Their privileges differ between the releases."""

from tests.lab.pve.cluster import Cluster
from tests.lab.pve.parameters import TEXT
from tests.lab.pve.routing import Arguments, Route
from tests.lab.pve.server import Rejection
from tests.lab.pve.vm_api import VM, vm_named


def interfaces(cluster: Cluster, given: Arguments) -> object:
    return {"result": _ask(cluster, given, "Audit", "network-get-interfaces")}


def file_read(cluster: Cluster, given: Arguments) -> object:
    content = _ask(cluster, given, "FileRead", "file-read")
    return {"content": content, "bytes-read": len(content)}


def _ask(cluster: Cluster, given: Arguments, right: str, command: str):
    any_of = ["VM.Monitor"] if cluster.major == 8 else [f"VM.GuestAgent.{right}", "VM.GuestAgent.Unrestricted"]
    cluster.access.check(f"/vms/{given['vmid']}", *any_of)
    vm = vm_named(cluster, given)
    if vm.config.get("agent", "0").removeprefix("enabled=")[0] != "1":
        raise Rejection(500, "No QEMU guest agent configured")
    if not vm.running:
        raise Rejection(500, f"VM {vm.vmid} is not running")
    try:
        answer = vm.guest_agent(command, given.get("file", "")) if vm.guest_agent else None
    except FileNotFoundError:
        raise Rejection(500, f"Agent error: failed to open file '{given['file']}': No such file or directory") from None
    if answer is None:
        raise Rejection(500, "QEMU guest agent is not running")
    return answer


ROUTES = [
    Route("GET", VM + "/agent/network-get-interfaces", interfaces),
    Route("GET", VM + "/agent/file-read", file_read, required={"file": TEXT}),
]
