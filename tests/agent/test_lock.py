"""What a killed job left running is ended, and nothing else."""

import json
import os
import signal
import subprocess
from contextlib import suppress

import pytest

from llamawright.agent.jobs import lock
from llamawright.agent.services.supervisor import is_alive
from llamawright.agent.store.state import boot_id
from llamawright.agent.system import locks
from tests.lab.controller import eventually


@pytest.fixture
def orphan(make_host):
    """Starts a process whose group's leader has ended, and which the lock's record names."""
    layout, groups = make_host().layout, []

    def start(holding_the_lock):
        with layout.lock.open("ab") as file:
            if holding_the_lock:
                assert locks.try_to_take(file)
            script = "sleep 60 >/dev/null & echo $!"
            options = {"stdout": subprocess.PIPE, "pass_fds": [file.fileno()], "start_new_session": True}
            with subprocess.Popen(["sh", "-c", script], **options) as leader:
                member = int(leader.stdout.read())
        groups.append(leader.pid)
        record = {"job": "1", "subject": "rebuild", "request": "", "pid": leader.pid, "boot": boot_id()}
        layout.lock.write_text(json.dumps(record))
        return layout, member

    yield start
    for group in groups:
        with suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)


def test_the_number_in_a_free_lock_may_be_anybodys_by_now(orphan, monkeypatch):
    layout, _ = orphan(holding_the_lock=False)
    signalled = []
    with monkeypatch.context() as patch:
        patch.setattr(os, "killpg", lambda *given: signalled.append(given))
        lock.end_leftovers(layout)
    assert signalled == []
    assert "pid" not in layout.lock.read_text()


def test_a_dead_jobs_worker_that_holds_the_lock_is_killed(orphan):
    layout, worker = orphan(holding_the_lock=True)
    lock.end_leftovers(layout)
    eventually(lambda: not is_alive(worker), timeout=20)
    assert not locks.is_held(layout.lock)
