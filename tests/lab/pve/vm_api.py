"""The calls about VMs."""

import re
import secrets
import time
import uuid
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from cryptography.hazmat.primitives.serialization import load_ssh_public_key

from tests.lab.pve.cluster import LISTING_LAG_SECONDS, Cluster, SimulatedVm, properties
from tests.lab.pve.mirror import QCOW2_MAGIC
from tests.lab.pve.node_api import MAY_SEE_STORAGE, storage_named
from tests.lab.pve.parameters import BOOLEAN, TEXT, VM_OPTIONS, VMID, matching
from tests.lab.pve.routing import Arguments, Route
from tests.lab.pve.server import Rejection, bad_parameter

DRIVES = ("scsi0", "scsi1")
NUMBERS = {"cores", "sockets", "balloon", "onboot", "protection", "template"}  # `memory` is a string
UNITS = {"T": 2**40, "G": 2**30, "M": 2**20, "K": 2**10, "": 1}
IMAGE_SIZE = "3584M"
FLAG_NEEDED_BY_MODEL = {"x86-64-v3": "avx2", "x86-64-v4": "avx512f"}


def create(cluster: Cluster, given: Arguments) -> object:
    vmid, pool = int(given["vmid"]), given.get("pool")
    options = {name: value for name, value in given.items() if name in VM_OPTIONS}
    if pool and pool not in cluster.pools:
        raise Rejection(500, f"pool '{pool}' does not exist")
    _check_may_create(cluster, vmid, pool, options)
    _check_keys(options.get("sshkeys", ""))
    for drive in DRIVES:
        if drive in options:
            _check_drive(cluster, drive, properties(options[drive]))
    if vmid in cluster.vms:
        owner = cluster.vms[vmid].node
        raise Rejection(500, f"unable to create VM {vmid} - VM {vmid} already exists on node '{owner}'")

    vm = cluster.vms[vmid] = SimulatedVm(vmid, given["node"], {"lock": "create"})
    vm.listed_by_name_at = time.monotonic() + LISTING_LAG_SECONDS

    def work() -> None:
        stored = {name: _as_stored(cluster, vmid, name, value) for name, value in options.items()}
        vm.config = {"smbios1": f"uuid={uuid.uuid4()}"} | stored
        if pool:
            cluster.access.pool_of[f"/vms/{vmid}"] = f"/pool/{pool}"

    log = ("transferred 1.2 GiB of 3.5 GiB (34.29%)",)
    return _spawn(cluster, vm, "qmcreate", work, log=log, undo=lambda: _remove(cluster, vm))


def _check_may_create(cluster: Cluster, vmid: int, pool: str | None, options: Arguments) -> None:
    held = cluster.access.held(f"/vms/{vmid}") | (cluster.access.held(f"/pool/{pool}") if pool else set())
    if "VM.Allocate" not in held:
        raise Rejection(403, "Permission check failed")
    for privilege in (f"VM.Config.{VM_OPTIONS[name][1]}" for name in options):
        if privilege not in held:
            cluster.access.check(f"/vms/{vmid}", privilege)
    if "bridge" in (card := properties(options.get("net0", ""))):
        vlan = f"/{card['tag']}" if "tag" in card else ""
        cluster.access.check(f"/sdn/zones/localnetwork/{card['bridge']}{vlan}", "SDN.Use")


def _check_keys(encoded: str) -> None:
    try:
        for line in unquote(encoded).splitlines():
            load_ssh_public_key(line.encode())
    except ValueError:
        raise Rejection(500, "SSH public key validation error") from None


def _check_drive(cluster: Cluster, name: str, drive: dict[str, str]) -> None:
    storage, _, size = drive[""].partition(":")
    cluster.access.check(f"/storage/{storage}", "Datastore.AllocateSpace")
    if "images" not in storage_named(cluster, storage).content:
        raise bad_parameter(name, f"storage '{storage}' does not support vm images")
    if source := drive.get("import-from"):
        if source.startswith("/"):
            raise Rejection(500, "Only root can pass arbitrary filesystem paths.")
        if size != "0":
            raise bad_parameter(name, "'import-from' requires special syntax - use <storage ID>:0")
        cluster.access.check(f"/storage/{source.partition(':')[0]}", *MAY_SEE_STORAGE)


def _as_stored(cluster: Cluster, vmid: int, name: str, value: str) -> str:
    if name in DRIVES:
        return _allocate(cluster, vmid, properties(value))
    if name == "net0":
        return re.sub(r"^virtio(?!=)", f"virtio=BC:24:11:{secrets.token_bytes(3).hex(':').upper()}", value)
    return f"{value}\n" if name == "description" else value


def _allocate(cluster: Cluster, vmid: int, drive: dict[str, str]) -> str:
    storage, _, size = drive.pop("").partition(":")
    volumes = cluster.storages[storage].volumes
    if size == "cloudinit":
        volumes[f"vm-{vmid}-cloudinit"] = b""
        return f"{storage}:vm-{vmid}-cloudinit,media=cdrom"
    data, drive["size"] = b"", f"{size}G"
    if source := drive.pop("import-from", None):
        source_storage, _, volume = source.partition(":")
        data = storage_named(cluster, source_storage).volumes.get(volume, b"")
        if not (volume.endswith(".qcow2") and data.startswith(QCOW2_MAGIC)):
            raise Rejection(500, f"unable to create VM {vmid} - cannot import from '{source}'")
        drive["size"] = IMAGE_SIZE
    volumes[f"vm-{vmid}-disk-0"] = data
    return ",".join([f"{storage}:vm-{vmid}-disk-0", *(f"{key}={drive[key]}" for key in sorted(drive))])


