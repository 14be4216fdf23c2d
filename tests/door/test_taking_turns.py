"""More models than may be loaded at once."""

import re
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest
import requests

from llamawright.agent.system.ports import connections_to
from llamawright.agent.watch.watch import MOST_LOADS
from llamawright.door.servers import STILL_IN_USE
from llamawright.door.swap_back import FEWEST_TIMES
from tests.lab.controller import CHECKOUT, eventually
from tests.lab.door import Clients, ask, server_block
from tests.lab.owner import open_alerts
from tests.lab.upstream import Upstream, tiny_gguf

pytestmark = pytest.mark.slow

A_JOB = """
import pathlib, sys
from llamawright.agent.jobs.lock import locked
from llamawright.agent.store.layout import Layout
with locked(Layout(pathlib.Path(sys.argv[1])), "job", "bench"):
    print(flush=True)
    sys.stdin.read()
"""


def loaded(url):
    return {model["id"] for model in requests.get(f"{url}/v1/models").json()["data"] if model["loaded"]}


def test_the_least_recently_used_makes_way_and_a_pinned_one_never(local, url):
    others = {name: server_block(local.model) for name in ("coder", "writer")}
    local.write(door={"max_loaded": 2}, servers=others | {"kept": server_block(local.model, pinned=True)})
    local.write(watch={"interval": 1})
    local.run("provision")
    pinned = local.server("kept")["pid"]
    for name in ("chat", "coder", "chat", "writer"):
        assert ask(url, name).ok
    assert loaded(url) == {"chat", "writer", "kept"} and len(local.server_pids()) == 3

    coder = f"http://127.0.0.1:{others['coder']['port']}"
    assert [requests.get(coder + path).status_code for path in ("/health", "/v1/models", "/slots")] == [200, 200, 503]
    assert local.check() == 0 and local.run("provision", "--json").json["changed"] is False
    assert "coder" not in loaded(url) and local.server("coder")["unloaded"] and local.status()["state"] == "healthy"
    assert ask(coder).ok and loaded(url) == {"writer", "coder", "kept"}

    with Clients([(url, name) for name in ("chat", "coder", "writer", "kept")]) as clients:
        eventually(lambda: all(sum(by == name for by, _ in clients.answered) > 9 for name in ("chat", *others)))
        local.write(servers={"chat": {"top_k": 20}})
        local.run("provision")
    assert clients.lost == [] and len(local.server_pids()) == 3
    assert local.server("kept")["pid"] == pinned
    assert [run["headline"] for run in local.history() if run["action"] == "watch"] == []


def test_a_lowered_limit_unloads_the_least_recently_used_at_once(local, url):
    local.write(servers={"coder": server_block(local.model)})
    local.run("provision")
    assert ask(url, "coder").ok and ask(url).ok and loaded(url) == {"chat", "coder"}
    local.write(door={"max_loaded": 1})
    local.run("provision")
    assert loaded(url) == {"chat"} and len(local.server_pids()) == 1 and ask(url, "coder").ok


def test_an_idle_server_is_unloaded_with_no_systemd_and_a_stranger_does_not_wake_it(local, url):
    local.write(door={"api_key": False}, servers={"chat": {"idle_unload": 1, "api_key": True}})
    local.run("provision")
    eventually(lambda: not loaded(url) and not local.server_pids())
    assert ask(local.url).status_code == requests.get(f"{local.url}/props").status_code == 401
    assert not loaded(url)
    assert ask(url).ok
    eventually(lambda: not local.server_pids())
    local.run("stop")
    assert ask(url).status_code == 503 and not local.server_pids()


def test_a_server_that_is_loading_for_a_request_is_not_called_unwell(local, url):
    local.upstream.commit(load_seconds=4)
    local.write(servers={"chat": {"idle_unload": 1}})
    local.run("provision")
    local.run("rebuild")
    eventually(lambda: not local.server_pids())
    with ThreadPoolExecutor(1) as pool:
        asked = pool.submit(ask, url)
        eventually(local.server_pids)
        assert local.status()["state"] == "healthy"
    assert asked.result().ok


@pytest.fixture
def one_at_a_time(local, url):
    """`chat` is loaded, and `coder` is not."""
    local.coder = tiny_gguf(local.folder / "coder.gguf", 8192)
    script = f'test ! -e {local.folder}/broken || exit 1; test ! -e {local.folder}/slow || sleep 300; exec "$0" "$@"'
    coder = server_block(local.coder, wrapper=["/bin/sh", "-c", script])
    local.write(door={"max_loaded": 1, "wait": 60}, watch={"interval": 1}, servers={"coder": coder})
    local.run("provision")
    assert ask(url).ok
    local.settle()
    return local


