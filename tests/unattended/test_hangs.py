"""A server that runs and does not work is replaced, and one that is only slow is left to it."""

import os
import signal
import time

import pytest
import requests

from tests.lab.accidents import answers, spoil, stick
from tests.lab.controller import eventually, is_healthy
from tests.lab.owner import QUICK_WATCH, alerts_in, came_and_went, let_the_watch_look, metric
from tests.lab.upstream import BRANCHES

pytestmark = pytest.mark.slow

LONG = 4 * QUICK_WATCH["patience"]  # seconds
# At a hundredth of the stand-in's speed, each takes that long.
LONG_PROMPT = {"prompt": " word" * 50 * LONG, "n_predict": 1}
LONG_ANSWER = {"prompt": "Go on", "n_predict": 10 * LONG}


def complete(host, body):
    response = requests.post(f"{host.url}/completion", json=body, timeout=120)
    response.raise_for_status()
    return response.json()


def assert_restarted_and_told(host, told, pid, alert):
    eventually(lambda: pid not in host.server_pids())
    eventually(lambda: answers(host.url))
    eventually(lambda: alerts_in(host.history()) == came_and_went(alert))
    eventually(lambda: told.count() == 2)
    assert (host.server()["healthy"], host.server()["restarts"]) == (True, 1)


def assert_left_alone(host, told, pids):
    let_the_watch_look(host.root, 1)
    assert (host.server_pids(), told.read()) == (pids, [])
    assert metric(host.root, "restarts_total", server="chat") == 0


@pytest.mark.parametrize(
    ("dialect", "settings"),
    [("llama.cpp", {"parallel": 1}), ("llama.cpp", {"parallel": 2}), ("ik_llama.cpp", {"parallel": 1})],
    ids=["llama.cpp", "one-slot-of-two", "ik_llama.cpp"],
)
def test_a_server_with_a_stuck_request_is_restarted_whatever_its_health_says(host, told):
    (pid,) = host.server_pids()
    stick(host.url)
    assert is_healthy(host.url)
    assert_restarted_and_told(host, told, pid, "hung")


def test_a_frozen_server_is_restarted(host, told):
    (pid,) = host.server_pids()
    os.kill(pid, signal.SIGSTOP)
    assert_restarted_and_told(host, told, pid, "hung")


@pytest.mark.parametrize("dialect", BRANCHES)
def test_a_server_that_answers_only_errors_is_restarted(host, told):
    (pid,) = host.server_pids()
    spoil(host.url)
    assert_restarted_and_told(host, told, pid, "errors")


def test_a_server_that_errs_after_each_restart_is_not_healthy_and_is_reported_once(host, told):
    refusals = host.beside_the_model(f"refusals-{host.server()['port']}")
    refusals.write_text("100000")
    eventually(lambda: host.server()["healthy"] is False)
    eventually(lambda: host.server()["restarts"] >= 2)
    eventually(lambda: is_healthy(host.url) and not host.server()["healthy"] and host.server()["ailment"])
    assert (told.count(), alerts_in(host.history())) == (1, [("errors", "failed")])


def test_two_errors_that_pass_are_no_fault(host, told):
    pids, refusals = host.server_pids(), host.beside_the_model(f"refusals-{host.server()['port']}")
    refusals.write_text("2")
    eventually(lambda: refusals.read_text() == "0")
    let_the_watch_look(host.root, 3)
    assert_left_alone(host, told, pids)


@pytest.mark.parametrize("accident", [stick, spoil])
def test_a_new_generation_that_hangs_or_errs_is_rolled_back(promoted, told, accident):
    accident(promoted.url)
    eventually(lambda: "rollback" in [run["action"] for run in promoted.history()])
    assert answers(promoted.url) and promoted.server()["generation"] == "1"
    eventually(told.read)


@pytest.mark.parametrize(
    ("dialect", "body", "uses_cpu"),
    [
        pytest.param("llama.cpp", LONG_ANSWER, False, id="llama.cpp-answer"),
        pytest.param("llama.cpp", LONG_PROMPT, False, id="llama.cpp-prompt"),
        pytest.param("ik_llama.cpp", LONG_ANSWER, False, id="ik_llama.cpp-answer"),
        pytest.param("ik_llama.cpp", LONG_PROMPT, True, id="ik_llama.cpp-prompt"),
    ],
)
def test_a_slow_request_is_left_alone_for_its_progress_or_its_use_of_the_cpu(host, told, body, uses_cpu):
    pids = host.server_pids()
    host.beside_the_model("slowdown").write_text("100")
    if not uses_cpu:
        host.beside_the_model("offloaded").touch()
    assert complete(host, body)["tokens_predicted"] == body["n_predict"]
    assert_left_alone(host, told, pids)


@pytest.mark.parametrize("dialect", ["ik_llama.cpp"])
def test_a_server_that_is_silent_for_being_at_work_is_left_alone(host, told):
    host.write(watch={"patience": 8})  # longer than one look waits, since this work begins only with that look
    host.run("provision")
    pids, deaf = host.server_pids(), host.beside_the_model("deaf")
    deaf.touch()
    time.sleep(20)
    deaf.unlink()
    assert_left_alone(host, told, pids)


@pytest.mark.parametrize(
    ("dialect", "slots"),
    [
        ("llama.cpp", 1),
        ("ik_llama.cpp", 2),
        pytest.param("llama.cpp", 2, marks=pytest.mark.extended),
        pytest.param("ik_llama.cpp", 1, marks=pytest.mark.extended),
    ],
)
def test_the_probes_spare_a_long_prompt_in_a_slots_cache(bare, slots):
    bare.write(servers={"chat": {"parallel": slots, "context": 8192}})
    bare.upstream.commit(slow_prompt=5)  # so that the prompt takes three seconds to read
    bare.run("provision")
    let_the_watch_look(bare.root, 4)  # so that its warming, which is no probe, is over
    conversation = {"prompt": " word" * 3000, "n_predict": 1, "id_slot": 0}
    assert complete(bare, conversation)["timings"]["prompt_n"] == 3000
    let_the_watch_look(bare.root, 7)
    assert complete(bare, conversation)["timings"]["prompt_n"] == 1
