"""A host that a released llamawright provisioned, under today's."""

import subprocess

import pytest

from llamawright.agent import VERSION
from tests.agent.test_stored_data import holds
from tests.lab import gguf
from tests.lab.controller import is_healthy
from tests.lab.released import RELEASES, as_released


def builds_of(host):
    return {path.name: (path / "manifest.json").stat().st_mtime_ns for path in (host.root / "builds").iterdir()}


@pytest.mark.slow
@pytest.mark.parametrize("release", [RELEASES[0], pytest.param(RELEASES[1], marks=pytest.mark.extended)])
def test_status_provision_rebuild_and_rollback_on_a_host_of_format_1(local, upstream, release):
    local.write(gate={"tolerance": 50}, servers={"chat": {"api_key": True, "temperature": 0}})
    with as_released(local, release):
        local.run("provision")
        then, history = local.server(), local.history()
    old_agent, builds = (local.root / "agent.pyz").read_bytes(), builds_of(local)
    key = (local.root / "keys/chat").read_text()

    assert then.items() <= local.server().items() and then["healthy"]
    assert holds(local.history(), history)

    steps = local.run("provision", "--json").json["steps"]
    changes = [change for step in steps for change in step["changes"] if change != "store the settings on the host"]
    assert changes == [f"install the agent in {local.root}"]
    assert (local.root / "agent.pyz").read_bytes() != old_agent
    assert then.items() <= local.server().items()  # the same process and generation
    assert builds_of(local) == builds and holds(local.history(), history)

    commit = upstream.commit()
    local.run("rebuild")
    rebuilt = local.server()
    assert (rebuilt["commit"], rebuilt["generation"], rebuilt["previous"]) == (commit, "2", ["1"])
    assert rebuilt["argv"][1:] == then["argv"][1:]  # so its clients know it by the same name

    local.run("rollback")
    back = local.server()
    assert (back["argv"], back["generation"]) == (then["argv"], "1") and is_healthy(back["url"])
    assert (local.root / "keys/chat").read_text() == key
    assert [run["outcomes"][0]["verdict"] for run in local.history()] == ["promoted", "promoted", "rolled back"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("release", "command"),
    [pytest.param(RELEASES[0], "rollback", marks=pytest.mark.extended), (RELEASES[1], "restart")],
)
def test_any_change_installs_todays_agent_and_the_earlier_release_then_refuses(local, upstream, release, command):
    local.write(gate={"tolerance": 50})
    with as_released(local, release):
        local.run("provision")
        local.write(servers={"chat": {"top_k": 7}})
        advice = local.run("provision").err
    local.settle()
    assert "which is older than this" in " ".join(local.run("status").out.split())
    local.run(command)
    status = local.status()
    assert (status["agent_version"], status["state"]) == (VERSION, "healthy")
    assert "older" not in local.run("status").out and (local.root / "history.jsonl").stat().st_mode & 0o077 == 0
    with as_released(local, release):
        assert "Upgrade llamawright" in local.run("provision", expect=1).err
    commit = upstream.commit()
    local.age(days=40)
    (check,) = [line.split("@reboot ")[1] for line in advice.splitlines() if "@reboot " in line]
    subprocess.run(check, shell=True, check=True, capture_output=True)
    assert local.server()["commit"] == commit


@pytest.mark.slow
def test_an_upgrade_leaves_an_embedding_server_that_lacks_todays_batch_as_it_is(local):
    gguf.write(local.model, *gguf.dense(context_length=8192))
    local.write(servers={"chat": {"kind": "embedding", "context": 2048}})
    with as_released(local):
        local.run("provision")
    pid = local.server()["pid"]
    local.run("provision")
    assert local.server()["pid"] == pid
    local.write(servers={"chat": {"top_k": 20}})
    local.run("provision")
    assert "--ubatch-size 2048" in " ".join(local.server()["argv"])
