"""Our requests against Proxmox's own description of its API, which shares no mistakes with the simulator."""

import json
import re
from pathlib import Path

import pytest

from llamawright.agent.errors import Failure
from llamawright.proxmox.guests import Container
from tests.lab.pve.cluster import Node
from tests.lab.pve.simulator import ROUTES
from tests.proxmox.support import KEY, spec_for

REFERENCE = Path(__file__).parents[3] / "shared" / "reference"

NOT_IN_THE_EXTRACT = r"/(dns|aplinfo|lxc/[^/]+/(pending|resize|snapshot))$"

pytestmark = pytest.mark.skipif(
    not REFERENCE.is_dir(), reason="../shared/reference, which holds the Proxmox API schema, is absent"
)


def check_all(given, declared):
    for name, rules in declared.items():
        assert name in given or rules.get("optional") or "alias" in rules or "default" in rules, name
    for name, value in given.items():
        check(value, declared.get(name) or declared[re.sub(r"\d+$", "[n]", name)])


def check(value, rules):
    if rules.get("type") == "boolean":
        assert value in ("0", "1")
    if rules.get("type") == "integer":
        assert int(rules.get("minimum", 0)) <= int(value) <= int(rules.get("maximum", value))
    assert value in (rules.get("enum") or [value])
    assert len(value) <= rules.get("maxLength", len(value))
    assert re.fullmatch(rules.get("pattern", "(?s).*").replace("(?^:", "(?:"), value)
    if isinstance(keys := rules.get("format"), dict):
        given = {}
        for key, equals, item in (part.partition("=") for part in value.split(",")):
            if not equals:
                given[next(name for name in keys if keys[name].get("default_key"))] = key
            elif "keyAlias" in keys[key]:  # virtio=MAC stands for model=virtio,macaddr=MAC
                given |= {keys[key]["keyAlias"]: key, keys[key]["alias"]: item}
            else:
                given[key] = item
        check_all(given, keys)


def endpoint_for(request, endpoints):
    for endpoint in endpoints:
        found = re.fullmatch(re.sub(r"{(\w+)}", r"(?P<\1>[^/]+)", endpoint["path"]), request.path)
        if found and endpoint["method"] == request.method:
            return endpoint, found.groupdict()
    pytest.fail(f"Proxmox has no {request.method} {request.path}")


def use_a_container(pve, reporter):
    def container(**settings):
        return Container("ct", spec_for(pve, kind="container", image_url=None, **settings), reporter)

    container(pool="ai", vlan=7, cores=2, nameservers=("192.0.2.2",)).ensure(KEY)
    container(memory=4096, address="dhcp", gateway=None).ensure(KEY, may_restart=True)
    container().address(), container().failure_to_grow()
    pve.cluster.nodes["pve"].devices.add("/dev/kfd")
    next(vm for vm in pve.vms.values() if vm.kind == "lxc").config["dev0"] = "/dev/kfd"
    container().restart()
    container().destroy()


@pytest.mark.parametrize("version", [8, 9])
def test_every_request_fits_the_schema(pve, machine, reporter, version):
    pve.cluster.pools.add("ai")
    pve.cluster.tasks.end_next("qmstart", "WARNINGS: 1")  # so that a log is read
    unusual = {"vmid": 120, "pool": "ai", "vlan": 7, "mac": "BC:24:11:00:00:01", "disk": 10000}
    for settings in ({}, unusual | {"image": "debian-13", "nameservers": ("192.0.2.2",)}):
        machine(**settings).ensure(KEY)
        machine(**settings).destroy()
    pve.cluster.nodes["other"], pve.cluster.mappings["rtx"] = Node("avx2", sockets=2), ["other"]
    pve.cluster.storages["local-lvm"].shared = True
    pve.cluster.storages["local"].content.add("snippets")
    pve.cluster.storages["local"].volumes["snippets/a.yaml"] = b""
    pve.add_template(9000, cipassword="secret")
    fast = {"node": "auto", "gpus": ("rtx",), "numa_bind": True, "vendor_data": "local:snippets/a.yaml"}
    for name, source in (("imported", {}), ("cloned", {"template": 9000, "pool": "ai"})):
        machine(name, address="dhcp", **fast, **source).ensure(KEY)
    machine("cloned").address(), machine("cloned").host_key("ssh-ed25519")
    pve.add_usual_vm(105)
    with pytest.raises(Failure, match="old settings back"):
        machine(vmid=105, adopt=True, snapshot=True, vlan=7, cpu="SapphireRapids").ensure("", may_restart=True)

    machine("cloned").instance_id(), machine("cloned").account_of_itself()
    use_a_container(pve, reporter)

    schema = json.loads((REFERENCE / "proxmox-api-schema.json").read_text())
    used = set()
    for request in pve.requests:
        if re.search(NOT_IN_THE_EXTRACT, request.path):
            continue
        endpoint, variables = endpoint_for(request, schema["versions"][str(version)]["endpoints"])
        assert endpoint["allowtoken"]
        check_all(request.parameters | variables, endpoint["parameters"].get("properties", {}))
        used.add((endpoint["method"], endpoint["path"]))
    assert used == {(route.method, route.path) for route in ROUTES if not re.search(NOT_IN_THE_EXTRACT, route.path)}
