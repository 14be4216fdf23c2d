"""The calls for containers. Those that work as a VM's do are taken from there."""

from dataclasses import replace

from tests.lab.pve import power_api, vm_api
from tests.lab.pve.cluster import Cluster, properties
from tests.lab.pve.node_api import MAY_SEE_STORAGE, NODE, storage_named
from tests.lab.pve.parameters import CONTAINER_OPTIONS, TEXT, VMID
from tests.lab.pve.routing import Arguments, Route
from tests.lab.pve.server import Rejection, bad_parameter
from tests.lab.pve.vm_api import ACL, VM, check_unlocked, spawn

CONTAINER = "/nodes/{node}/lxc/{vmid}"
WAITS_FOR_A_START = ("nameserver", "features")
NUMBERS = {"cores", "memory", "swap", "onboot", "unprivileged", "protection"}


def catalogue(cluster: Cluster, _: Arguments) -> object:
    return [
        {"template": name, "package": name.partition("_")[0], "location": f"http://templates.example/{name}"}
        for name in cluster.catalogue
    ]


def download(cluster: Cluster, given: Arguments) -> object:
    cluster.access.check(f"/storage/{given['storage']}", "Datastore.AllocateTemplate")
    if given["template"] not in cluster.catalogue:
        raise bad_parameter("template", "no such template")
    storage = storage_named(cluster, given["storage"])
    if "vztmpl" not in storage.content:
        raise Rejection(500, f"storage '{given['storage']}' does not support templates")

    def work() -> None:
        storage.volumes[f"vztmpl/{given['template']}"] = b"a template"

    return cluster.tasks.spawn(given["node"], "download", "", cluster.access.token_id, work)


def create(cluster: Cluster, given: Arguments) -> object:
    vmid, pool = int(given["vmid"]), given.get("pool")
    options = {name: value for name, value in given.items() if name in CONTAINER_OPTIONS}
    options.setdefault("unprivileged", "1" if cluster.major >= 9 else "0")
    held = vm_api.check_may_allocate(cluster, vmid, pool)
    _check_options(cluster, vmid, held, options, unprivileged=options["unprivileged"] == "1")
    vm_api.check_keys(given.get("ssh-public-keys", ""))
    source, _, template = given["ostemplate"].partition(":")
    cluster.access.check(f"/storage/{source}", *MAY_SEE_STORAGE)
    storage, _, size = options["rootfs"].partition(":")
    cluster.access.check(f"/storage/{storage}", "Datastore.AllocateSpace")
    if "rootdir" not in storage_named(cluster, storage).content:
        raise bad_parameter("rootfs", f"storage '{storage}' does not support container directories")
    if vmid in cluster.vms:
        raise Rejection(500, f"CT {vmid} already exists on node '{cluster.vms[vmid].node}'")
    container = vm_api.reserve(cluster, vmid, given["node"], "create")
    container.kind = "lxc"

    def work() -> None:
        if template not in cluster.storages[source].volumes:
            raise Rejection(500, f"unable to create CT {vmid} - volume '{given['ostemplate']}' does not exist")
        vm_api.store(cluster, storage, f"vm-{vmid}-disk-0", b"unpacked")
        container.file_system = int(float(size) * 2**30)
        container.root_keys = given.get("ssh-public-keys", "").splitlines()
        stored = {name: _as_stored(name, value) for name, value in options.items()}
        vm_api.finish(cluster, container, stored | {"rootfs": f"{storage}:vm-{vmid}-disk-0,size={size}G"}, pool)

    return spawn(cluster, container, "vzcreate", work, undo=lambda: vm_api.remove(cluster, container))


def update(cluster: Cluster, given: Arguments) -> object:
    container = _named(cluster, given)
    options = {name: value for name, value in given.items() if name in CONTAINER_OPTIONS}
    deleted = dict.fromkeys(filter(None, given.get("delete", "").split(",")))
    reverted = dict.fromkeys(filter(None, given.get("revert", "").split(",")))
    if not (options or deleted or reverted):
        raise Rejection(500, "no options specified")
    held = cluster.access.held(f"/vms/{container.vmid}")
    _check_options(
        cluster, container.vmid, held, options | deleted | reverted, container.config.get("unprivileged") == "1"
    )
    if "net0" in options:
        vm_api.check_card(cluster, container.config.get("net0", ""))
    check_unlocked(container)
    container.pending = {name: value for name, value in container.pending.items() if name not in reverted}
    container.pending |= {name: _as_stored(name, value) for name, value in options.items()} | deleted
    waiting = {name: container.pending.pop(name) for name in WAITS_FOR_A_START if name in container.pending}
    container.apply_pending()
    container.pending = waiting
    if not container.running:
        container.apply_pending()
    cluster.check_devices(container)
    return None


