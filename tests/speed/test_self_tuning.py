"""The host tunes itself, on the stand-in engine."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from pathlib import Path

import pytest
import requests

from llamawright.agent.servers import serving
from llamawright.agent.store.layout import Layout
from llamawright.agent.store.state import load_state
from llamawright.agent.system.processes import stat_fields
from tests.lab.controller import eventually
from tests.lab.door import ask
from tests.lab.ports import free_port
from tests.lab.upstream import Upstream, compiler_of
from tests.speed.conftest import all_but

pytestmark = pytest.mark.slow
FASTER_IK = {"llama.cpp": 12, "ik_llama.cpp": 4}


def opt_in(host, *levers, **more):
    workload = {"requests": host.requests, "skip": all_but(*levers), "idle_for": 0}
    host.write(servers={"chat": {"workload": workload | more}}, watch={"interval": 1}, gate={"probation": 0})
    return host.run("provision")


def record(host):
    return host.state()["servers"]["chat"]


def edit_backoff(host, **changes):
    host.edit_state(lambda state: state["servers"]["chat"]["rest"].update(changes))


def searches(host):
    return [run for run in host.history() if run["action"] == "tune"]


def hours_from_now(start, end):
    return "-".join(f"{datetime.now() + timedelta(hours=hours):%H:%M}" for hours in (start, end))


def test_it_serves_first_then_tunes_itself_tells_the_owner_and_does_so_again_when_stale(two_engines, tmp_path):
    host, told = two_engines, tmp_path / "told"
    host.requests.write_text("".join(f'"Private request {number}"\n' for number in range(16)))
    host.write(notify=[{"type": "command", "command": ["sh", "-c", f"cat >> {told}"]}])
    host.worth(FASTER_IK | {"--spec-type suffix:*": 0.5, "--spec-type *suffix_corpus*": 0.5})
    host.write(rebuild={"often_off": True})  # so a corpus is worth having
    host.run("provision")
    first = host.server()
    assert "will now tune itself" in opt_in(host, "engine", "speculation", "corpus").err
    eventually(lambda: (record(host)["searched"] or {}).get("occasion") and "tuned itself" in told.read_text())
    eventually(lambda: host.status()["running"] is None)
    assert [run["outcomes"][0]["verdict"] for run in searches(host)] == ["promoted"] * 2  # the first gain served early
    tuned = host.server()
    assert (tuned["engine"], tuned["tuning"]["values"]["speculation"]) == ("ik_llama.cpp", "suffix")
    corpus = Path(tuned["tuning"]["values"]["suffix_corpus"])
    assert len(json.loads(corpus.read_text())) == 4 and corpus.stat().st_mode & 0o007 == 0
    assert "times as fast" in told.read_text() and "On other work" in told.read_text()
    assert "suffix" in host.run("tune", "--last").out and tuned["search_waits"] is None
    kept = [host.root / "state.json", host.root / "history.jsonl", told, *host.root.glob("logs/*")]
    assert not any("Private" in path.read_text() for path in kept)

    host.run("rollback")
    host.run("rollback")
    assert host.server()["argv"] == first["argv"] and host.server()["search_waits"] is None

    host.write(servers={"chat": {"batch": 1024}})
    opt_in(host, "earlier")
    eventually(lambda: len(searches(host)) >= 3)
    assert searches(host)[-1]["outcomes"][0]["verdict"] in ("promoted", "unchanged")


@pytest.mark.extended
def test_an_engine_that_is_fast_and_wrong_does_not_end_the_search(two_engines):
    host = two_engines
    host.worth(FASTER_IK | {"llama.cpp --flash-attn off": 0.4})
    host.other.commit(garble=True)
    opt_in(host, "engine", "flash-attention")
    eventually(lambda: len(searches(host)) == 2)
    assert [run["outcomes"][0]["verdict"] for run in searches(host)] == ["rejected", "promoted"]
    report = host.run("tune", "--last", "--json").json
    assert [row["finding"] for row in report["rows"][:2]] == ["failed", "kept"]
    assert report["values"] == {"flash_attention": False} and host.server()["engine"] == "llama.cpp"


def test_it_waits_for_its_window_and_gives_way_to_any_job(two_engines):
    host = two_engines
    host.worth(FASTER_IK)
    host.write(rebuild={"window": hours_from_now(2, 3)})
    opt_in(host, "engine")
    eventually(lambda: "outside the window" in (host.server()["search_waits"] or ""))
    assert "will tune itself, but it is outside" in host.run("status").out and not record(host)["search"]["laps"]

    host.other.commit(compile_seconds=617)
    host.write(rebuild={"window": hours_from_now(-1, 1)})
    opt_in(host, "engine")
    eventually(lambda: compiler_of(617))
    assert host.status()["running"] == "self-tune"
    host.write(servers={"chat": {"workload": None, "top_k": 20}})
    host.run("provision")
    assert searches(host) == [] and len(host.server_pids()) == 1 and not compiler_of(617)
    assert not (host.root / "private/workloads.json").exists()


def test_it_works_between_a_clients_requests_and_freezes_its_trials_for_each(two_engines):
    host = two_engines
    host.worth(FASTER_IK)
    holds = host.beside_the_model("holds")
    holds.mkdir()
    (holds / "Request").touch()  # which each of the workload's has
    opt_in(host, "engine")

    def states_of_the_trials():
        pids = [path.name.split(".")[1] for path in host.root.glob("run/trial*.pid")]
        return [state for pid in pids for state in stat_fields(pid)[:1]]

    eventually(host.beside_the_model("held").exists)  # so a trial is being timed
    with ThreadPoolExecutor() as pool:
        for _ in range(2):
            (holds / "Client").touch()
            request = pool.submit(ask, host.url, body={"messages": [{"role": "user", "content": "Client"}]})
            try:
                eventually(lambda: states_of_the_trials() == ["T", "T"], 100)
            finally:
                (holds / "Client").unlink()
            assert request.result().ok
            eventually(lambda: "T" not in states_of_the_trials())
    (holds / "Request").unlink()

    # The client keeps pace with the search, so that no machine is too slow for the gaps that it leaves.
    while not (seen := record(host))["searched"]:
        assert ask(host.url).ok
        eventually(lambda: any(record(host)[key] != seen[key] for key in ("search", "searched")))
    assert host.server()["engine"] == "ik_llama.cpp"
    assert record(host)["search"]["spell"] == 0 and not states_of_the_trials()  # it never had to begin again


def test_with_room_for_one_copy_it_stops_the_server_only_in_the_window_and_within_the_limit(two_engines):
    host = two_engines
    host.worth(FASTER_IK)
    host.write(gate={"side_by_side": False, "max_downtime": 1200}, rebuild={"window": hours_from_now(2, 3)})
    opt_in(host, "engine")
    first = host.server()
    eventually(lambda: "outside the window" in (host.server()["search_waits"] or ""))
    assert host.server()["pid"] == first["pid"]

    # The stand-in's pauses alone outlast what this leaves, however fast the machine is.
    edit_backoff(host, downtime=1195, downtime_since=time.time())
    host.write(rebuild={"window": hours_from_now(-1, 1)})
    opt_in(host, "engine")
    eventually(lambda: "used up `gate.max_downtime`" in record(host)["rest"]["reason"])
    eventually(lambda: host.status()["running"] is None)
    assert 1195 <= record(host)["rest"]["downtime"] < 1210
    assert host.server()["healthy"] and searches(host) == []

    edit_backoff(host, until=0, downtime_since=0)  # half a day later
    (search,) = eventually(lambda: searches(host))
    assert host.server()["engine"] == "ik_llama.cpp" and 0 < search["outcomes"][0]["downtime"] < 1195


def test_a_source_out_of_reach_is_tried_again_later_and_an_unnamed_one_is_never_fetched(two_engines):
    host = two_engines
    host.write(engine={"other": f"http://127.0.0.1:{free_port()}/ik.git"})
    opt_in(host, "engine")
    eventually(lambda: record(host)["rest"]["setbacks"] == 1)
    assert record(host)["rest"]["until"] == pytest.approx(time.time() + 6 * 3600, abs=300)

    del host.settings["engine"]["other"]
    opt_in(host, "engine")
    eventually(lambda: record(host)["searched"]["occasion"])
    (row,) = host.run("tune", "--last", "--json").json["rows"]
    assert row["finding"] == "not tried" and "`engine.other`" in row["note"]


def test_a_shared_instruction_is_read_again_after_a_restart(two_engines):
    host = two_engines
    instruction = {"role": "system", "content": "Sort each message into its proper tray. " * 20}
    chats = [{"messages": [instruction, {"role": "user", "content": f"Message {number}"}]} for number in range(9)]
    host.requests.write_text("\n".join(map(json.dumps, chats[:8])))
    host.write(rebuild={"window": hours_from_now(2, 3)})
    opt_in(host)
    host.run("restart")
    eventually(lambda: any(slot.get("n_prompt_tokens", 0) > 100 for slot in requests.get(f"{host.url}/slots").json()))
    answer = requests.post(f"{host.url}/v1/chat/completions", json=chats[8] | {"max_tokens": 2}).json()
    assert answer["timings"]["cache_n"] > 100 > answer["timings"]["prompt_n"]


@pytest.mark.parametrize(
    ("workload", "words"),
    [
        ("parsng", "Did you mean `parsing`?"),
        ("gone.jsonl", "gone.jsonl"),
        ({"requests": "chat", "skip": ["thread"]}, "Did you mean `threads`?"),
        ({"requests": "../mine.jsonl", "at_once": 8}, "has 8 request(s), and 32 are needed"),
    ],
)
def test_a_workload_that_would_not_do_is_refused_before_anything_is_built(two_engines, workload, words):
    two_engines.write(servers={"chat": {"workload": workload}})
    for task in ("check", "provision"):
        assert words in two_engines.run(task, expect=2).err
    assert not any(two_engines.root.glob("builds/*"))


@pytest.mark.parametrize(
    ("flags", "engine", "workload"),
    [
        ((), "auto", "workload: chat"),
        (("--engine", "llama.cpp", "--workload", "parsing"), "llama.cpp", "workload: parsing"),
        (("--workload", "none"), "auto", ""),
    ],
)
def test_a_new_host_file_opts_in(local, flags, engine, workload):
    text = local.run("init", "--host", "new", "--json", *flags, host=False).json["text"]
    assert f"name: {engine}\n" in text and text.endswith(f"    {workload or 'context: 8192'}\n")


@pytest.mark.parametrize(("engine", "is_anchored"), [("ik_llama.cpp", True), ("llama.cpp", False)])
def test_the_watch_leaves_the_token_that_opens_a_chat_in_each_slot_of_ik(local, tmp_path, engine, is_anchored):
    source = Upstream(tmp_path / "engine", engine).path
    local.write(engine={"name": engine, "source": source}, servers={"chat": {"parallel": 3}}, watch={"interval": 1})
    local.run("provision")
    generation = load_state(Layout(local.root)).incumbent("chat")
    assert serving.client_of(generation).slots_to_anchor == 3 * is_anchored
    if is_anchored:
        eventually(lambda: [slot["prompt"] for slot in requests.get(f"{local.url}/slots").json()] == ["user"] * 3)
