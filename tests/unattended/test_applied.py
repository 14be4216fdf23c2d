"""The timers use only settings that were applied with success, and due work happens."""

import json
import os

import pytest

from tests.lab import gguf
from tests.lab.accidents import closed_window
from tests.lab.controller import Poller, eventually
from tests.lab.door import server_block
from tests.lab.owner import open_alerts
from tests.lab.ports import free_port
from tests.lab.upstream import Upstream, tiny_gguf

pytestmark = pytest.mark.slow

DAY = 86400


def age_the_delay(host, work, days):
    path = host.root / f"run/{work}.delay"
    if path.exists():
        delay = json.loads(path.read_text())
        path.write_text(json.dumps({**delay, "since": delay["since"] - days * DAY, "last": delay["last"] - days * DAY}))


def test_no_timer_serves_a_host_file_that_failed_or_was_never_applied(host):
    before, fork = host.server(), Upstream(host.folder / "fork")
    fork.commit()
    upload = tiny_gguf(host.folder / "new.gguf", 8192)
    host.write(engine={"source": fork.path}, servers={"chat": {"model": f"upload:{upload}", "args": ["--no-such"]}})
    host.run("provision", expect=3)
    host.run("rebuild", "--if-due")
    assert host.check() == 0
    assert host.server()["pid"] == before["pid"] and host.status()["due"] == []
    commit = host.upstream.commit()
    host.age(days=40)
    assert host.check() == 0 and host.server()["commit"] == commit
    assert list(host.root.glob("models/*/new.gguf"))  # for the provision that follows the correction


def test_a_new_host_begins_with_a_commit_that_has_aged(bare):
    aged = bare.upstream.commit(age_days=10)
    bare.upstream.commit(age_days=0)
    bare.run("provision")
    assert bare.server()["commit"] == aged


def test_a_regular_client_puts_a_rebuild_off_for_a_week_and_no_longer(bare):
    bare.write(rebuild={"often_off": True, "idle_for": 2})
    bare.run("provision")
    commit = bare.upstream.commit()
    bare.age(days=40)
    with Poller(bare.url, every=1):
        assert bare.check() == 0 and bare.server()["commit"] != commit
        waiting = bare.run("status").out
        age_the_delay(bare, "rebuild", 8)
        assert bare.check() == 0 and bare.server()["commit"] == commit
    assert "in use" in " ".join(waiting.split())


def test_the_owner_hears_why_a_rebuild_is_late_and_when_that_is_over(bare, told):
    bare.write(rebuild={"window": closed_window()})
    bare.run("provision")
    bare.age(days=40)
    bare.check()
    age_the_delay(bare, "rebuild", 8)
    bare.check()
    eventually(lambda: any("outside the window" in message for message in told.read()))
    assert open_alerts(bare) == ["late"]
    bare.run("rebuild")
    eventually(lambda: "no longer late" in told.read()[-1])


def test_one_servers_alert_pauses_only_its_own_tuning(bare):
    other = tiny_gguf(bare.folder / "other.gguf")
    workload = {"requests": "chat", "idle_for": 0}
    bare.write(gate={"probation": 0}, servers={"other": {"model": other, "port": free_port()}})
    bare.run("provision")
    hidden = other.rename(bare.folder / "hidden")
    eventually(lambda: open_alerts(bare) == ["fragile"])
    for file in bare.root.glob("private/setup*.json"):  # since no provision could succeed now
        setup = json.loads(file.read_text())
        for server in setup["spec"]["servers"].values():
            server["workload"] = workload
        file.write_text(json.dumps(setup))
    eventually(lambda: bare.state()["servers"]["chat"]["search"]["laps"])
    assert "might not survive a restart" in bare.server("other")["search_waits"]
    bare.run("cancel")
    hidden.rename(other)


@pytest.mark.parametrize("dialect", ["ik_llama.cpp"])
def test_trying_a_model_restarts_no_other_server(bare):
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    trial = gguf.write(bare.folder / "trial.gguf", *gguf.dense())
    gguf.write(bare.model, *gguf.dense())
    bare.run("provision")
    pid = bare.server()["pid"]
    neighbours = {f"trial{number}": server_block(trial, cache_type_k="q8_0") for number in range(1 + (memory >> 34))}
    bare.write(servers=neighbours)
    bare.run("provision")
    assert bare.server()["pid"] == pid
    for name in neighbours:
        del bare.settings["servers"][name]
    bare.write()
    bare.run("provision", "--yes")
    assert bare.server()["pid"] == pid and not bare.run("plan", "--json").json["changed"]
