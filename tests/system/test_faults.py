"""Whatever happens to a rebuild, a server is working afterwards, the state is readable and the next run completes."""

import random
import time

import pytest
import requests

from tests.lab.controller import eventually, is_healthy
from tests.lab.ssh_host import REBUILD, ROOT

pytestmark = pytest.mark.system

AGENT = f"/usr/bin/python3 -I {ROOT}/agent.pyz"
KILL_THE_AGENT = r"pkill -KILL -f '\.pyz (job|rebuild)'"
WAIT_FOR_THE_JOB = "while systemctl --quiet is-active x-job-test; do sleep 0.5; done"


def assert_sound(box):
    box.settle()
    eventually(lambda: is_healthy(box.url))
    assert requests.post(f"{box.url}/completion", json={"prompt": "Hello", "n_predict": 2}).ok
    state = box.state()
    server = state["servers"]["chat"]
    running = box.guest.run("pgrep -u llamawright -a").stdout.splitlines()
    build = state["generations"][server["current"]]["build"]["id"]
    assert len(running) == 2 and f"/{build}/" in running[0] and "launch server-chat" in running[1]  # its log's filter


def assert_next_run_completes(box, commit):
    box.run("rebuild")
    assert (box.server()["commit"], box.server()["healthy"]) == (commit, True)


@pytest.mark.extended  # where it hits depends on the machine; the next tests, and the years, kill at chosen points
def test_sigkill_at_seeded_points(box):
    points = 100
    box.write(gate={"probation": 0})
    box.run("provision")
    start = f"systemd-run --quiet --collect --unit=x-job-test -p 'ExecStopPost={AGENT} recover' {AGENT} rebuild"
    seconds = {}
    for room_for_two in (True, False):
        box.write(gate={"side_by_side": room_for_two})
        box.run("provision")
        box.upstream.commit()
        began = time.monotonic()
        box.guest.run(f"{AGENT} rebuild")
        seconds[room_for_two] = time.monotonic() - began
    chance, hits = random.Random(20), 0
    for room_for_two in (True, False):
        box.write(gate={"side_by_side": room_for_two})
        box.run("provision")
        while hits < (points // 2 if room_for_two else points):
            commit = box.upstream.commit()
            box.guest.run(start)
            began, delay = time.monotonic(), chance.uniform(0.01, seconds[room_for_two])
            if box.guest.run(f"timeout {delay} sh -c '{WAIT_FOR_THE_JOB}'", check=False).returncode == 0:
                seconds[room_for_two] = time.monotonic() - began  # the machine is less busy than it was
            hits += box.guest.run(KILL_THE_AGENT, check=False).returncode == 0
            assert_sound(box)
    assert_next_run_completes(box, commit)


@pytest.mark.parametrize("blow", ["reset", pytest.param("kill", marks=pytest.mark.extended)])
def test_a_blow_in_the_middle_of_the_switch(box, blow):
    box.run("provision")
    commit = box.upstream.commit(load_seconds=3)
    rebuild = box.start("rebuild")
    eventually(lambda: box.state()["servers"]["chat"]["switch"])
    time.sleep(1)
    box.guest.reset() if blow == "reset" else box.guest.run(KILL_THE_AGENT)
    box.finish(rebuild, expect=1)
    assert_sound(box)
    assert box.state()["servers"]["chat"]["current"] == "1"
    assert_next_run_completes(box, commit)


@pytest.mark.extended  # the simulated year has such resets
def test_a_reset_while_the_incumbent_makes_room(box):
    box.write(gate={"side_by_side": False})
    box.run("provision")
    commit = box.upstream.commit(load_seconds=2)
    rebuild = box.start("rebuild")
    eventually(lambda: not is_healthy(box.url))
    box.guest.reset()
    box.finish(rebuild, expect=1)
    assert_sound(box)
    assert_next_run_completes(box, commit)


def test_a_full_disk_at_any_stage(box):
    box.guest.run("mkdir /var/lib/llamawright; mount -t tmpfs -o size=160m,mode=755 disk /var/lib/llamawright")
    box.run("provision")
    fill = "cat /dev/zero > /var/lib/llamawright/filler"
    stages = {
        "before it starts": lambda: True,
        "compiling": lambda: box.guest.run("pgrep -u llamawright-build cmake", check=False).returncode == 0,
        "on trial": lambda: box.guest.run(f"test -e {ROOT}/run/trial.json", check=False).returncode == 0,
        "switching": lambda: box.state()["servers"]["chat"]["switch"],
    }
    for stage, reached in stages.items():
        commit = box.upstream.commit(compile_seconds=1, load_seconds=1.5)
        rebuild = box.start("rebuild")
        eventually(reached)
        box.guest.run(fill, check=False)
        result = box.finish(rebuild, expect=None)
        assert result.status == 0 or "space" in result.err or "disk is full" in result.err, (stage, result)
        assert_sound(box)
        assert not box.state()["rejected"], stage  # the commit is not to blame
        box.guest.run("rm /var/lib/llamawright/filler")
        assert_next_run_completes(box, commit)


def test_the_timer_and_the_controller_at_once_and_a_dropped_link(box):
    box.run("provision")
    commit = box.upstream.commit(compile_seconds=3)
    box.edit_state(lambda state: state["servers"]["chat"].update(refreshed_at=1e9))
    dropped = box.start("rebuild")
    eventually(lambda: box.guest.run("pgrep -u llamawright-build cmake", check=False).returncode == 0)
    box.guest.run(f"pkill -KILL sshd-session; systemctl start --no-block {REBUILD}")
    assert "connection to the host was lost" in box.finish(dropped, expect=1).err
    assert "attached to the rebuild job" in box.run("rebuild").err
    assert_sound(box)
    assert [run["outcomes"][0]["commit"] for run in box.runs()[1:]] == [commit]


def test_a_crash_loop_is_rolled_back_with_no_controller(box):
    box.run("provision")
    box.upstream.commit()
    box.run("rebuild")

    def kill_until_rolled_back():
        box.guest.run(f"pkill -KILL -f '[/]{crashing}/bin'", check=False)
        return box.runs()[-1]["action"] == "rollback"

    crashing = box.state()["generations"]["2"]["build"]["id"]
    eventually(kill_until_rolled_back)
    assert_sound(box)
    assert box.state()["servers"]["chat"]["current"] == "1"
