"""The scheduled check: what it promotes, what it says, and what cannot stop it."""

import os
import signal
import subprocess
import time

import pytest

from tests.lab.accidents import answers
from tests.lab.controller import eventually, is_healthy
from tests.lab.owner import let_the_watch_look

pytestmark = pytest.mark.slow

TEN_YEARS = 3650 * 86400
MIB = 1 << 20


def rebuilds(host):
    return [run["outcomes"][-1] for run in host.history() if run["action"] == "rebuild"]


def test_a_build_that_fails_the_smoke_benchmark_is_taken_out(host, told):
    host.upstream.commit(errors_on_port=host.server()["port"], errors_after=1)
    host.age(days=40)
    status = host.check()
    assert answers(host.url)
    assert (status, host.server()["generation"]) == (3, "1")
    assert [outcome["verdict"] for outcome in rebuilds(host)] == ["rejected"]
    assert host.check() == 0
    let_the_watch_look(host.root)
    (message,) = told.read()
    assert "rejected" in message


def test_a_build_that_had_no_race_is_promoted_with_a_warning_and_sets_no_record(broken_programs, host, told):
    broken_programs.write_text(host.server()["argv"][0])
    host.kill_servers()
    host.upstream.commit(slow_generation=4)
    host.run("rebuild")
    (outcome,) = rebuilds(host)
    assert (outcome["verdict"], outcome["ratios"]) == ("promoted", {})
    assert outcome["warnings"]
    assert any(outcome["warnings"][0] in message for message in told.read())
    assert host.state()["servers"]["chat"]["records"]["generation"]["generation"] == "1"


def test_a_check_that_loses_its_terminal_during_the_trial_still_finishes(bare, told):
    bare.write(gate={"side_by_side": False})
    bare.run("provision")
    bare.settle()
    commit = bare.upstream.commit(load_seconds=2)
    bare.age(days=40)
    told.forget()
    command = bare.agent_command("rebuild", "--if-due")
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, start_new_session=True) as check:
        eventually((bare.root / "run/trial.json").exists)
        assert not is_healthy(bare.url)
        os.killpg(check.pid, signal.SIGHUP)
    eventually(lambda: answers(bare.url))
    eventually(told.read)
    bare.settle()
    assert [outcome["verdict"] for outcome in rebuilds(bare)] == ["promoted"]
    assert (bare.server()["commit"], len(bare.server_pids()), told.count()) == (commit, 1, 1)


def test_rebuilds_that_reach_no_verdict_are_reported_once_and_again_when_one_does(host, told):
    commit = host.upstream.commit()
    hidden = host.upstream.path.rename(host.folder / "hidden")
    host.age(days=40)
    assert 0 not in [host.check(), host.check()]
    assert (len(rebuilds(host)), told.count()) == (2, 1)

    hidden.rename(host.upstream.path)
    host.edit_state(lambda state: state["last_run"].update(at=state["last_run"]["at"] - 86400))
    assert host.check() == 0
    assert (host.server()["commit"], told.count()) == (commit, 2)


def test_the_owner_hears_when_a_rebuild_that_reached_no_verdict_is_no_longer_due(host, told):
    host.upstream.path.rename(host.folder / "hidden")
    host.age(days=40)
    assert host.check() != 0 and told.count() == 1
    host.age(days=-40)
    assert [host.check(), host.check()] == [0, 0]
    assert told.count() == 2


def test_a_check_under_a_clock_that_was_ahead_does_not_stop_the_schedule(host):
    def was_ahead(state):
        state["servers"]["chat"]["refreshed_at"] += TEN_YEARS

    commit = host.upstream.commit()
    host.edit_state(was_ahead)
    assert host.check() == 0
    assert host.server()["commit"] == commit


def test_a_rest_that_began_in_the_future_is_over(host):
    commit = host.upstream.commit()
    host.age(days=40)
    host.edit_state(lambda state: state["last_run"].update(at=state["last_run"]["at"] + TEN_YEARS, setbacks=2))
    assert host.check() == 0
    assert host.server()["commit"] == commit


def test_a_model_that_came_in_the_future_is_not_new_at_every_check(host):
    def was_ahead(state):
        for model in state["models"].values():
            model["acquired_at"] += TEN_YEARS

    host.edit_state(was_ahead)
    assert host.check() == 0
    assert (host.status()["due"], rebuilds(host)) == ([], [])


def test_a_probation_that_ends_years_from_now_is_over(promoted):
    def was_ahead(state):
        state["servers"]["chat"]["probation_until"] += TEN_YEARS
        state["servers"]["chat"]["probation_until_uptime"]["boot"] = "an earlier one"

    promoted.edit_state(was_ahead)
    for _ in range(3):
        promoted.kill_servers()
        eventually(lambda: answers(promoted.url))
    time.sleep(3)  # for a rollback to follow
    assert promoted.server()["generation"] == "2"


def test_the_log_of_a_server_that_is_never_restarted_is_trimmed(host):
    pids, log = host.server_pids(), host.root / "logs/server-chat.log"
    with log.open("ab") as file:
        file.write(b"slot released\n" * (20 * MIB // 14))
    host.check()
    eventually(lambda: log.stat().st_size <= 16 * MIB)
    assert host.server_pids() == pids
    assert log.samefile(f"/proc/{pids[0]}/fd/2")  # or it would go on filling another file