def config(cluster: Cluster, given: Arguments) -> object:
    vm = _vm(cluster, given)
    shown = vm.config if given.get("current") == "1" else vm.config | vm.pending
    return {name: int(value) if name in NUMBERS else value for name, value in shown.items()}


def status(cluster: Cluster, given: Arguments) -> object:
    vm = _vm(cluster, given)
    return {"vmid": vm.vmid, "status": vm.status}


def resize(cluster: Cluster, given: Arguments) -> object:
    vm = _vm(cluster, given)

    def work() -> None:
        _check_unlocked(vm)
        drive = properties(vm.config[given["disk"]])
        cluster.access.check(f"/storage/{drive[''].partition(':')[0]}", "Datastore.AllocateSpace")
        before = _bytes(drive["size"])
        after = _bytes(given["size"]) + (before if given["size"].startswith("+") else 0)
        if after < before:
            raise Rejection(500, "shrinking disks is not supported")
        size = next(f"{after // factor}{unit}" for unit, factor in UNITS.items() if after % factor == 0)
        vm.config[given["disk"]] = re.sub(r"size=\w+", f"size={size}", vm.config[given["disk"]])

    return _spawn(cluster, vm, "resize", work)


def start(cluster: Cluster, given: Arguments) -> object:
    vm = _vm(cluster, given)
    node = cluster.nodes[vm.node]

    def work() -> None:
        _check_unlocked(vm)
        if vm.running:
            raise Rejection(500, f"VM {vm.vmid} already running")
        vm.config |= vm.pending
        vm.pending.clear()
        if int(vm.config.get("cores", 1)) * int(vm.config.get("sockets", 1)) > node.threads:
            raise Rejection(500, f"MAX {node.threads} vcpus allowed per VM on this node")
        if (bridge := properties(vm.config.get("net0", "")).get("bridge")) not in (None, *node.bridges):
            raise Rejection(500, f"bridge '{bridge}' does not exist")
        if FLAG_NEEDED_BY_MODEL.get(vm.config.get("cpu", "")) not in (None, *node.flags.split()):
            raise Rejection(500, "start failed: QEMU exited with code 1")
        if cluster.on_start:
            cluster.on_start(vm)
        vm.running = True

    return _spawn(cluster, vm, "qmstart", work)


def stop(cluster: Cluster, given: Arguments) -> object:
    vm = _vm(cluster, given)

    def work() -> None:
        _check_unlocked(vm)
        if vm.running and cluster.on_stop:
            cluster.on_stop(vm)
        vm.running = False

    return _spawn(cluster, vm, "qmstop", work)


def destroy(cluster: Cluster, given: Arguments) -> object:
    vm = _vm(cluster, given)
    if vm.config.get("protection") == "1":
        raise Rejection(500, f"can't remove VM {vm.vmid} - protection mode enabled")
    if vm.running:
        raise Rejection(500, f"VM {vm.vmid} is running - destroy failed")

    def work() -> None:
        _check_unlocked(vm)
        if cluster.on_destroy:
            cluster.on_destroy(vm)
        _remove(cluster, vm)

    return _spawn(cluster, vm, "qmdestroy", work)


def _remove(cluster: Cluster, vm: SimulatedVm) -> None:
    for storage in cluster.storages.values():
        for volume in [name for name in storage.volumes if name.startswith(f"vm-{vm.vmid}-")]:
            del storage.volumes[volume]
    del cluster.vms[vm.vmid]
    cluster.access.pool_of.pop(f"/vms/{vm.vmid}", None)
    cluster.access.grants.pop(f"/vms/{vm.vmid}", None)


def _vm(cluster: Cluster, given: Arguments) -> SimulatedVm:
    vm = cluster.vms.get(int(given["vmid"]))
    if vm is None or (vm.node, vm.kind) != (given["node"], "qemu"):
        file = f"nodes/{given['node']}/qemu-server/{given['vmid']}.conf"
        raise Rejection(500, f"Configuration file '{file}' does not exist")
    return vm


def _spawn(cluster: Cluster, vm: SimulatedVm, kind: str, work: Callable[[], None], **extras: Any) -> str:
    return cluster.tasks.spawn(vm.node, kind, vm.vmid, cluster.access.token_id, work, **extras)


def _check_unlocked(vm: SimulatedVm) -> None:
    if "lock" in vm.config:
        raise Rejection(500, f"VM is locked ({vm.config['lock']})")


def _bytes(size: str) -> int:
    number = size.rstrip("KMGT")
    return int(float(number) * UNITS[size.removeprefix(number)])


VM, ACL = "/nodes/{node}/qemu/{vmid}", "/vms/{vmid}"
ROUTES = [
    Route(
        "POST",
        "/nodes/{node}/qemu",
        create,
        required={"vmid": VMID},
        optional={"pool": TEXT} | {name: check for name, (check, _) in VM_OPTIONS.items()},
    ),
    Route("GET", VM + "/config", config, needs=(ACL, "VM.Audit"), optional={"current": BOOLEAN}),
    Route("GET", VM + "/status/current", status, needs=(ACL, "VM.Audit")),
    Route(
        "PUT",
        VM + "/resize",
        resize,
        needs=(ACL, "VM.Config.Disk"),
        required={"disk": matching(r"scsi\d+"), "size": matching(r"\+?\d+(\.\d+)?[KMGT]?")},
    ),
    Route("POST", VM + "/status/start", start, needs=(ACL, "VM.PowerMgmt")),
    Route("POST", VM + "/status/stop", stop, needs=(ACL, "VM.PowerMgmt")),
    Route("DELETE", VM, destroy, needs=(ACL, "VM.Allocate"), optional={"purge": BOOLEAN}),
]
