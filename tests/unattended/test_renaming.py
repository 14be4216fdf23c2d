"""A server with a new name and the same port is the same server to its clients."""

import time

import pytest

from llamawright.agent.tuning.levers import LEVER_NAMES
from tests.lab.accidents import answers

pytestmark = pytest.mark.slow


def rename(host):
    host.settings["servers"] = {"assistant": host.settings["servers"]["chat"]}
    host.write()


@pytest.mark.parametrize("settings", [{"api_key": True}])
def test_a_renamed_server_keeps_its_key_and_its_way_back(promoted):
    url, key = promoted.url, (promoted.root / "keys/chat").read_text().strip()
    first_commit = promoted.state()["generations"]["1"]["build"]["commit"]
    rename(promoted)
    promoted.run("provision")
    assert answers(url, key) and not answers(url)
    assert list(promoted.status()["servers"]) == ["assistant"]
    assert promoted.state()["servers"]["assistant"]["probation_until"] > time.time()

    promoted.run("rollback", "--to", "1")
    assert answers(url, key) and promoted.server("assistant")["commit"] == first_commit


def test_a_rename_is_planned_as_one_and_its_downtime_is_reported(host):
    pids = host.server_pids()
    rename(host)
    assert "rename" in str(host.run("plan", "--json").json["steps"]).replace(str(host.folder), "")
    host.run("provision")
    (outcome,) = host.history()[-1]["outcomes"]
    assert (outcome["downtime"] > 0) == (host.server_pids() != pids)


def test_a_renamed_server_keeps_its_tuning(host):
    host.beside_the_model("levers").write_text('{"llama.cpp": 6, "--flash-attn off": 0.2}')
    workload = host.folder / "mine.jsonl"
    workload.write_text("".join(f'"Request {number}"\n' for number in range(8)))
    others = ",".join(name for name in LEVER_NAMES if name != "flash-attention")
    host.run("tune", "--workload", workload, "--skip", others)
    tuned = host.server()
    assert tuned["tuning"]["values"]
    rename(host)
    host.run("provision")
    assert host.server("assistant")["tuning"] == tuned["tuning"]
