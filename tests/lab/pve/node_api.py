"""The calls about the cluster, its nodes, their storage and their tasks."""

import hashlib
import http.client
import itertools
import re
from contextlib import closing
from urllib.parse import urlsplit

from tests.lab.pve.cluster import Cluster, Storage
from tests.lab.pve.parameters import TEXT, VMID, between, matching
from tests.lab.pve.routing import Arguments, Route
from tests.lab.pve.server import LOOPBACK, Rejection, bad_parameter
from tests.lab.pve.tasks import Task

MAY_SEE_STORAGE = ("Datastore.Audit", "Datastore.AllocateSpace")


def version(cluster: Cluster, _: Arguments) -> object:
    return {"version": cluster.release, "release": cluster.release.rpartition(".")[0], "repoid": "0" * 16}


def permissions(cluster: Cluster, given: Arguments) -> object:
    return {given["path"]: dict.fromkeys(cluster.access.held(given["path"]), 0)}  # 0: does not propagate


def resources(cluster: Cluster, _: Arguments) -> object:
    vms = reversed(list(cluster.vms.values()))
    visible = (vm for vm in vms if cluster.access.allows(f"/vms/{vm.vmid}", "VM.Audit"))
    return [vm.listing(cluster.nodes[vm.node].status == "online") for vm in visible]


def nodes(cluster: Cluster, _: Arguments) -> object:
    return [{"node": name, "status": node.status} for name, node in cluster.nodes.items()]


def pools(cluster: Cluster, _: Arguments) -> object:
    return [{"poolid": name} for name in cluster.pools if cluster.access.allows(f"/pool/{name}", "Pool.Audit")]


def dns(cluster: Cluster, given: Arguments) -> object:
    return cluster.nodes[given["node"]].dns


def mappings(cluster: Cluster, given: Arguments) -> object:
    absent = [{"severity": "warning", "message": f"No mapping for node {given['check-node']}."}]
    return [
        {"id": name, "map": [f"id=10de:2504,node={node},path=0000:01:00" for node in having]}
        | {"checks": [] if given["check-node"] in having else absent}
        for name, having in cluster.mappings.items()
        if cluster.access.allows(f"/mapping/pci/{name}", "Mapping.Use")
    ]


def next_id(cluster: Cluster, given: Arguments) -> object:
    if int(given.get("vmid", 0)) in cluster.vms:
        raise bad_parameter("vmid", f"VM {given['vmid']} already exists")
    return given.get("vmid") or str(next(vmid for vmid in itertools.count(100) if vmid not in cluster.vms))


def status(cluster: Cluster, given: Arguments) -> object:
    node = cluster.nodes[given["node"]]
    cpu = {"cpus": node.threads, "cores": node.cores, "sockets": node.sockets, "flags": node.flags, "model": node.model}
    return {"cpuinfo": cpu, "memory": {"total": node.memory, "used": node.used_memory}}


def bridges(cluster: Cluster, given: Arguments) -> object:
    def visible(bridge: str) -> bool:
        path = f"/sdn/zones/localnetwork/{bridge}"
        vlans = [granted for granted in cluster.access.grants if granted.startswith(f"{path}/")]
        return any(cluster.access.allows(each, "SDN.Use", "SDN.Audit") for each in (path, *vlans))

    return [{"iface": name, "type": "bridge"} for name in cluster.nodes[given["node"]].bridges if visible(name)]


def storages(cluster: Cluster, _: Arguments) -> object:
    return [
        {"storage": name, "content": ",".join(storage.content), "active": 1, "enabled": 1}
        | {"avail": storage.free, "shared": int(storage.shared), "type": storage.type}
        for name, storage in cluster.storages.items()
        if cluster.access.allows(f"/storage/{name}", *MAY_SEE_STORAGE)
    ]


def storage_named(cluster: Cluster, name: str) -> Storage:
    if name not in cluster.storages:
        raise Rejection(500, f"storage '{name}' does not exist")
    return cluster.storages[name]


def content(cluster: Cluster, given: Arguments) -> object:
    volumes = list(storage_named(cluster, given["storage"]).volumes)
    if given["content"] == "snippets" and not cluster.access.allows(
        f"/storage/{given['storage']}", "Datastore.Allocate"
    ):
        return []
    return [{"volid": f"{given['storage']}:{name}"} for name in volumes if name.startswith(f"{given['content']}/")]


