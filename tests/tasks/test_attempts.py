"""Each attempt gets a verdict of its own, whatever became of the one before."""

import os
import signal

import pytest

from tests.lab.ports import free_port

pytestmark = pytest.mark.slow


def refuse(host, count):
    """The server in service answers that many completions with 503."""
    port = host.settings["servers"]["chat"]["port"]
    host.model.with_name(f"{host.model.name}.refusals-{port}").write_text(str(count))


def test_a_new_server_that_fails_does_not_cost_the_next_its_build(local, upstream):
    upstream.commit(crash_on_port=local.settings["servers"]["chat"]["port"])
    local.write(servers={"second": {"model": local.model, "port": free_port()}})
    failed = local.run("provision", expect=1).err
    assert "failed in service" in failed and "Nothing has been built" not in failed
    (run,) = local.history()
    assert [(each["server"], each["verdict"]) for each in run["outcomes"]] == [
        ("chat", "rejected"),
        ("second", "promoted"),
    ]


def test_a_candidate_that_counts_no_prompt_tokens_is_rejected(serving, upstream):
    upstream.commit(no_prompt_count=True)
    serving.write(gate={"time_limit": "5s"})
    serving.patience = 90
    assert "read no token" in serving.run("rebuild", expect=3).err
    assert serving.status()["last_run"]["verdict"] == "rejected"


def test_an_incumbent_that_errs_does_not_let_a_slower_build_pass(serving, upstream):
    upstream.commit(slow_generation=3)
    refuse(serving, 1)
    assert "The build got slower" in serving.run("rebuild", expect=3).err

    refuse(serving, 1000)
    assert "is running, but does not answer" in serving.run("rebuild", expect=3).err
    status = serving.status()
    assert (status["last_run"]["verdict"], status["servers"]["chat"]["generation"]) == ("inconclusive", "1")


def test_an_incumbent_that_hangs_is_restarted_for_the_race(serving, upstream):
    upstream.commit(slow_generation=3)
    serving.write(gate={"load_timeout": "8s"})
    os.kill(serving.server()["pid"], signal.SIGSTOP)
    assert "The build got slower" in serving.run("rebuild", expect=3).err
    assert serving.server()["healthy"]


def test_new_settings_can_replace_an_incumbent_that_only_errs(serving):
    refuse(serving, 1000)
    serving.write(servers={"chat": {"port": free_port()}})
    serving.run("provision")
    assert serving.server()["generation"] == "2"


def test_history_has_the_settings_that_were_promoted_and_the_commit_that_was_not(serving, upstream):
    first, slow = serving.server()["commit"], upstream.commit(slow_generation=3)
    serving.write(servers={"chat": {"top_k": 7}})
    serving.run("rebuild", expect=3)
    outcomes = serving.history()[-1]["outcomes"]
    assert [(each["verdict"], each["commit"], each["generation"]) for each in outcomes] == [
        ("promoted", first, "2"),
        ("rejected", slow, "2"),
    ]
    assert serving.status()["last_run"]["verdict"] == "rejected"


def test_settings_that_need_the_new_commit_end_in_a_promotion(local, upstream):
    old = upstream.commit(drop_flag="--min-p")
    local.run("provision")
    new = upstream.commit()
    local.write(servers={"chat": {"min_p": 0.1}})
    (run,) = local.run("rebuild", "--json").json["hosts"]["box"]["runs"]
    assert [(each["verdict"], each["commit"]) for each in run["outcomes"]] == [("rejected", old), ("promoted", new)]
    assert local.status()["last_run"]["verdict"] == "promoted"
