"""The state has a twin, and with both lost there is a way out that the error names."""

import json
import os
from contextlib import suppress
from pathlib import Path

import pytest

from tests.lab.accidents import answers
from tests.lab.controller import eventually
from tests.lab.owner import alerts_in, came_and_went

pytestmark = pytest.mark.slow


def truncate(path):
    os.truncate(path, 100)


def is_whole(path):
    with suppress(OSError, ValueError):
        return json.loads(path.read_text())
    return False


def lose_both(host, damage):
    for path in list(host.root.glob("state*.json")):
        damage(path)


DAMAGE = pytest.mark.parametrize("damage", [truncate, Path.unlink])


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("state.json", Path.unlink),
        ("private/setup.json", truncate),
        pytest.param("state.json", truncate, marks=pytest.mark.extended),
        pytest.param("private/setup.json", Path.unlink, marks=pytest.mark.extended),
    ],
)
def test_a_host_goes_on_from_the_twin_of_a_file_that_is_lost(promoted, name, damage):
    damage(promoted.root / name)
    assert promoted.check() == 0
    assert [server["generation"] for server in promoted.status()["servers"].values()] == ["2"]
    eventually(lambda: is_whole(promoted.root / name))
    promoted.run("rollback")
    assert answers(promoted.url) and promoted.server()["generation"] == "1"


def test_a_server_starts_from_the_twin(host):
    truncate(host.root / "state.json")
    host.kill_servers()
    host.check()
    eventually(lambda: answers(host.url))


@DAMAGE
@pytest.mark.parametrize("settings", [{"api_key": True}])
def test_with_both_lost_the_owner_is_told_and_recover_starts_afresh_around_the_server(host, told, damage):
    pids, key = host.server_pids(), (host.root / "keys/chat").read_text().strip()
    builds, history = list(host.root.glob("builds/*")), host.history()
    lose_both(host, damage)
    statuses = [host.check(), host.check()]
    eventually(told.read)
    assert statuses == [1, 1]
    assert "recover" in host.status()["fix"]
    assert "recover" in host.run("provision", expect=1).err.replace(str(host.folder), "")
    host.run("recover", expect=2)  # with no terminal to ask on
    assert told.count() == 1

    host.run("recover", "--yes")
    assert answers(host.url, key) and host.server_pids() == pids
    assert list(host.root.glob("builds/*")) == builds and host.history()[: len(history)] == history
    host.run("provision")
    assert answers(host.url, key) and len(host.server_pids()) == 1
    eventually(lambda: alerts_in(host.history()) == came_and_went("state"))
    host.run("status")


@DAMAGE
def test_with_both_lost_gc_keeps_what_serves_and_destroy_removes_everything(host, damage):
    program, unfinished = Path(host.server()["argv"][0]), host.root / "downloads/unfinished"
    unfinished.write_text("GGUF")
    lose_both(host, damage)
    host.run("gc")
    assert not unfinished.exists()
    assert program.exists() and answers(host.url)
    lose_both(host, damage)
    host.run("destroy", "--yes")
    assert host.server_pids() == []
    assert not host.root.exists()
