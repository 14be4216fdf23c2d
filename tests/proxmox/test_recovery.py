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


def test_an_interruption_after_any_call_is_resumed(pve, machine):
    for calls in itertools.count(1):
        try:
            with interrupt_after(calls):
                machine().ensure(KEY)
            break
        except KeyboardInterrupt:
            machine().ensure(KEY)
        assert_one_finished_vm(pve)
        assert len(pve.changes) == 4, f"something was done twice after call {calls}"
        for record in (pve.vms, pve.requests, *(each.volumes for each in pve.cluster.storages.values())):
            record.clear()
    assert calls > 20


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
