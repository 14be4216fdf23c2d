"""Interruptions and faults end in one working VM, or in an error that says what happened."""

import itertools
from contextlib import contextmanager

import pytest
import requests

from llamawright.agent.errors import Failure
from llamawright.proxmox import tasks
from tests.proxmox.support import KEY, assert_one_finished_vm, disks


@contextmanager
def interrupt_after(calls):
    """Ctrl-C as the reply to that many HTTP requests arrives."""
    send, counter = requests.Session.send, itertools.count(1)

    def interrupted(*args, **kwargs):
        reply = send(*args, **kwargs)
        if next(counter) == calls:
            raise KeyboardInterrupt
        return reply

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(requests.Session, "send", interrupted)
        yield


def interrupted_everywhere(pve, prepare, ensure):
    """Yields once for each call, after an interruption there and one more run."""
    for calls in itertools.count(1):
        pve.cluster.tasks.join()
        for record in (pve.vms, pve.requests, *(each.volumes for each in pve.cluster.storages.values())):
            record.clear()
        prepare()
        try:
            with interrupt_after(calls):
                ensure()
            break
        except KeyboardInterrupt:
            ensure()
        yield calls
    assert calls > 20


def test_an_interruption_after_any_call_is_resumed(pve, machine):
    for calls in interrupted_everywhere(pve, lambda: None, lambda: machine().ensure(KEY)):
        assert_one_finished_vm(pve)
        assert len(pve.changes) == 4, f"something was done twice after call {calls}"


@pytest.mark.parametrize("version", [8])
def test_an_interrupted_clone_is_resumed(pve, machine):
    for _ in interrupted_everywhere(pve, lambda: pve.add_template(9000), lambda: machine(template=9000).ensure(KEY)):
        assert list(pve.vms) == [9000, 100] and pve.vms[100].running and pve.vms[100].ssh_keys == [KEY]
        assert disks(pve) == ["vm-100-cloudinit", "vm-100-disk-0", "vm-9000-disk-0"]
        assert len(pve.changes) == 4


def test_an_interrupted_change_is_resumed_and_touches_no_other_vm(pve, machine):
    pve.cluster.mappings["rtx"] = ["pve"]
    settings = {"vmid": 105, "adopt": True, "snapshot": True, "disk": 40960, "vlan": 7, "gpus": ("rtx",)}

    def prepare():
        pve.add_usual_vm(104), pve.add_usual_vm(105)

    for _ in interrupted_everywhere(pve, prepare, lambda: machine(**settings).ensure("", may_restart=True)):
        vm = pve.vms[105]
        assert (vm.running, vm.config["cpu"], vm.pending, len(vm.snapshots)) == (True, "host", {}, 1)
        assert vm.config["net0"] == "virtio=BC:24:11:AA:BB:CC,bridge=vmbr0,firewall=1,tag=7"
        assert [key for key in vm.config if key.startswith("hostpci")] == ["hostpci0"]
        assert disks(pve) == ["vm-104-disk-0", "vm-105-disk-0"]
        assert all("/105/" in change.path for change in pve.changes)


LOCK_TIMEOUT = "can't lock file '/var/lock/qemu-server/lock-100.conf' - got timeout"


def test_a_lock_timeout_is_tried_again_and_then_explained(pve, machine):
    pve.fail("POST .*/qemu$", 500, LOCK_TIMEOUT)
    for _ in range(6):
        pve.cluster.tasks.end_next("qmstart", LOCK_TIMEOUT)
    with pytest.raises(Failure, match="Another job is using the guest"):
        machine().ensure(KEY)
    machine().ensure(KEY)
    assert_one_finished_vm(pve)


@pytest.mark.parametrize("call", ["POST .*/config", "shutdown", "status/start", "POST .*/snapshot"])
def test_a_change_whose_reply_was_lost_is_finished_by_the_next_run(pve, machine, call):
    vm, adopted = pve.add_usual_vm(105, cpuunits="100"), {"vmid": 105, "adopt": True, "snapshot": True}
    pve.fail(call, 596, "Connection timed out", after_acting=True)
    with pytest.raises(Failure, match="Running the command again"):
        machine(**adopted).ensure("", may_restart=True)
    machine(**adopted).ensure("", may_restart=True)
    assert (vm.running, vm.config["cpu"], len(vm.snapshots), len(pve.changes)) == (True, "host", 1, 4)


def test_full_storage_leaves_no_vm_and_no_disk(pve, machine):
    storage = pve.cluster.storages["local-lvm"]
    storage.free = 2**30
    with pytest.raises(Failure, match="local-lvm on pve has only 1G free"):
        machine().ensure(KEY)
    storage.free = 2**40
    pve.before("POST .*/qemu$", lambda: setattr(storage, "free", 0))
    with pytest.raises(Failure, match="Free some space"):
        machine().ensure(KEY)
    assert (pve.vms, disks(pve)) == ({}, [])
    storage.free = 2**40
    machine().ensure(KEY)
    assert_one_finished_vm(pve)


