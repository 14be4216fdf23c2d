"""What a killed job leaves behind is put right by whoever takes the lock next."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.lab.controller import eventually, is_healthy

pytestmark = pytest.mark.slow


def run_the_agent(host, *words):
    """As the host's own units and cron lines do."""
    command = [sys.executable, "-I", host.root / "agent.pyz", *words]
    return subprocess.run(command, capture_output=True, text=True).stdout


def keep_the_watch_away(host):
    host.write(watch={"interval": "1d"})
    host.run("provision")
    host.settle()


def verdicts(host):
    return [(run["action"], run["outcomes"][0]["verdict"]) for run in host.history()]


def test_an_incumbent_that_does_not_come_back_is_reported_once_and_tried_again(local, tmp_path):
    told = tmp_path / "told"
    local.write(notify={"type": "command", "command": ["tee", "-a", told]}, watch={"interval": 1})
    local.run("provision")
    local.settle()
    server = local.server()
    program = Path(server["argv"][0])
    hidden = program.rename(program.with_name("hidden"))
    program.write_text("#!/bin/sh\necho a library is missing; exit 127\n")
    program.chmod(0o755)
    local.edit_state(lambda state: state["servers"]["chat"].update(paused=True))
    os.kill(server["pid"], signal.SIGKILL)

    eventually(lambda: "its program no longer runs" in told.read_text())
    run_the_agent(local, "recover")
    run_the_agent(local, "rebuild", "--if-due")
    assert told.read_text().count("box: `chat` is down") == 1
    assert not json.loads((local.root / "state.json").read_text())["servers"]["chat"]["paused"]

    hidden.rename(program)
    eventually(lambda: "is well again" in told.read_text())
    assert is_healthy(server["url"])
    assert verdicts(local)[-2:] == [("watch", "failed"), ("watch", "unchanged")]


def test_an_incumbent_that_does_not_return_from_its_turn_fails_that_run(serving, upstream):
    serving.write(gate={"side_by_side": False})
    upstream.commit(load_seconds=2)
    rebuild = serving.start("rebuild", real=False)
    eventually((serving.root / "run/trial.json").exists)
    for program in serving.root.glob(f"builds/*-{serving.server()['commit'][:9]}-*/bin/llama-server"):
        program.write_text("#!/bin/sh\nexit 127\n")
    assert "does not run version 1" in serving.finish(rebuild, expect=1).err
    assert verdicts(serving)[1] == ("rebuild", "failed")


def test_damaged_notifiers_do_not_stop_the_job_that_follows_a_killed_one(serving):
    (watch,) = eventually(serving.watch_pids)
    os.kill(watch, signal.SIGSTOP)  # or it might recover from the killed job first
    try:
        serving.settle()
        (serving.root / "private/notifiers.json").write_text("{")
        serving.edit_state(lambda state: state.update(open_run={"action": "tune", "reasons": [], "server": "chat"}))
        assert "Nobody could be notified" in serving.run("gc").err
    finally:
        with suppress(ProcessLookupError):
            os.kill(watch, signal.SIGCONT)
    assert not (serving.root / "work/build").exists()


def test_an_undoing_recovers_from_a_killed_job_before_it_rolls_back(serving, upstream):
    serving.write(gate={"tolerance": 50})
    upstream.commit()
    serving.run("rebuild")
    keep_the_watch_away(serving)
    trial = serving.root / "run/trial.json"
    trial.write_text("{}")
    serving.edit_state(lambda state: state.update(open_run={"action": "tune", "reasons": [], "server": "chat"}))
    run_the_agent(serving, "undo", "chat", "2")
    assert verdicts(serving)[2:] == [("tune", "failed"), ("rollback", "rolled back")]
    assert not trial.exists()