def config(cluster: Cluster, given: Arguments) -> object:
    shown = vm_api.config(cluster, given | {"kind": "lxc"})
    return {name: int(value) if name in NUMBERS else value for name, value in shown.items()}


def interfaces(cluster: Cluster, given: Arguments) -> object:
    container = _named(cluster, given)
    if not container.running:
        return None
    static = [container.address] if container.address not in (None, "dhcp") else []
    return [
        _interface("lo", "00:00:00:00:00:00", ["127.0.0.1/8"], cluster.major),
        _interface("eth0", container.mac.lower(), [*static, *container.leased, "fe80::1/64"], cluster.major),
    ]


def _interface(name: str, mac: str, addresses: list[str], major: int) -> dict[str, object]:
    """Release 8 stands for its early versions, which tell of one address of each family."""
    old = {"name": name, "hwaddr": mac} | {"inet6" if ":" in each else "inet": each for each in addresses}
    listed = [{"ip-address": each.partition("/")[0]} for each in addresses]
    return old if major == 8 else old | {"hardware-address": mac, "ip-addresses": listed}


def _named(cluster: Cluster, given: Arguments):
    return vm_api.vm_named(cluster, given | {"kind": "lxc"})


def _check_options(cluster: Cluster, vmid: int, held: set[str], options: dict, unprivileged: bool) -> None:
    for name, value in options.items():
        if what := _left_to_root(name, value or "", unprivileged):
            raise Rejection(403, f"Permission check failed ({what} is only allowed for root@pam)")
        if (privilege := f"VM.Config.{CONTAINER_OPTIONS[name][1]}") not in held:
            cluster.access.check(f"/vms/{vmid}", privilege)
    vm_api.check_card(cluster, options.get("net0", ""))


def _left_to_root(name: str, value: str, unprivileged: bool) -> str | None:
    if name.startswith("dev"):
        return "configuring device passthrough"
    if name.startswith("mp") and value.startswith("/"):
        return "mount point type bind"
    if name == "features" and not unprivileged:
        return "changing feature flags for privileged container"
    if name == "features" and set(properties(value)) != {"nesting"}:
        return "changing feature flags (except nesting)"
    return None


def _as_stored(name: str, value: str) -> str:
    if name == "net0":  # the name first, and the rest in order
        card = properties(value)
        return ",".join(f"{key}={card[key]}" for key in sorted(card, key=lambda key: (key != "name", key)))
    return f"{value}\n" if name == "description" else value


def _for_a_container(route: Route) -> Route:
    def handler(cluster: Cluster, given: Arguments) -> object:
        return route.handler(cluster, given | {"kind": "lxc"})

    return replace(route, path=route.path.replace(VM, CONTAINER), handler=handler)


OPTIONS = {name: check for name, (check, _) in CONTAINER_OPTIONS.items()}
AS_FOR_A_VM = ("", "/status/current", "/resize", "/pending", "/snapshot")
ROUTES = [
    Route("GET", NODE + "/aplinfo", catalogue),
    Route("POST", NODE + "/aplinfo", download, required={"storage": TEXT, "template": TEXT}),
    Route(
        "POST",
        NODE + "/lxc",
        create,
        required={"vmid": VMID, "ostemplate": TEXT},
        optional={"pool": TEXT, "ssh-public-keys": TEXT} | OPTIONS,
    ),
    Route("GET", CONTAINER + "/config", config, needs=(ACL, "VM.Audit"), optional={"current": TEXT}),
    Route("PUT", CONTAINER + "/config", update, optional={"delete": TEXT, "revert": TEXT} | OPTIONS),
    Route("GET", CONTAINER + "/interfaces", interfaces, needs=(ACL, "VM.Audit")),
    *(_for_a_container(route) for route in vm_api.ROUTES if route.path.removeprefix(VM) in AS_FOR_A_VM),
    *(_for_a_container(route) for route in power_api.ROUTES),
]
