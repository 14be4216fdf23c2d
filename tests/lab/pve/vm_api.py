"""The calls that make, change and delete VMs."""

import itertools
import re
import secrets
import time
import uuid
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import unquote

from cryptography.hazmat.primitives.serialization import load_ssh_public_key

from tests.lab.pve import cloud_init
from tests.lab.pve.cluster import LISTING_LAG_SECONDS, Cluster, SimulatedVm, properties
from tests.lab.pve.mirror import QCOW2_MAGIC
from tests.lab.pve.node_api import MAY_SEE_STORAGE, storage_named
from tests.lab.pve.parameters import BOOLEAN, ROOT_ONLY, TEXT, VM_OPTIONS, VMID, matching
from tests.lab.pve.routing import Arguments, Route
from tests.lab.pve.server import Rejection, bad_parameter

DRIVES = ("scsi0", "scsi1", "efidisk0")
APPLIED_AT_ONCE = (
    "cpuunits",
    "name",
    "description",
    "onboot",
    "net0",
    "ipconfig0",
    "nameserver",
    "ciuser",
    "sshkeys",
    "cicustom",
)
HOT_PLUGGED = {"memory": "memory", "vcpus": "cpu"}
NUMBERS = {
    "cpuunits",
    "cores",
    "sockets",
    "balloon",
    "onboot",
    "numa",
    "protection",
    "template",
    "vcpus",
}  # `memory` is a string
UNITS = {"T": 2**40, "G": 2**30, "M": 2**20, "K": 2**10, "": 1}
IMAGE_SIZE = "3584M"


def create(cluster: Cluster, given: Arguments) -> object:
    vmid, pool = int(given["vmid"]), given.get("pool")
    options = {name: value for name, value in given.items() if name in VM_OPTIONS}
    _check_options(cluster, vmid, check_may_allocate(cluster, vmid, pool), options)
    if vmid in cluster.vms:
        owner = cluster.vms[vmid].node
        raise Rejection(500, f"unable to create VM {vmid} - VM {vmid} already exists on node '{owner}'")
    vm = reserve(cluster, vmid, given["node"], "create")
    leftovers = [name for storage in cluster.storages.values() for name in storage.volumes if f"vm-{vmid}-" in name]

    def work() -> None:
        if leftovers:
            raise Rejection(500, f"unable to create VM {vmid} - disk image '/images/{leftovers[0]}' already exists")
        finish(cluster, vm, {name: _as_stored(cluster, vmid, name, value) for name, value in options.items()}, pool)

    log = ("transferred 1.2 GiB of 3.5 GiB (34.29%)",)
    return spawn(cluster, vm, "qmcreate", work, log=log, undo=lambda: remove(cluster, vm, leftovers))


def clone(cluster: Cluster, given: Arguments) -> object:
    source, vmid, storage = vm_named(cluster, given), int(given["newid"]), given["storage"]
    check_may_allocate(cluster, vmid, given.get("pool"))
    if given.get("full") != "1":
        raise Rejection(500, "parameter 'storage' not allowed for linked clones")
    cluster.access.check(f"/storage/{storage}", "Datastore.AllocateSpace")
    for name, value in source.config.items():
        if re.fullmatch(r"net\d+", name):
            check_card(cluster, value)
        elif name.startswith("hostpci"):
            cluster.access.check(f"/mapping/pci/{properties(value)['mapping']}", "Mapping.Use")
    if "target" in given and not cluster.storages[storage].shared:
        raise Rejection(500, f"can't clone to non-shared storage '{storage}'")
    disks = {key: properties(value) for key, value in source.config.items() if f"-{source.vmid}-" in value}
    if "target" in given and not all(cluster.storages[d[""].partition(":")[0]].shared for d in disks.values()):
        raise Rejection(500, f"can't clone VM to node '{given['target']}' (VM uses local storage)")
    if vmid in cluster.vms:
        raise Rejection(500, f"unable to create VM {vmid}: config file already exists")
    vm = reserve(cluster, vmid, given.get("target", source.node), "clone")

    def work() -> None:
        config = {key: value for key, value in source.config.items() if key not in ("template", "smbios1")}
        for key, drive in disks.items():
            volume = drive[""].partition(":")[2].replace(f"-{source.vmid}-", f"-{vmid}-")
            store(cluster, storage, volume, b"cloned")
            config[key] = config[key].replace(drive[""], f"{storage}:{volume}")
        config["net0"] = _as_stored(cluster, vmid, "net0", config["net0"].replace(f"={source.mac}", ""))
        finish(cluster, vm, config | {key: given[key] for key in ("name", "description")}, given.get("pool"))

    return spawn(cluster, source, "qmclone", work, undo=lambda: remove(cluster, vm))


