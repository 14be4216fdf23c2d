"""A server that is never idle, and a machine that is busy with other work."""

import http.client
import json
import os
import subprocess
import time
from contextlib import ExitStack, closing, contextmanager

import pytest

from tests.lab.accidents import answers, is_busy
from tests.lab.controller import eventually

pytestmark = pytest.mark.slow


@contextmanager
def never_idle(host):
    """A request that makes steady progress for over ten minutes."""
    slowdown = host.beside_the_model("slowdown")
    slowdown.write_text("200")
    host.beside_the_model("offloaded").touch()
    with closing(http.client.HTTPConnection("127.0.0.1", host.server()["port"])) as client:
        client.request("POST", "/completion", json.dumps({"prompt": "Go on", "n_predict": 4000}))
        time.sleep(1)
        eventually(lambda: is_busy(host.url))
        slowdown.unlink()  # which that request has read, and no other should
        yield


@contextmanager
def every_core_busy():
    with ExitStack() as stack:
        for _ in os.sched_getaffinity(0):
            spinner = stack.enter_context(subprocess.Popen(["sh", "-c", "while :; do :; done"]))
            stack.callback(spinner.kill)
        yield


def test_a_server_that_is_never_idle_is_changed_only_with_consent_to_that(host):
    pids = host.server_pids()
    host.write(gate={"idle_wait": 2}, servers={"chat": {"top_k": 7}})
    with never_idle(host):
        host.run("provision", "--yes", "--force", expect=3)
        assert host.server_pids() == pids and is_busy(host.url)
        host.run("provision", "--cut-requests")
    assert answers(host.url) and host.server()["generation"] == "2"


def test_unmeasured_speed_accepts_a_right_build_that_traffic_kept_from_its_race_but_no_wrong_one(host):
    pids = host.server_pids()
    host.write(gate={"idle_wait": 2, "time_limit": 2})
    with never_idle(host):
        host.upstream.commit(garble=True)
        host.run("rebuild", "--cut-requests", "--unmeasured-speed", expect=3)
        commit = host.upstream.commit()
        host.run("rebuild", "--cut-requests", "--force", expect=3)
        assert host.server_pids() == pids
        (run,) = host.run("rebuild", "--cut-requests", "--unmeasured-speed", "--json").json["hosts"]["box"]["runs"]
    assert run["outcomes"][0]["verdict"] == "promoted" and run["outcomes"][0]["warnings"]
    assert answers(host.url) and host.server()["commit"] == commit


def test_speeds_from_a_busy_machine_stay_marked_while_it_is_busy(bare):
    with every_core_busy():
        bare.run("provision")
        bare.settle()
        assert bare.server()["speeds_busy"] and bare.history()[0]["outcomes"][0]["busy"]
        assert bare.check() == 0
        assert bare.server()["speeds_busy"]