def download(cluster: Cluster, given: Arguments) -> object:
    if not cluster.access.held("/") >= {"Sys.Audit", "Sys.Modify"}:
        cluster.access.check(f"/nodes/{given['node']}", "Sys.AccessNetwork")
    if ("checksum" in given) != ("checksum-algorithm" in given):
        raise bad_parameter("checksum", "missing property - 'checksum' and 'checksum-algorithm' go together")
    storage = storage_named(cluster, given["storage"])
    if (kind := given["content"]) not in storage.content:
        raise Rejection(500, f"storage '{given['storage']}' is not configured for content-type '{kind}'")
    endings = (".ova",) if cluster.release < "8.4" else (".qcow2", ".raw", ".vmdk", ".ova")
    if kind == "vztmpl":
        endings = (".tar.gz", ".tar.xz", ".tar.zst")
    if not given["filename"].endswith(endings):
        raise bad_parameter("filename", "invalid filename or wrong extension")
    filename = re.sub(r"[^\w.-]", "_", given["filename"])
    volume = f"{kind}/{filename}"

    def work() -> None:
        if volume in storage.volumes and "checksum" not in given:
            raise Rejection(500, f"refusing to override existing file '{volume}'")
        data = storage.volumes.get(volume) or _fetch(given["url"])
        if len(data) > storage.free:
            raise Rejection(500, "download failed: Cannot write to file (No space left on device).")
        if "checksum" in given:
            actual = hashlib.new(given["checksum-algorithm"], data).hexdigest()
            if actual != given["checksum"].lower():
                raise Rejection(500, f"checksum mismatch: got '{actual}' != expect '{given['checksum']}'")
        storage.volumes[volume] = data

    log = (
        f"downloading {given['url']} to /var/lib/vz/{volume}",
        *(f"{row * 32768:6}K{' ........' * 4} {row + 1:2}% 40.0M 9s" for row in range(60)),  # over a page
    )
    return cluster.tasks.spawn(given["node"], "download", filename, cluster.access.token_id, work, log=log)


def _fetch(url: str) -> bytes:
    address = urlsplit(url)
    if (address.scheme, address.hostname) != ("http", LOOPBACK):
        raise Rejection(500, f"download failed: the simulator fetches only from http://{LOOPBACK}")
    with closing(http.client.HTTPConnection(LOOPBACK, address.port, timeout=30)) as connection:
        connection.request("GET", address.path)
        reply = connection.getresponse()
        if reply.status != 200:
            raise Rejection(500, f"download failed: ERROR {reply.status}: {reply.reason}")
        return reply.read()


def tasks(cluster: Cluster, given: Arguments) -> object:
    sees_all = cluster.access.allows(f"/nodes/{given['node']}", "Sys.Audit")
    unwanted = {"archive": {"running"}, "active": {"stopped"}, "all": set()}[given.get("source", "archive")]
    return [
        {"upid": task.upid} | ({"endtime": 1, "status": task.result} if task.result else {})
        for task in reversed(list(cluster.tasks.by_upid.values()))
        if task.upid.startswith(f"UPID:{given['node']}:")
        and given.get("vmid") in (None, task.upid.split(":")[6])
        and given.get("typefilter") in (None, task.upid.split(":")[5])
        and ("stopped" if task.result else "running") not in unwanted
        and (sees_all or task.upid.endswith(f":{cluster.access.token_id}:"))
    ][: int(given.get("limit", 50))]


def _task(cluster: Cluster, given: Arguments) -> Task:
    if given["upid"] not in cluster.tasks.by_upid or not given["upid"].startswith(f"UPID:{given['node']}:"):
        raise bad_parameter("upid", "no such task")
    return cluster.tasks.by_upid[given["upid"]]


def task_status(cluster: Cluster, given: Arguments) -> object:
    result = _task(cluster, given).result
    return {"status": "stopped", "exitstatus": result} if result else {"status": "running"}


def task_log(cluster: Cluster, given: Arguments) -> object:
    lines = (_task(cluster, given).log or ["no content"])[: int(given.get("limit", 50)) or None]
    return [{"n": number, "t": text} for number, text in enumerate(lines, 1)]


NODE = "/nodes/{node}"
ROUTES = [
    Route("GET", "/version", version),
    Route("GET", "/access/permissions", permissions, required={"path": matching("/.*")}),
    Route("GET", "/cluster/resources", resources, required={"type": matching("vm")}),
    Route("GET", "/cluster/nextid", next_id, optional={"vmid": VMID}),
    Route("GET", "/cluster/mapping/pci", mappings, required={"check-node": TEXT}),
    Route("GET", "/pools", pools),
    Route("GET", "/nodes", nodes),
    Route("GET", NODE + "/dns", dns, needs=(NODE, "Sys.Audit")),
    Route("GET", NODE + "/status", status, needs=(NODE, "Sys.Audit")),
    Route("GET", NODE + "/network", bridges, required={"type": matching("any_bridge")}),
    Route("GET", NODE + "/storage", storages),
    Route(
        "GET",
        NODE + "/storage/{storage}/content",
        content,
        needs=("/storage/{storage}", *MAY_SEE_STORAGE),
        required={"content": matching("import|vztmpl|snippets")},
    ),
    Route(
        "POST",
        NODE + "/storage/{storage}/download-url",
        download,
        needs=("/storage/{storage}", "Datastore.AllocateTemplate"),
        required={"content": matching("import|vztmpl"), "url": matching("https?://.*"), "filename": TEXT},
        optional={"checksum": TEXT, "checksum-algorithm": matching("md5|sha(1|224|256|384|512)")},
    ),
    Route(
        "GET",
        NODE + "/tasks",
        tasks,
        optional={"source": matching("archive|active|all"), "limit": between(0), "vmid": VMID, "typefilter": TEXT},
    ),
    Route("GET", NODE + "/tasks/{upid}/status", task_status),
    Route("GET", NODE + "/tasks/{upid}/log", task_log, optional={"limit": between(0)}),
]
