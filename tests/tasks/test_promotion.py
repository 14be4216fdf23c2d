"""Good commits serve, and every way back works."""

import os
import shutil
import signal
from pathlib import Path

import pytest
import requests

from llamawright.agent.servers.probation import CRASHES_IN_A_LOOP
from tests.lab.controller import eventually, is_healthy
from tests.lab.upstream import compiler_of, tiny_gguf


def test_a_new_commit_serves_and_a_rollback_stays(serving, upstream):
    first = serving.server()
    commit = upstream.commit()
    assert serving.run("provision", "--json").json["changed"] is False  # only a rebuild moves the commit
    both = [serving.start("rebuild", "--json", host=False, real=False) for _ in range(2)]
    for process in both:
        serving.finish(process)
    assert [run["outcomes"][0]["verdict"] for run in serving.history()].count("promoted") == 2  # with the first
    second = serving.server()
    assert (second["commit"], second["label"], second["healthy"]) == (commit, "b1002", True)
    nothing_newer = serving.run("rebuild", "--json").json["hosts"]["box"]
    assert nothing_newer["runs"] and not any(step["changes"] for step in nothing_newer["steps"])

    hidden = upstream.path.rename(upstream.path.with_name("hidden"))
    serving.run("rollback")
    hidden.rename(upstream.path)
    assert (serving.server()["argv"], serving.server()["healthy"]) == (first["argv"], True)
    assert "no earlier version" in serving.run("rollback", expect=1).err
    serving.age(days=40)
    assert "rolled back before" in serving.run("rebuild", "--if-due").err
    assert serving.server()["generation"] == first["generation"]


@pytest.mark.slow
def test_new_settings_take_the_same_path_and_a_slowdown_only_warns(serving, tmp_path):
    first = serving.server()
    serving.write(servers={"chat": {"args": ["--no-such-flag"]}})
    assert "does not accept `--no-such-flag`" in serving.run("provision", expect=3).err
    slow = tiny_gguf(tmp_path / "slow.gguf")
    (tmp_path / "slow.gguf.slowdown").write_text("3")
    serving.write(servers={"chat": {"args": [], "model": slow, "top_k": 7}})
    assert "With the new settings, generation speed falls" in serving.run("provision").err
    assert serving.server()["model"] == str(slow)
    serving.run("rollback")
    assert serving.run("rebuild", "--if-due").err == ""
    assert serving.server()["argv"] == first["argv"]


@pytest.mark.slow
def test_a_rollback_cancels_a_rebuild_and_the_schedule_does_not_undo_it(serving, upstream):
    serving.write(engine={"cmake": {"GGML_CCACHE": "OFF"}})
    serving.write(rebuild={"commit_age": "60d"})
    serving.run("provision")
    upstream.commit(compile_seconds=613)
    rebuild = serving.start("rebuild", real=False)
    eventually(lambda: compiler_of(613))
    assert "cancelling the rebuild" in serving.run("rollback").err
    serving.finish(rebuild, expect=1)
    eventually(lambda: not compiler_of(613))
    assert [run["outcomes"][0]["verdict"] for run in serving.history()[2:]] == ["failed", "rolled back"]
    upstream.commit(age_days=0)
    serving.age(days=40)
    serving.run("rebuild", "--if-due")
    assert serving.server()["generation"] == "1"


@pytest.mark.slow
def test_a_build_that_fails_only_in_service_is_taken_out(serving, upstream):
    first = serving.server()
    upstream.commit(crash_on_port=first["port"])
    assert "failed in service" in serving.run("rebuild", expect=3).err
    assert (serving.server()["generation"], serving.server()["healthy"]) == (first["generation"], True)


@pytest.mark.slow
def test_a_crash_loop_soon_after_is_rolled_back(serving, upstream):
    upstream.commit()
    serving.run("rebuild")
    killed = []

    def running_again():
        server = serving.server()
        return server["healthy"] and server["pid"] not in killed and server["pid"]

    for _ in range(CRASHES_IN_A_LOOP):  # and no more, or the next would hit the generation that it goes back to
        killed.append(eventually(running_again))
        os.kill(killed[-1], signal.SIGKILL)
    (rollback,) = eventually(lambda: [run for run in serving.history() if run["action"] == "rollback"])
    assert rollback["reasons"] == ["`chat` kept failing soon after it was changed"]
    assert (serving.server()["generation"], serving.server()["healthy"]) == ("1", True)


def test_a_busy_server_gives_no_verdict(serving, upstream):
    url, answers = serving.server()["url"], set()
    upstream.commit()
    serving.write(gate={"time_limit": "1s"})
    rebuild = serving.start("rebuild", real=False)
    while rebuild.poll() is None:
        answers.add(requests.post(f"{url}/completion", json={"prompt": "Go on", "n_predict": 1000}).status_code)
    undecided = serving.finish(rebuild, expect=3)
    assert "discarded for overlapping real traffic" in undecided.err
    assert serving.status()["last_run"]["verdict"] == "inconclusive"
    assert answers == {200} and is_healthy(url)


def test_a_switch_waits_for_an_open_request(serving):
    url = serving.server()["url"]
    serving.write(servers={"chat": {"top_k": 7}})
    provision = serving.start("provision", real=False)
    eventually((serving.root / "run/trial.json").exists)
    answer = requests.post(f"{url}/completion", json={"prompt": "Go on", "n_predict": 7000})  # for 7 s
    assert answer.json()["tokens_predicted"] == 7000
    serving.finish(provision)
    assert serving.server()["generation"] == "2"


@pytest.mark.slow
def test_when_the_incumbent_no_longer_runs_being_right_is_enough(serving, upstream):
    serving.write(watch={"interval": "1h"})  # or it would rebuild the incumbent
    serving.run("provision")
    server = serving.server()
    shutil.rmtree(Path(server["argv"][0]).parent)
    os.kill(server["pid"], signal.SIGKILL)
    upstream.commit(garble=True)
    assert "wrong where the old one is right" in serving.run("rebuild", expect=1).err
    upstream.commit(slow_generation=2)
    assert "speed could not be compared, since the old version does not run" in serving.run("rebuild").err
    assert serving.server()["healthy"]