def update(cluster: Cluster, given: Arguments) -> object:
    vm = vm_named(cluster, given)
    options = {name: value for name, value in given.items() if name in VM_OPTIONS}
    deleted = [name for name in given.get("delete", "").split(",") if name]
    if not options and not deleted:
        raise Rejection(500, "no options specified")
    _check_options(cluster, vm.vmid, cluster.access.held(f"/vms/{vm.vmid}"), options, deleted)
    if "net0" in options and "net0" in vm.config:
        check_card(cluster, vm.config["net0"])
    check_unlocked(vm)

    def work() -> None:
        if any("cloudinit" in value for value in options.values()) and "cloudinit" in str(vm.config.values()):
            raise Rejection(500, "cloud-init drive is already attached")
        stored = {name: _as_stored(cluster, vm.vmid, name, value) for name, value in options.items()}
        for name, value in (stored | dict.fromkeys(deleted)).items():
            vm.pending[name] = value
            if name in APPLIED_AT_ONCE and value is not None:
                vm.config[name] = value
            if vm.running and HOT_PLUGGED.get(name) in vm.config.get("hotplug", "").split(","):
                raise Rejection(400, f"{name}: hotplug problem - error unplug")
            if vm.config.get(name) == value:
                del vm.pending[name]
        if not vm.running:
            vm.apply_pending()

    return spawn(cluster, vm, "qmconfig", work)


def pending(cluster: Cluster, given: Arguments) -> object:
    vm = vm_named(cluster, given)
    rows = {key: {"key": key, "value": _typed(key, value)} for key, value in vm.config.items()}
    for key, value in vm.pending.items():
        rows.setdefault(key, {"key": key}).update({"delete": 1} if value is None else {"pending": _typed(key, value)})
    return list(rows.values())


def snapshots(cluster: Cluster, given: Arguments) -> object:
    taken = vm_named(cluster, given).snapshots.items()
    return [{"name": "current"}, *({"name": name, "snaptime": int(at)} for name, (at, _) in taken)]


def snapshot(cluster: Cluster, given: Arguments) -> object:
    vm = vm_named(cluster, given)

    def work() -> None:
        check_unlocked(vm)
        disks = [properties(vm.config[key])[""] for key in ("scsi0", "efidisk0", "rootfs") if key in vm.config]
        if not all(cluster.storages[d.partition(":")[0]].takes_snapshots and not d.endswith(".raw") for d in disks):
            raise Rejection(500, "snapshot feature is not available")
        vm.snapshots[given["snapname"]] = (time.time(), dict(vm.config))

    return spawn(cluster, vm, "qmsnapshot", work)


def reserve(cluster: Cluster, vmid: int, node: str, lock: str) -> SimulatedVm:
    cluster.vms[vmid] = SimulatedVm(
        vmid, node, {"lock": lock}, listed_by_name_at=time.monotonic() + LISTING_LAG_SECONDS
    )
    return cluster.vms[vmid]


def finish(cluster: Cluster, vm: SimulatedVm, config: dict[str, str], pool: str | None) -> None:
    vm.config = {"smbios1": f"uuid={uuid.uuid4()}"} | config if vm.kind == "qemu" else config
    if pool:
        cluster.access.pool_of[f"/vms/{vm.vmid}"] = f"/pool/{pool}"


def check_may_allocate(cluster: Cluster, vmid: int, pool: str | None) -> set[str]:
    if pool and pool not in cluster.pools:
        raise Rejection(403, f"Permission check failed (pool '{pool}' does not exist)")
    held = cluster.access.held(f"/vms/{vmid}") | (cluster.access.held(f"/pool/{pool}") if pool else set())
    if "VM.Allocate" not in held:
        raise Rejection(403, "Permission check failed")
    return held