def test_a_reverse_proxy_that_drops_the_reason_does_not_hide_a_lost_race(pve, machine):
    pve.behind_a_proxy = True
    pve.add_template(9000)
    pve.before("/clone", lambda: pve.add_vm(100, name="faster"))
    machine(template=9000).ensure(KEY)
    assert (pve.vms[100].config["name"], pve.vms[101].config["name"]) == ("faster", "ironkeep")


@pytest.mark.parametrize(
    ("kind", "call", "settings"),
    [
        ("download", "download-url", {}),
        ("qmcreate", "POST .*/qemu$", {}),
        ("qmcreate", "POST .*/qemu$", {"vmid": 120}),
        ("qmcreate", "POST .*/qemu$", {"pool": "ai"}),
        ("resize", "resize$", {}),
        ("qmstart", "status/start", {}),
    ],
)
def test_a_task_whose_reply_was_lost_is_waited_for(pve, machine, kind, call, settings):
    if "pool" in settings:  # the token then cannot see the VM until the task has ended
        pve.cluster.pools.add("ai")
        pve.cluster.access.grants["/vms"] = set()
    pve.fail(call, 596, "Connection timed out", after_acting=True)
    with pve.cluster.tasks.held(kind) as release:
        with pytest.raises(Failure, match="Running the command again"):
            machine(**settings).ensure(KEY)
        assert machine(**settings).pending()
        pve.before(f":{kind}:.*/log", release)
        machine(**settings).ensure(KEY)
    assert_one_finished_vm(pve)
    assert len(pve.changes) == 4


def test_a_create_that_ends_while_we_look_is_noticed(pve, machine):
    pve.fail("POST .*/qemu$", 0, after_acting=True)
    with pve.cluster.tasks.held("qmcreate") as release:
        with pytest.raises(Failure):
            machine().ensure(KEY)
        pve.before("/tasks$", lambda: (release(), pve.cluster.tasks.join()))
        machine().ensure(KEY)
    assert_one_finished_vm(pve)


def test_destroy_waits_for_a_create_that_is_still_running(pve, machine):
    pve.fail("POST .*/qemu$", 0, after_acting=True)
    with pve.cluster.tasks.held("qmcreate") as release:
        with pytest.raises(Failure):
            machine().ensure(KEY)
        pve.before(":qmcreate:.*/log", release)
        assert machine().destroy() == ["delete VM 100 and its disks"]
    assert (pve.vms, disks(pve)) == ({}, [])


def test_a_short_outage_and_a_slow_resize_are_ridden_out(pve, machine):
    pve.fail(":qmcreate:.*/status", 0)
    pve.fail(":qmcreate:.*/status", 596, "Connection timed out")
    pve.cluster.tasks.end_next("resize", "command 'qemu-img resize' failed: got timeout")
    machine().ensure(KEY)
    assert_one_finished_vm(pve)


def test_a_long_outage_is_reported(pve, machine, monkeypatch):
    monkeypatch.setattr(tasks, "OUTAGE_SECONDS", 0)
    pve.fail(":download:.*/status", 595, "No route to host")
    with pytest.raises(Failure, match="No route to host"):
        machine().ensure(KEY)


def test_a_task_that_never_ends_is_reported(pve, machine, monkeypatch):
    monkeypatch.setattr(tasks, "PATIENCE_SECONDS", 0.02)
    with pve.cluster.tasks.held("download"), pytest.raises(Failure, match="still running"):
        machine().ensure(KEY)


def test_a_task_with_warnings_has_succeeded(pve, machine, reporter):
    pve.cluster.tasks.end_next("qmstart", "WARNINGS: 1")
    machine().ensure(KEY)
    assert_one_finished_vm(pve)
    assert reporter.warnings == ["Proxmox could start the VM, but said: WARN: something is deprecated"]


@pytest.mark.parametrize(
    ("kind", "result", "advice"),
    [
        ("qmcreate", "unable to create VM 100 - No space left on device", "Free some space"),
        ("resize", "VM is locked (backup)", "qm unlock"),
        ("qmstart", "start failed: QEMU exited with code 1", "pvenode task log 'UPID:pve:"),
    ],
)
def test_a_failed_task_is_explained_and_the_next_run_recovers(pve, machine, kind, result, advice):
    pve.cluster.tasks.end_next(kind, result)
    with pytest.raises(Failure) as caught:
        machine().ensure(KEY)
    assert result in caught.value.cause
    assert advice in caught.value.fix
    machine().ensure(KEY)
    assert_one_finished_vm(pve)
