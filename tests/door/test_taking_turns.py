"""More models than may be loaded at once."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from tests.lab.controller import eventually
from tests.lab.door import Clients, ask, server_block

pytestmark = pytest.mark.slow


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
