"""What a killed job leaves behind is put right by whoever takes the lock next."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from llamawright.agent.servers.probation import CRASHES_IN_A_LOOP
from tests.lab.controller import eventually, is_healthy

pytestmark = pytest.mark.slow


def run_the_agent(host, *words):
    """As the host's own units and cron lines do."""
    command = [sys.executable, "-I", host.root / "agent.pyz", *words]
    return subprocess.run(command, capture_output=True, text=True).stdout


def test_an_incumbent_that_does_not_come_back_is_reported_once_and_tried_again(local, tmp_path):
    local.write(notify={"type": "command", "command": ["tee", "-a", tmp_path / "told"]})
    local.run("provision")
    local.settle()
    server = local.server()
    program = local.root / server["argv"][0]
    hidden = program.rename(program.with_name("hidden"))
    os.kill(server["pid"], signal.SIGKILL)
    local.edit_state(lambda state: state["servers"]["chat"].update(paused=True))

    assert "The server `chat` does not run generation 1" in run_the_agent(local, "recover")
    run_the_agent(local, "recover")
    run_the_agent(local, "rebuild", "--if-due")
    (run,) = local.history()[1:]
    assert (run["action"], run["outcomes"][0]["verdict"]) == ("recover", "failed")
    assert (tmp_path / "told").read_text().count("box: recover failed") == 1

    assert not json.loads((local.root / "state.json").read_text())["servers"]["chat"]["paused"]  # as older agents wait

    hidden.rename(program)
    for _ in range(2):
        run_the_agent(local, "rebuild", "--if-due")
    assert is_healthy(server["url"])
    assert (tmp_path / "told").read_text().count("It is serving again.") == 1


def test_an_incumbent_that_does_not_return_from_its_turn_is_reported_by_that_run_alone(serving, upstream):
    program = Path(serving.server()["argv"][0])
    program.rename(program.with_name("hidden"))
    serving.write(gate={"side_by_side": False})
    upstream.commit()
    assert "does not run generation 1" in serving.run("rebuild", expect=1).err
    serving.settle()
    assert [(run["action"], run["outcomes"][0]["verdict"]) for run in serving.history()[1:]] == [("rebuild", "failed")]
    assert json.loads((serving.root / "state.json").read_text())["servers"]["chat"]["start_failed"]


def test_damaged_notifiers_do_not_stop_the_job_that_follows_a_killed_one(serving):
    (serving.root / "private/notifiers.json").write_text("{")
    serving.edit_state(lambda state: state.update(open_run={"action": "tune", "reasons": [], "server": "chat"}))
    assert "Nobody could be notified" in serving.run("gc").err
    assert not (serving.root / "work/build").exists()


def test_probation_recovers_from_a_killed_job_before_it_rolls_back(serving, upstream):
    serving.write(gate={"tolerance": 50})
    upstream.commit()
    serving.run("rebuild")
    serving.settle()
    trial = serving.root / "run/trial.json"
    trial.write_text("{}")
    serving.edit_state(lambda state: state.update(open_run={"action": "tune", "reasons": [], "server": "chat"}))
    killed = []

    def running_again():
        server = serving.server()
        return server["healthy"] and server["pid"] not in killed and server["pid"]

    for _ in range(CRASHES_IN_A_LOOP):
        killed.append(eventually(running_again))
        os.kill(killed[-1], signal.SIGKILL)
    eventually(lambda: serving.history()[-1]["action"] == "rollback")
    assert [(run["action"], run["outcomes"][0]["verdict"]) for run in serving.history()[2:]] == [
        ("tune", "failed"),
        ("rollback", "rolled back"),
    ]
    assert not trial.exists()