def test_the_usual_model_is_back_before_its_next_client_asks_unless_a_job_is_at_work(one_at_a_time, url):
    for _ in range(FEWEST_TIMES):
        assert ask(url, "coder").ok
        time.sleep(1.2 * STILL_IN_USE)
        assert loaded(url) == {"coder"} and ask(url).ok
    assert ask(url, "coder").ok
    eventually(lambda: loaded(url) == {"chat"} and len(one_at_a_time.server_pids()) == 1)
    assert ask(url).ok

    job = [sys.executable, "-c", A_JOB, one_at_a_time.root]
    with subprocess.Popen(
        job, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env={"PYTHONPATH": CHECKOUT / "src"}
    ) as job:
        job.stdout.readline()
        assert ask(url, "coder").ok
        time.sleep(3 * STILL_IN_USE)
        assert loaded(url) == {"coder"}


def test_a_probe_loads_nothing(one_at_a_time, url):
    for method, path in (("GET", "/props"), ("POST", "/models/unload")):
        assert requests.request(method, f"{url}{path}?model=coder").status_code == 503
    assert requests.post(f"{url}/api/show", json={"model": "coder"}).ok
    assert loaded(url) == {"chat"}


def test_a_load_that_cannot_work_unloads_nothing_and_says_why(one_at_a_time, url):
    pids = one_at_a_time.server_pids()
    one_at_a_time.coder.unlink()
    assert "coder.gguf is gone" in ask(url, "coder", timeout=30).json()["error"]["message"]
    assert one_at_a_time.server_pids() == pids


def test_a_failed_load_gives_its_cause_at_once_is_not_retried_by_each_caller_and_is_told(one_at_a_time, url):
    host = one_at_a_time
    (host.folder / "broken").touch()
    assert "while loading" in ask(url, "coder", timeout=30).json()["error"]["message"]
    assert ask(url).ok
    pids = host.server_pids()
    assert ask(url, "coder").status_code == 503 and host.server_pids() == pids and loaded(url) == {"chat"}
    eventually(lambda: open_alerts(host) == ["down"])
    (host.folder / "broken").unlink()
    host.run("restart", "--server", "coder")
    assert ask(url, "coder").ok


def test_a_load_that_nobody_waits_for_gives_way(one_at_a_time, url):
    (one_at_a_time.folder / "slow").touch()
    with ThreadPoolExecutor(1) as pool, socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))) as link:
        link.sendall(b"POST /completion?model=coder HTTP/1.1\r\nHost: door\r\nContent-Length: 2\r\n\r\n{}")
        eventually(lambda: loaded(url) == {"coder"})
        asked = pool.submit(ask, url, timeout=40)
        link.close()
    assert asked.result().ok


def test_a_client_that_has_hung_up_forces_no_swap(one_at_a_time, url):
    host = one_at_a_time
    pids = host.server_pids()
    with socket.create_connection(("127.0.0.1", host.settings["servers"]["chat"]["inner_port"])):  # a long answer
        with socket.create_connection(("127.0.0.1", host.settings["door"]["port"])) as link:
            link.sendall(b"POST /completion?model=coder HTTP/1.1\r\nHost: door\r\nContent-Length: 2\r\n\r\n{}")
            eventually(lambda: any(host.root.glob("run/door/held/chat.*")))
        assert ask(url, timeout=20).ok
    assert host.server_pids() == pids


def test_steady_clients_are_served_in_turns(one_at_a_time, url):
    with Clients([(url, "chat"), (url, "coder")], pause=0.01) as clients:
        eventually(lambda: swaps_in(clients.answered) >= 4)
    assert clients.lost == [] and len(clients.answered) > 2 * swaps_in(clients.answered)


def swaps_in(answered):
    return sum(one[0] != other[0] for one, other in pairwise(answered[:]))


def test_the_owner_is_told_when_models_keep_replacing_each_other(local, url):
    local.write(door={"max_loaded": 1}, servers={"coder": server_block(local.model)}, watch={"interval": 1})
    local.run("provision")
    for _ in range(MOST_LOADS // 2 + 1):
        assert ask(url, "coder").ok and ask(url, "chat").ok
    eventually(lambda: "thrashing" in open_alerts(local))


def test_a_slow_and_silent_load_is_counted_whole_and_is_not_given_up_for_the_next(local, url):
    """ik_llama.cpp takes connections while it loads, and answers none."""
    ik = Upstream(local.folder / "ik", "ik_llama.cpp")
    ik.commit(load_seconds=3)
    local.write(engine={"name": "ik_llama.cpp", "source": ik.path})
    local.write(door={"max_loaded": 1, "wait": 600}, servers={"coder": server_block(local.model)})
    local.run("provision")
    assert loaded(url) == {"coder"}
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(ask, url, timeout=100)
        eventually(lambda: connections_to(local.settings["servers"]["chat"]["inner_port"]))
        time.sleep(1.2)  # the door's probe waits for a second
        assert ask(url, "coder", timeout=100).ok and first.result().ok
    metrics = requests.get(f"{url}/metrics").text
    assert float(re.search(r'door_seconds_total\{.*"chat".*"loading".*\} (\S+)', metrics)[1]) > 2.5
