"""Nothing of the owner's is lost, and nothing that the host file asks for is skipped in silence."""

import pytest
import requests

from llamawright.agent.errors import Failure
from llamawright.config.document import Document
from llamawright.config.loading import parse_host
from llamawright.proxmox import images
from llamawright.proxmox.guests import Container
from llamawright.steps import vm
from llamawright.steps.session import Session
from tests.lab.pve.cluster import Node
from tests.proxmox.support import KEY, Recorder, spec_for

ADOPTED = {"vmid": 105, "adopt": True, "address": None}
IN_SHAPE = {"cpu": "host", "balloon": "0"}


@pytest.fixture
def host(pve, controller):
    controller.environment["PROXMOX_TOKEN_SECRET"] = pve.secret
    controller.write(proxmox=pve.settings() | {"address": "192.0.2.10/24"}, servers={"chat": {"model": "/m.gguf"}})
    return controller


@pytest.fixture
def vm_step(host, monkeypatch):
    """Runs the `vm` step with no terminal, and returns its session."""
    monkeypatch.setenv("XDG_DATA_HOME", host.environment["XDG_DATA_HOME"])
    monkeypatch.setattr(Recorder, "confirm", lambda self, question: None, raising=False)

    def run(proxmox, **flags):
        host.write(proxmox=proxmox)
        session = Session(parse_host(Document(host.file)), Recorder(), **flags)
        vm.vm(session)
        return session

    return run


@pytest.mark.parametrize(("node", "has_joined"), [("auto", True), ("pve", False)])
@pytest.mark.parametrize("kind", ["machine", "container"])
def test_a_new_controller_makes_no_second_guest_while_the_first_is_on_a_dead_node(pve, request, kind, node, has_joined):
    machine = request.getfixturevalue(kind)
    machine().ensure(KEY)
    pve.cluster.nodes["down"], pve.vms[100].node = Node("avx2", online=False, has_joined=has_joined), "down"
    pve.requests.clear()
    new = machine(node=node)
    for attempt in (new.plan, new.destroy, lambda: new.ensure(KEY)):
        with pytest.raises(Failure, match=r"(?s)(VM|container) 100 on down.*set `vmid`"):
            attempt()
    assert pve.changes == []


def test_a_renamed_vm_is_found_beyond_a_node_that_is_down(pve, machine):
    pve.cluster.nodes["down"] = Node("avx2", online=False)
    pve.add_vm(110, node="down")
    machine(vmid=120).ensure(KEY)
    pve.vms[120].config["name"], pve.vms[120].listed_by_name_at = "renamed", 0
    assert machine(node="auto").find().vmid == 120


@pytest.mark.parametrize(
    ("place", "option", "volume"),
    [
        ("config", "scsi2", "local-lvm:vm-100-disk-1"),
        ("config", "unused0", "local:100/photos.qcow2"),
        ("pending", "virtio0", "local-lvm:vm-100-disk-1"),
        ("config", "mp0", "tank:subvol-100-disk-0"),
    ],
)
def test_a_guest_with_a_disk_of_the_owners_is_not_destroyed(pve, machine, reporter, place, option, volume):
    container = Container("ct", spec_for(pve, kind="container", image="debian-13", image_url=None), reporter)
    guest = container if option == "mp0" else machine()
    guest.ensure(KEY)
    getattr(pve.vms[100], place)[option] = f"{volume},size=1T"
    pve.vms[100].config["boot"] = f"order={option}"
    pve.requests.clear()
    with pytest.raises(Failure) as refusal:
        guest.destroy()
    assert f"{option} ({volume}, 1T)" in refusal.value.cause and "vm-100-disk-0" not in refusal.value.cause
    assert "Reassign" in refusal.value.fix and pve.changes == []


def test_destroy_names_each_disk_that_goes_and_refuses_before_it_asks(pve, machine, host):
    pve.cluster.mappings["rtx"] = ["pve"]
    machine("box", gpus=("rtx",)).ensure(KEY)
    config = pve.vms[100].config
    config |= {"ide2": "local:iso/a-100-b.iso,media=cdrom", "sata0": "/dev/sdb", "sata1": "local-lvm:vm-1000-disk-0"}
    question = host.run("destroy", expect=2).err
    assert "scsi0 (local-lvm:vm-100-disk-0, 64G)" in question and "efidisk0 (" in question and "sata" not in question
    config["scsi2"] = "local-lvm:vm-100-disk-9,size=1T"
    assert "did not make" in host.run("destroy", expect=1).err


def test_a_checksum_list_may_not_be_redirected_to_plain_http(pve, monkeypatch):
    reply = requests.Response()
    reply.status_code, reply.url, reply._content = 200, "http://nas.lan/SHA256SUMS", b"0" * 64 + b"  a.img"
    monkeypatch.setattr(requests, "get", lambda *_, **__: reply)
    with pytest.raises(Failure, match=r"(?s)plain HTTP.*image_checksum"):
        images.resolve(spec_for(pve, image_url="https://nas.lan/a.img"))


def test_a_vm_that_does_not_fit_in_the_nodes_free_memory_needs_consent(pve, vm_step):
    node = pve.cluster.nodes["pve"]
    node.used_memory = node.memory - 2**30
    assert "memory free" in vm_step({}, dry=True).watcher.warnings[0]
    with pytest.raises(Failure, match=r"(?s)memory free.*--yes"):
        vm_step({})
    assert pve.changes == []
    vm_step({}, yes=True)
    assert pve.vms[100].running


@pytest.mark.parametrize(
    ("config", "settings", "words"),
    [
        ({}, {}, ["CPU type", "--yes"]),
        (IN_SHAPE, {"affinity": "0-3"}, ["qm set 105 --affinity 0-3"]),
        (IN_SHAPE, {"disk": "8G"}, ["never shrunk", "`disk: 32G`"]),
        (IN_SHAPE, {"mac": "BC:24:11:00:00:02"}, ["`mac: BC:24:11:AA:BB:CC`"]),
        (IN_SHAPE, {"nameservers": ["192.0.2.2"]}, ["cloud-init", "`nameservers`"]),
    ],
)
def test_what_the_host_file_asks_for_and_does_not_get_is_left_undone(pve, vm_step, config, settings, words):
    pve.add_usual_vm(105, **config)
    (undone,) = vm_step(ADOPTED | settings).left_undone
    assert undone.fix and all(word in str(undone) for word in words)


def test_a_new_vm_too_can_lack_what_only_root_may_set_and_a_plan_says_so(pve, vm_step):
    assert "--affinity" in vm_step({"affinity": "0-3"}).left_undone[0].fix
    planned = vm_step({}, dry=True)
    assert "--affinity" in planned.left_undone[0].fix and "--affinity" in planned.watcher.warnings[0]
    pve.vms[100].config["affinity"] = "0-3"
    assert vm_step({}).left_undone == []


def test_a_disk_that_the_owner_has_grown_is_no_difference_if_the_file_gives_no_size(pve, vm_step):
    vm_step({"disk": "100G"})
    session = vm_step({"disk": None})
    assert session.left_undone == session.watcher.warnings == []
