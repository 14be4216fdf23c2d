"""Requests wait, or take a detour, through all that the host does to its servers."""

import json
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from llamawright.agent.door import holds
from llamawright.agent.store.layout import Layout
from tests.lab.controller import eventually
from tests.lab.door import QUESTION, Clients, ask, give_a_door, pid_of, waiting
from tests.lab.ports import free_port
from tests.lab.upstream import Upstream

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("fits_two", [True, False])
def test_steady_clients_lose_nothing(local, url, fits_two):
    local.write(gate={"side_by_side": fits_two, "tolerance": 60})
    local.run("provision")
    with Clients([(url, "chat"), (url, "chat"), (local.url, "any")]) as clients:
        local.upstream.commit(load_seconds=0.3)
        local.run("rebuild")
        local.write(servers={"chat": {"top_k": 20, "api_key": False}})
        local.run("provision")
        local.run("rollback")
        local.run("restart")
        local.upstream.commit(crash_on_port=local.settings["servers"]["chat"]["inner_port"])
        local.write(servers={"chat": {"top_k": 40, "api_key": None}})
        local.run("rebuild", expect=3)
        eventually(lambda: len(clients.answered) > 100 or clients.lost)
    verdicts = [run["outcomes"][-1]["verdict"] for run in local.history() if run["action"] != "watch"]
    assert sorted(verdicts) == ["promoted", "promoted", "promoted", "rejected", "rolled back"]
    assert clients.lost == [] and len(clients.answered) > 100
    assert len(local.server_pids()) == 1 and not any(local.root.glob("run/door/held/*"))


def test_with_room_for_two_the_new_generation_serves_while_the_old_finishes(local, url):
    local.write(gate={"side_by_side": True}, servers={"chat": {"alias": "old"}})
    local.run("provision")
    local.write(servers={"chat": {"alias": "new"}})
    inner_port = local.settings["servers"]["chat"]["inner_port"]
    with socket.create_connection(("127.0.0.1", inner_port)):  # as a request that is long in answering
        provision = local.start("provision", real=False)
        eventually(lambda: ask(url).json()["model"] == "new")
        assert len(local.server_pids()) == 2 and provision.poll() is None
    local.finish(provision)
    assert ask(url).json()["model"] == "new" and len(local.server_pids()) == 1


def test_a_request_that_does_not_end_is_not_cut_unasked(local, url):
    local.write(gate={"side_by_side": False, "idle_wait": 1})
    local.run("provision")
    pid = local.server()["pid"]
    local.write(servers={"chat": {"top_k": 20}})
    with socket.create_connection(("127.0.0.1", local.settings["servers"]["chat"]["inner_port"])):
        assert "always had a request open" in local.run("provision", expect=3).err
    assert local.server()["pid"] == pid and ask(url).ok


def test_a_job_that_is_killed_in_its_switch_loses_nothing(local, url):
    local.write(gate={"side_by_side": True, "tolerance": 60})
    local.upstream.commit(load_seconds=1)
    local.run("provision")
    local.write(servers={"chat": {"top_k": 20}})
    with Clients([(url, "chat")] * 2) as clients:
        provision = local.start("provision", real=False)
        eventually(lambda: local.state()["servers"]["chat"]["switch"])
        local.run("cancel")
        local.finish(provision, expect=None)
        local.settle()
        assert ask(url).ok
    assert clients.lost == [] and len(local.server_pids()) == 1


def test_requests_wait_while_the_watch_brings_back_a_server_the_loader_and_the_door(local, url):
    local.write(watch={"interval": 1})
    local.run("provision")
    local.settle()
    local.kill_servers()
    os.kill(pid_of(local, "keeper"), signal.SIGKILL)
    assert ask(url).ok

    os.killpg(pid_of(local, "door"), signal.SIGKILL)
    (local.root / "run/door/routes.json").unlink()
    eventually(lambda: local.status()["door"]["healthy"])
    assert ask(url).ok


def test_waiting_has_its_limits(local, url):
    local.write(door={"max_waiting": 3})
    local.run("provision")
    request = {"model": "chat", "messages": QUESTION}
    with ThreadPoolExecutor() as pool:
        with holds.holding(Layout(local.root), "chat"):
            monitor = [pool.submit(ask, url) for _ in range(2)]
            with socket.create_connection(("127.0.0.1", local.settings["door"]["port"])) as impatient:
                body = json.dumps(request).encode()
                impatient.sendall(b"POST /completion HTTP/1.0\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
                eventually(lambda: waiting(url) == 3)
                refused = ask(url)
            eventually(lambda: waiting(url) == 2)
            assert requests.get(f"{local.url}/health").ok
            (local.root / "agent.pyz").touch()  # so the loader starts anew, with those two waiting
        assert [each.result().status_code for each in monitor] == [200, 200]
    assert (refused.status_code, refused.json()["error"]["code"]) == (503, "too_many_waiting")

    local.write(door={"wait": 1})
    local.run("provision")
    with holds.holding(Layout(local.root), "chat"):
        late = ask(url)
    assert (late.status_code, late.headers["Retry-After"]) == (503, "10")
    local.run("stop")
    assert ask(url).json()["error"]["code"] == "model_stopped"
    assert requests.get(f"{local.url}/health").status_code == 503
    local.run("start")
    assert ask(url).ok


@pytest.mark.parametrize("dialect", [pytest.param("llama.cpp", marks=pytest.mark.extended), "ik_llama.cpp"])
def test_a_door_comes_and_goes_and_the_servers_own_port_stays(local, dialect):
    local.write(engine={"name": dialect, "source": Upstream(local.folder / dialect, dialect).path})
    local.run("provision")
    local.write(servers={"chat": {"top_k": 20}})
    local.run("provision")
    url = give_a_door(local)
    assert "not been opened" in local.run("rebuild", expect=2).err
    local.run("provision")
    local.run("rollback", "--to", "1")
    assert ask(url).ok and "X-Llamawright-Model" in ask(local.url).headers

    local.write(door=None)
    local.run("provision")
    assert "X-Llamawright-Model" not in ask(local.url).headers
    assert local.status()["door"] is None and not (local.root / "run/door").exists()
    with pytest.raises(requests.ConnectionError):
        ask(url)


def test_a_door_can_take_the_port_that_a_server_leaves_and_a_server_can_be_renamed(local):
    local.run("provision")
    address = local.url
    give_a_door(local, port=local.settings["servers"]["chat"]["port"])
    local.write(servers={"chat": {"port": free_port()}})
    local.run("provision")
    assert ask(address, "unknown").status_code == 404
    with Clients([(local.url, "chat")]) as clients:
        local.settings["servers"] = {"talk": local.settings["servers"]["chat"]}
        local.write()
        local.run("provision")
    assert clients.lost == [] and ask(address, "talk").ok
