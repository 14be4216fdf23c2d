"""The simulator against exchanges that were recorded from Proxmox's own daemons.

Each request is sent to a cluster that is arranged for it. The status must be the same, and all that the simulator
answers must be in Proxmox's answers too, with the same type.
"""

import json
import re
from copy import deepcopy
from pathlib import Path

import pytest
import requests

from tests.lab.pve.simulator import ROUTES, TOKEN_ID
from tests.lab.pve.tasks import Task

RECORDINGS = Path(__file__).parents[3] / "shared/data/proxmox"
NAMES_OF_PRIVILEGES = "/access/permissions"  # whose keys are data

pytestmark = pytest.mark.skipif(not RECORDINGS.is_dir(), reason="../shared, which holds the recordings, is absent")


def shapes(value, where="", keys_are_data=False):
    """Yield the place and type of everything in a JSON value."""
    yield where, type(value).__name__
    if isinstance(value, dict):
        for key, item in value.items():
            yield from shapes(item, f"{where}.{'*' if keys_are_data and where else key}", keys_are_data)
    elif isinstance(value, list):
        for item in value:
            yield from shapes(item, f"{where}[]", keys_are_data)


def route_of(exchange):
    (route,) = [
        each for each in ROUTES if each.method == exchange["method"] and each.pattern.fullmatch(exchange["path"])
    ]
    return route.method, route.path


def arrange_the_cluster(pve, exchange):
    cluster, given = pve.cluster, exchange["parameters"]
    cluster.nodes["pve"].bridges += ("vmbr1",)
    cluster.mappings["rtx"] = ["pve"]
    cluster.pools.add("llamawright")
    cluster.storages["local"].volumes["import/an.qcow2"] = b""
    if "url" in given:
        given["url"] = pve.settings()["image_url"]
    if exchange["path"] == "/cluster/resources":
        pve.add_usual_vm(100)
    if task := re.search(r"tasks/(UPID[^/]*)", exchange["path"]):
        data = exchange["body"]["data"]
        cluster.tasks.by_upid[task[1]] = Task(task[1], result=isinstance(data, dict) and data.get("exitstatus"))
    if denied := re.search(r"check failed \((/\S+),", exchange["reason"]):
        cluster.access.grants[denied[1]] = set()
    if "vmid" in given and exchange["status"] == 400:
        pve.add_usual_vm(int(given["vmid"]))


def arrange_the_vm(pve, exchange, vmid):
    def guest_agent(command, file):
        if "No such file" in exchange["reason"]:
            raise FileNotFoundError
        return None if "not running" in exchange["reason"] else "a key" if file else []

    data = exchange["body"]["data"]
    vm = pve.add_usual_vm(vmid, agent="1", ipconfig0="ip=dhcp")
    vm.guest_agent = guest_agent
    vm.ha = "started" if exchange["scenario"].startswith("ha") else None
    vm.running = exchange["method"] != "DELETE" or "is running" in exchange["reason"]
    if exchange["scenario"] == "locked":
        vm.config["lock"] = "backup"
    if exchange["path"].endswith("/clone"):
        vm.config["net0"] = vm.config["net0"].replace("vmbr0", "vmbr1")
    if exchange["method"] == "GET" and exchange["path"].endswith("/config"):
        vm.config = {key: str(value) for key, value in data.items()}


def reply_to(pve, exchange):
    arrange_the_cluster(pve, exchange)
    vm = re.search(r"/qemu/(\d+)", exchange["path"])
    if vm and "Configuration file" not in exchange["reason"]:
        arrange_the_vm(pve, exchange, int(vm[1]))
    secret = "wrong" if exchange["status"] == 401 else pve.secret
    where = "params" if exchange["method"] in ("GET", "DELETE") else "data"
    return requests.request(
        exchange["method"],
        f"https://{pve.settings()['api']}/api2/json{exchange['path']}",
        headers={"Authorization": f"PVEAPIToken={TOKEN_ID}={secret}"},
        verify=pve.certificate.file,
        **{where: exchange["parameters"]},
    )


def differences(exchange, reply, known_shapes):
    if reply.status_code != exchange["status"]:
        yield f"status {reply.status_code} {reply.text}"
    elif not reply.ok:
        if reply.reason.split(":")[0] != exchange["reason"].split(":")[0]:
            yield f"reason {reply.reason}"
        if set(reply.json() if reply.text else ()) != set(exchange["body"] or ()):
            yield f"body {reply.text}"
    else:
        yield from set(shapes(reply.json(), keys_are_data=exchange["path"] == NAMES_OF_PRIVILEGES)) - known_shapes
        theirs, ours = exchange["body"]["data"], reply.json()["data"]
        if str(theirs).startswith("UPID") and ours.split(":")[5] != theirs.split(":")[5]:
            yield f"task {ours}"


@pytest.mark.parametrize("version", [8, 9])
def test_the_simulator_answers_as_proxmox_did(pve, version):
    (file,) = RECORDINGS.glob(f"pve-{version}.*.json")
    exchanges = json.loads(file.read_text())
    known = {}
    for exchange in exchanges:
        seen = shapes(exchange["body"], keys_are_data=exchange["path"] == NAMES_OF_PRIVILEGES)
        known.setdefault(route_of(exchange), set()).update(seen)

    untouched, found = deepcopy(pve.cluster), []
    for exchange in exchanges:
        reply = reply_to(pve, exchange)
        for difference in differences(exchange, reply, known[route_of(exchange)]):
            found.append(f"{exchange['scenario']}: {exchange['method']} {exchange['path']}: {difference}")
        pve.cluster.tasks.join()
        pve.cluster = deepcopy(untouched)
        pve.vms = pve.cluster.vms
    assert len(exchanges) > 100 and found == [], "\n".join(found)
