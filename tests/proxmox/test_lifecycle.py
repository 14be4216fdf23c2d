"""Creating a VM, leaving it alone, and deleting it."""

import pytest

from llamawright.agent.errors import Failure
from llamawright.proxmox.guests import VirtualMachine
from tests.lab.pve import Simulator
from tests.lab.pve.cluster import Node
from tests.proxmox.support import KEY, assert_one_finished_vm, disks, new_key, spec_for


@pytest.mark.parametrize("version", [8, 9])
def test_ensure_does_what_pending_said(pve, machine, reporter):
    planned = machine().pending()
    assert pve.changes == []

    assert planned == machine().ensure(KEY)
    assert planned == [
        "download ubuntu-26.04 to local",
        "create VM ironkeep on pve",
        "grow the disk to 64G",
        "start the VM",
    ]
    assert_one_finished_vm(pve)
    expected = {"cpu": "host", "cores": "8", "memory": "8192", "balloon": "0", "onboot": "1", "agent": "1"}
    assert pve.vms[100].config.items() >= (expected | {"serial0": "socket", "boot": "order=scsi0"}).items()
    assert reporter.warnings == []


def test_the_guest_is_given_its_login_and_address_and_each_event_once(monkeypatch, reporter):
    own_key, events = new_key("me+you@laptop 100%"), []
    with Simulator(
        on_start=lambda vm: events.append((vm.user, vm.ssh_keys, vm.address, vm.gateway)),
        on_stop=lambda vm: events.append("stop"),
        on_destroy=lambda vm: events.append("destroy"),
        task_seconds=0,
    ) as pve:
        monkeypatch.setenv("PROXMOX_TOKEN_SECRET", pve.secret)
        machine = VirtualMachine("ironkeep", spec_for(pve, user="me", ssh_keys=(own_key, KEY)), reporter)
        machine.ensure(KEY + "\n")
        machine.destroy()
    assert events == [("me", [KEY, own_key], "192.0.2.10/24", "192.0.2.1"), "stop", "destroy"]


@pytest.mark.parametrize(
    ("settings", "option", "expected"),
    [
        ({"address": "dhcp"}, "ipconfig0", "ip=dhcp"),
        ({"gateway": None}, "ipconfig0", "ip=192.0.2.10/24"),
        ({"address": "fd00::5/64", "gateway": "fd00::1"}, "ipconfig0", "ip6=fd00::5/64,gw6=fd00::1"),
        ({"mac": "BC:24:11:00:00:01", "vlan": 7}, "net0", "virtio=BC:24:11:00:00:01,bridge=vmbr0,tag=7"),
        ({"nameservers": ("192.0.2.2", "192.0.2.3")}, "nameserver", "192.0.2.2 192.0.2.3"),
        ({"name": "Big_Box.v2_"}, "name", "big-box-v2"),
        ({"name": "a" * 62 + "_b"}, "name", "a" * 62),
        ({"cores": 3}, "cores", "3"),
    ],
)
def test_settings_reach_the_vm(pve, machine, settings, option, expected):
    machine(**settings).ensure(KEY)
    assert pve.vms[100].config[option] == expected


def test_with_nothing_to_do_it_makes_six_calls_and_fetches_nothing(pve, machine):
    for vmid in range(200, 220):
        pve.add_vm(vmid, name=f"other{vmid}")
    machine().ensure(KEY)
    pve.requests.clear()
    pve.mirror.requests.clear()

    assert machine().pending() == []
    assert len(pve.requests) == 6
    assert machine().ensure(KEY) == []
    assert pve.changes == pve.mirror.requests == []


def test_a_stopped_vm_is_started(pve, machine):
    machine().ensure(KEY)
    pve.vms[100].running = False
    assert not machine().find().running
    assert machine().ensure(KEY) == ["start the VM"]
    assert machine().find().running


def test_the_disk_grows_and_never_shrinks(pve, machine):
    machine().ensure(KEY)
    assert machine(disk=2**20).ensure(KEY) == ["grow the disk to 1024G"]
    assert machine(disk=2**20).pending() == machine(disk=8192).ensure(KEY) == []
    assert "size=1T" in pve.vms[100].config["scsi0"]


def test_another_spelling_is_not_a_difference(pve, machine, reporter):
    machine().ensure(KEY)
    pve.vms[100].config |= {"cpu": "cputype=host", "memory": "current=8192", "sockets": "2", "cores": "4"}
    assert machine(cores=8).pending() == reporter.warnings == []


def test_cpu_flags_are_those_of_the_node_that_the_vm_is_on(pve, machine):
    pve.cluster.nodes["pve"].flags = "sse4_2 avx2"
    pve.cluster.nodes["old"] = Node("sse4_2")
    assert machine().node_cpu_flags() == {"sse4_2", "avx2"}
    machine().ensure(KEY)
    pve.vms[100].node = "old"
    assert machine().node_cpu_flags() == {"sse4_2"}


def test_destroy_leaves_only_the_image_and_the_next_vm_is_a_new_one(pve, machine):
    machine().ensure(KEY)
    first = machine().find()
    assert machine().destroy() == ["stop VM 100", "delete VM 100 and its disks"]
    assert (pve.vms, disks(pve), machine().find(), machine().destroy()) == ({}, [], None, [])

    assert machine().ensure(KEY)[0] == "create VM ironkeep on pve"
    second = machine().find()
    assert second.vmid == first.vmid
    assert second.identity != first.identity


@pytest.mark.parametrize(
    ("config", "advice"), [({"protection": "1"}, "--protection 0"), ({"lock": "backup"}, "qm unlock")]
)
def test_a_vm_that_cannot_be_deleted_is_left_running(pve, machine, config, advice):
    machine().ensure(KEY)
    pve.vms[100].config |= config
    pve.requests.clear()
    with pytest.raises(Failure, match=advice):
        machine().destroy()
    assert pve.changes == []