def _check_options(
    cluster: Cluster, vmid: int, held: set[str], options: Arguments, deleted: Sequence[str] = ()
) -> None:
    for name in (*options, *deleted):
        if name in ROOT_ONLY:
            raise Rejection(500, f"only root can set '{name}' config")
        if (privilege := f"VM.Config.{VM_OPTIONS[name][1]}") not in held:
            cluster.access.check(f"/vms/{vmid}", privilege)
    for name, value in options.items():
        if name in DRIVES:
            _check_drive(cluster, name, properties(value))
        elif name.startswith("hostpci"):
            if "mapping" not in properties(value):
                raise Rejection(500, f"only root can set '{name}' config for non-mapped devices")
            cluster.access.check(f"/mapping/pci/{properties(value)['mapping']}", "Mapping.Use")
    check_card(cluster, options.get("net0", ""))
    check_keys(options.get("sshkeys", ""))


def check_card(cluster: Cluster, text: str) -> None:
    if "bridge" in (card := properties(text)):
        vlan = f"/{card['tag']}" if "tag" in card else ""
        cluster.access.check(f"/sdn/zones/localnetwork/{card['bridge']}{vlan}", "SDN.Use")


def check_keys(encoded: str) -> None:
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
    if size == "cloudinit":
        store(cluster, storage, f"vm-{vmid}-cloudinit", b"")
        return f"{storage}:vm-{vmid}-cloudinit,media=cdrom"
    data, drive["size"] = b"", f"{size}G"
    asked_format = drive.pop("format", "qcow2" if "import-from" in drive else "raw")
    if asked_format == "qcow2" and "import-from" not in drive and cluster.storages[storage].type != "dir":
        raise Rejection(500, "unsupported format 'qcow2'")
    extension = f".{asked_format}" if cluster.storages[storage].type == "dir" else ""
    if source := drive.pop("import-from", None):
        source_storage, _, volume = source.partition(":")
        data = storage_named(cluster, source_storage).volumes.get(volume, b"")
        if not (volume.endswith(".qcow2") and data.startswith(QCOW2_MAGIC)):
            raise Rejection(500, f"unable to create VM {vmid} - cannot import from '{source}'")
        drive["size"] = IMAGE_SIZE
    names = (f"vm-{vmid}-disk-{number}{extension}" for number in itertools.count())
    store(cluster, storage, volume := next(n for n in names if n not in cluster.storages[storage].volumes), data)
    return ",".join([f"{storage}:{volume}", *(f"{key}={drive[key]}" for key in sorted(drive))])


def store(cluster: Cluster, storage: str, volume: str, data: bytes) -> None:
    if len(data) > cluster.storages[storage].free:
        raise Rejection(500, f"cannot allocate '{volume}': No space left on device")
    cluster.storages[storage].volumes[volume] = data


def _typed(name: str, value: str) -> object:
    return int(value) if name in NUMBERS else value


def config(cluster: Cluster, given: Arguments) -> object:
    vm = vm_named(cluster, given)
    shown = vm.config if given.get("current") == "1" else vm.config | vm.pending
    return {name: _typed(name, value) for name, value in shown.items() if value is not None}


def status(cluster: Cluster, given: Arguments) -> object:
    vm = vm_named(cluster, given)
    ha = {"managed": int(bool(vm.ha))} | ({"state": "error"} if vm.ha == "error" else {})
    of_qemu = {"qmpstatus": (vm.running and vm.halted_as) or vm.status} if vm.kind == "qemu" else {}
    return {"vmid": vm.vmid, "status": vm.status, "ha": ha} | of_qemu


def cloud_init_file(cluster: Cluster, given: Arguments) -> object:
    vm = vm_named(cluster, given)
    return cloud_init.files_of(vm, cluster.nodes[vm.node].dns)[given["type"]]


def resize(cluster: Cluster, given: Arguments) -> object:
    vm = vm_named(cluster, given)

    def work() -> str | None:
        check_unlocked(vm)
        drive = properties(vm.config[given["disk"]])
        cluster.access.check(f"/storage/{drive[''].partition(':')[0]}", "Datastore.AllocateSpace")
        before = _bytes(drive["size"])
        after = _bytes(given["size"]) + (before if given["size"].startswith("+") else 0)
        if after < before:
            raise Rejection(500, "shrinking disks is not supported")
        size = next(f"{after // factor}{unit}" for unit, factor in UNITS.items() if after % factor == 0)
        vm.config[given["disk"]] = re.sub(r"size=\w+", f"size={size}", vm.config[given["disk"]])
        if cluster.on_resize:
            cluster.on_resize(vm)
        if vm.kind == "lxc" and not cluster.nodes[vm.node].resize2fs_works:
            return "Failed to update the container's filesystem: command 'resize2fs /dev/loop0' failed: exit code 1"
        if vm.kind == "lxc":
            vm.file_system = after
        return None

    return spawn(cluster, vm, "resize", work)


