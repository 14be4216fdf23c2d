"""The whole task, on the stand-in engine."""

import json
import os
import signal
from pathlib import Path

import pytest
import yaml

from tests.lab.controller import eventually
from tests.speed.conftest import all_but


def only(*levers):
    return ["--skip", ",".join(all_but(*levers))]


@pytest.fixture
def tunable(two_engines):
    two_engines.tune = ["tune", "--workload", two_engines.requests]
    two_engines.run("provision")
    return two_engines


@pytest.mark.slow
def test_the_winner_serves_survives_a_rebuild_goes_stale_and_can_be_forgotten(tunable):
    tunable.worth({"llama.cpp": 24, "ik_llama.cpp": 6, "ik_llama.cpp --flash-attn off": 1 / 6})
    first = tunable.server()
    assert "would search" in tunable.run(*tunable.tune, "--dry").err and len(tunable.history()) == 1
    shown = tunable.run(*tunable.tune, *only("engine", "flash-attention")).out
    tuned = tunable.server()
    assert tuned["tuning"]["values"] == {"engine.name": "ik_llama.cpp", "flash_attention": False}
    assert {"--run-time-repack", "--flash-attn"} <= set(tuned["argv"]) and tuned["stale"] == []
    assert "hugetlb=1" in Path(f"/proc/{tuned['pid']}/environ").read_text()
    assert tunable.run("provision", "--json").json["changed"] is False
    assert "On other work: `parsing`" in shown and tunable.run("tune", "--last").out == shown

    commit = tunable.other.commit()
    tunable.age(days=40)
    tunable.run("rebuild", "--if-due")
    assert (tunable.server()["commit"], tunable.server()["tuning"]) == (commit, tuned["tuning"])

    original, pid = tunable.settings, tunable.server()["pid"]
    tunable.write(**yaml.safe_load(shown[shown.index("engine:\n") :]))
    tunable.run("provision")  # the printed lines say the same thing
    assert (tunable.server()["pid"], tunable.server()["stale"]) == (pid, [])
    tunable.settings = original
    tunable.write()
    tunable.run("rollback")
    tunable.edit_state(lambda state: state["generations"]["2"]["tuning"]["facts"].update(cores="64 cores"))
    assert "is stale (changed: cores)" in tunable.run("status").out
    tunable.worth({})
    tunable.write(servers={"chat": {"cache_type_v": "q8_0"}})  # which needs flash attention
    tunable.run("provision")
    assert tunable.server()["tuning"]["values"] == {"engine.name": "ik_llama.cpp"}
    tunable.write(servers={"chat": {"cache_type_v": None}})
    tunable.upstream.commit(garble=True)  # not for `--forget` to take
    tunable.run("tune", "--forget")
    assert (tunable.server()["argv"], tunable.server()["tuning"]) == (first["argv"], None)


@pytest.mark.slow
def test_a_winner_that_the_gate_rejects_still_gets_its_table(tunable):
    tunable.worth({"llama.cpp": 10})
    tunable.other.commit(dead_cache=True)  # which the owner's own change might cost, with a warning
    rejected = tunable.run(*tunable.tune, *only("engine"), expect=3)
    assert "the prompt cache is dead" in " ".join(rejected.err.split()) and "kept" in rejected.out
    assert (tunable.server()["engine"], tunable.server()["tuning"]) == ("llama.cpp", None)


@pytest.mark.slow
def test_with_no_door_to_keep_clients_apart_the_other_engine_is_only_suggested(two_engines):
    two_engines.write(door=None, servers={"chat": {"inner_port": None}})
    two_engines.worth({"llama.cpp": 24, "ik_llama.cpp": 6})
    two_engines.run("provision")
    report = two_engines.run("tune", "--workload", two_engines.requests, *only("engine"), "--json").json
    assert [row["finding"] for row in report["rows"]] == ["suggested"]
    assert two_engines.server()["engine"] == "llama.cpp"


def test_a_killed_search_resumes_and_what_the_user_set_stays(tunable):
    tunable.write(engine={"name": "llama.cpp"})
    tunable.run("provision")
    tunable.worth({"llama.cpp": 15, "ik_llama.cpp": 2, "--cache-type-k q8_0": 0.2, "--cache-type-k q4_0": 3})
    before, words = tunable.server(), [*tunable.tune, *only("engine", "cache-type"), "--lossy", "--json"]
    search = tunable.start(*words)
    state = tunable.root / "state.json"
    eventually(lambda: len(json.loads(state.read_text())["servers"]["chat"]["search"]["laps"]) >= 2)
    os.kill(json.loads((tunable.root / "private/lock").read_text())["pid"], signal.SIGKILL)
    tunable.finish(search, expect=1)
    again = tunable.run(*words)
    assert "resuming an unfinished search" in again.err
    rows = again.json["rows"]
    assert [row["finding"] for row in rows] == ["suggested", "suggested", "no gain"]
    assert rows[1]["divergence"] == pytest.approx(0.02565, abs=1e-4)
    assert not again.json["adopted"] and tunable.server()["pid"] == before["pid"]
    assert "Request" not in state.read_text() + json.dumps(tunable.history())


@pytest.mark.slow
def test_with_room_for_one_copy_the_downtime_is_counted_and_the_server_comes_back(tunable):
    tunable.write(gate={"side_by_side": False})
    tunable.worth({"--flash-attn off": 30})
    pid, unasked = tunable.server()["pid"], tunable.run(*tunable.tune, *only("flash-attention"), expect=2).err
    assert "stop `chat`" in unasked and "--yes" in unasked and tunable.server()["pid"] == pid
    assert "No real difference" in tunable.run(*tunable.tune, *only("flash-attention"), "--yes").out
    (outcome,) = tunable.history()[-1]["outcomes"]
    assert outcome["verdict"] == "unchanged" and outcome["downtime"] > 0 and tunable.server()["healthy"]
    assert "Did you mean `threads`?" in tunable.run("tune", "--skip", "thread", expect=2).err
    tunable.write(servers={"chat": {"top_k": 3}})
    assert "provision --host box`" in tunable.run(*tunable.tune, expect=1).err
