"""The owner starts, stops, restarts and cancels, and the watch does not undo that."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from llamawright.agent.store.layout import Layout
from tests.lab.accidents import answers, stick
from tests.lab.controller import eventually
from tests.lab.owner import alerts_in, let_the_watch_look
from tests.lab.ports import free_port

pytestmark = pytest.mark.slow


def kill_the_watch(host):
    (pid,) = eventually(host.watch_pids)
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: pid not in host.watch_pids())


def assert_stays_stopped(host):
    let_the_watch_look(host.root, 2)
    assert host.server_pids() == [] and host.server()["stopped"]


@pytest.fixture
def killable(bare):
    """It serves, and its watch is a process of the real Python, which takes signals."""
    bare.run("provision", real=True)
    bare.settle()
    return bare


def test_a_stopped_server_stays_so_until_it_is_started(killable):
    host = killable
    host.run("stop", real=True)
    assert host.server_pids() == []
    kill_the_watch(host)
    host.upstream.commit()
    host.age(days=40)
    assert host.check() == 0
    assert_stays_stopped(host)
    host.write(servers={"chat": {"top_k": 7}})
    for task in ("provision", "rebuild", "stop"):
        host.run(task)
        assert_stays_stopped(host)
    assert (host.server()["generation"], alerts_in(host.history())) == ("1", [])

    host.run("start")
    assert answers(host.url) and not host.server()["stopped"]
    host.kill_servers()
    eventually(lambda: answers(host.url))


def test_a_rollback_of_a_stopped_server_only_chooses_what_will_start(promoted):
    promoted.run("stop")
    promoted.run("rollback")
    assert_stays_stopped(promoted)
    promoted.run("start")
    assert answers(promoted.url) and promoted.server()["generation"] == "1"


def test_each_task_acts_on_the_server_that_is_named_or_else_on_all(bare):
    def pids():
        return [server["pid"] for server in bare.status()["servers"].values()]

    bare.write(servers={"two": {"model": bare.model, "port": free_port()}})
    bare.run("provision")
    chat, two = pids()
    bare.run("restart", "--server", "two")
    assert pids()[0] == chat and pids()[1] not in (two, None)
    bare.run("stop", "--server", "two")
    assert pids() == [chat, None]
    bare.run("start")
    assert pids()[0] == chat and pids()[1]
    bare.run("stop")
    bare.run("start", "--server", "two")
    assert pids()[0] is None and pids()[1]
    bare.run("stop", "--server", "three", expect=2)


def test_restarts_by_hand_are_no_crashes(promoted):
    for _ in range(3):
        pids = promoted.server_pids()
        promoted.run("restart")
        assert answers(promoted.url) and promoted.server_pids() != pids
    let_the_watch_look(promoted.root, 2)
    assert (promoted.server()["generation"], alerts_in(promoted.history())) == ("2", [])


def test_restart_cures_a_stuck_request_that_the_watch_still_has_patience_with(bare):
    bare.write(watch={"patience": "1h"}, gate={"idle_wait": 1}, servers={"chat": {"parallel": 1}})
    bare.run("provision")
    stick(bare.url)
    bare.run("restart")
    assert answers(bare.url)


def test_cancel_ends_a_trial_and_the_incumbent_comes_back(host):
    host.write(gate={"side_by_side": False})
    host.upstream.commit(hang=True)
    rebuild = host.start("rebuild", real=False)
    eventually((host.root / "run/trial.json").exists)
    host.run("cancel")
    host.finish(rebuild, expect=1)
    eventually(lambda: answers(host.url))
    host.settle()
    assert (host.status()["running"], host.server()["generation"], len(host.server_pids())) == (None, "1", 1)

    pids = host.server_pids()
    host.run("cancel")  # with nothing to cancel
    assert host.server_pids() == pids


def test_there_is_one_watch_which_cron_brings_back_and_destroy_ends(killable):
    for words in (["watch"], ["rebuild", "--if-due"]):
        kill_the_watch(killable)
        assert not killable.status()["watched"]
        assert [killable.agent(*words).returncode for _ in range(2)] == [0, 0]
        let_the_watch_look(killable.root, 1)
        assert len(killable.watch_pids()) == 1 and killable.status()["watched"]
    killable.run("destroy", "--yes")
    assert killable.watch_pids() == [] and not killable.root.exists()


def test_the_host_is_watched_throughout_a_change_of_agent(killable):
    (pid,) = eventually(killable.watch_pids)
    let_the_watch_look(killable.root, 1)
    marker = next(killable.root.glob(f"run/watch.*.{pid}"))
    environment = Path(f"/proc/{pid}/environ")
    before = environment.read_bytes()
    layout = Layout(killable.root)
    waiter = subprocess.Popen(["flock", layout.watch_lock, "true"])  # ends if ever the lock is free
    try:
        layout.agent.touch()
        eventually(lambda: environment.read_bytes() != before)
        marker.unlink()
        eventually(marker.exists)  # the new agent has begun to look
        assert waiter.poll() is None and killable.watch_pids() == [pid]
    finally:
        waiter.kill()
        waiter.wait()


def test_a_new_watch_does_not_repeat_an_alert_and_still_ends_it(broken_programs, killable, told):
    told.forget()
    broken_programs.write_text(killable.server()["argv"][0])
    killable.kill_servers()
    eventually(told.read)
    let_the_watch_look(killable.root, 1)
    kill_the_watch(killable)
    killable.agent("watch")
    let_the_watch_look(killable.root)
    assert told.count() == 1
    broken_programs.write_text("")
    eventually(lambda: told.count() == 2)