def destroy(cluster: Cluster, given: Arguments) -> object:
    vm = vm_named(cluster, given)
    if vm.config.get("protection") == "1":
        raise Rejection(500, f"can't remove {vm.noun} {vm.vmid} - protection mode enabled")
    if vm.running and vm.kind == "lxc":
        raise Rejection(500, f"unable to destroy CT {vm.vmid} - container is running")
    if vm.running:
        raise Rejection(500, f"VM {vm.vmid} is running - destroy failed")

    def work() -> None:
        check_unlocked(vm)
        if cluster.on_destroy:
            cluster.on_destroy(vm)
        remove(cluster, vm)

    return spawn(cluster, vm, "qmdestroy", work)


def remove(cluster: Cluster, vm: SimulatedVm, keeping: Sequence[str] = ()) -> None:
    for storage in cluster.storages.values():
        for volume in [name for name in storage.volumes if name.startswith(f"vm-{vm.vmid}-")]:
            if volume not in keeping:
                del storage.volumes[volume]
    del cluster.vms[vm.vmid]
    cluster.access.pool_of.pop(f"/vms/{vm.vmid}", None)
    cluster.access.grants.pop(f"/vms/{vm.vmid}", None)


def vm_named(cluster: Cluster, given: Arguments) -> SimulatedVm:
    vm = cluster.vms.get(int(given["vmid"]))
    kind = given.get("kind", "qemu")
    if vm is None or (vm.node, vm.kind) != (given["node"], kind):
        file = f"nodes/{given['node']}/{'lxc' if kind == 'lxc' else 'qemu-server'}/{given['vmid']}.conf"
        raise Rejection(500, f"Configuration file '{file}' does not exist")
    return vm


def spawn(cluster: Cluster, vm: SimulatedVm, kind: str, work: Callable[[], object], **extras: Any) -> str:
    kind = kind.replace("qm", "vz") if vm.kind == "lxc" else kind
    return cluster.tasks.spawn(vm.node, kind, vm.vmid, cluster.access.token_id, work, **extras)


def check_unlocked(vm: SimulatedVm) -> None:
    if "lock" in vm.config:
        raise Rejection(500, f"{vm.noun} is locked ({vm.config['lock']})")


def _bytes(size: str) -> int:
    number = size.rstrip("KMGT")
    return int(float(number) * UNITS[size.removeprefix(number)])


VM, ACL = "/nodes/{node}/qemu/{vmid}", "/vms/{vmid}"
OPTIONS = {name: check for name, (check, _) in VM_OPTIONS.items()}
ROUTES = [
    Route(
        "POST",
        "/nodes/{node}/qemu",
        create,
        required={"vmid": VMID},
        optional={"pool": TEXT} | OPTIONS,
    ),
    Route("GET", VM + "/config", config, needs=(ACL, "VM.Audit"), optional={"current": BOOLEAN}),
    Route("GET", VM + "/status/current", status, needs=(ACL, "VM.Audit")),
    Route(
        "PUT",
        VM + "/resize",
        resize,
        needs=(ACL, "VM.Config.Disk"),
        required={"disk": matching(r"scsi\d+|rootfs"), "size": matching(r"\+?\d+(\.\d+)?[KMGT]?")},
    ),
    Route(
        "GET",
        VM + "/cloudinit/dump",
        cloud_init_file,
        needs=(ACL, "VM.Audit"),
        required={"type": matching("user|network|meta")},
    ),
    Route("GET", VM + "/pending", pending, needs=(ACL, "VM.Audit")),
    Route("POST", VM + "/config", update, optional={"delete": TEXT} | OPTIONS),
    Route(
        "POST",
        VM + "/clone",
        clone,
        needs=(ACL, "VM.Clone"),
        required={"newid": VMID, "storage": TEXT, "name": OPTIONS["name"], "description": TEXT},
        optional={"full": BOOLEAN, "pool": TEXT, "target": TEXT},
    ),
    Route("GET", VM + "/snapshot", snapshots, needs=(ACL, "VM.Audit")),
    Route(
        "POST",
        VM + "/snapshot",
        snapshot,
        needs=(ACL, "VM.Snapshot"),
        required={"snapname": matching(r"[A-Za-z][\w-]{1,39}")},
        optional={"description": TEXT},
    ),
    Route("DELETE", VM, destroy, needs=(ACL, "VM.Allocate"), optional={"purge": BOOLEAN}),
]
