"""A working server is not stopped unless it, or a proved successor, can be started."""

from pathlib import Path

import pytest

from tests.lab.accidents import answers
from tests.lab.controller import eventually
from tests.lab.owner import alerts_in, came_and_went, let_the_watch_look, open_alerts
from tests.lab.upstream import tiny_gguf

pytestmark = pytest.mark.slow


def last_verdict(host, action):
    runs = [run for run in host.history() if run["action"] == action]
    return runs[-1]["outcomes"][-1]["verdict"]


def test_with_room_for_one_copy_a_server_whose_model_is_gone_is_replaced_only_by_force(host, tmp_path):
    pids, new = host.server_pids(), tiny_gguf(tmp_path / "new.gguf")
    host.model.unlink()
    host.write(gate={"side_by_side": False}, servers={"chat": {"model": new}})
    refused = host.run("provision", expect=None)
    assert answers(host.url) and host.server_pids() == pids
    assert (refused.status, last_verdict(host, "provision")) == (3, "inconclusive")

    host.run("provision", "--force", expect=3)
    host.run("provision", "--no-way-back")
    assert answers(host.url) and host.server()["model"] == str(new)


def test_with_room_for_two_a_proved_generation_replaces_a_server_whose_model_is_gone(host, tmp_path):
    new = tiny_gguf(tmp_path / "new.gguf")
    host.model.unlink()
    host.write(gate={"side_by_side": True}, servers={"chat": {"model": new}})
    host.run("provision")
    assert answers(host.url) and host.server()["model"] == str(new)


@pytest.mark.parametrize("room_for_two", [False, True])
def test_the_check_leaves_a_server_running_whose_model_is_half_copied(bare, room_for_two):
    bare.write(gate={"side_by_side": room_for_two})
    bare.run("provision")
    bare.settle()
    pids, whole = bare.server_pids(), bare.model.read_bytes()
    bare.model.unlink()
    bare.model.write_bytes(whole[: len(whole) // 2])
    status = bare.check()
    assert answers(bare.url) and bare.server_pids() == pids
    assert status == 1 and last_verdict(bare, "rebuild") == "failed"
    eventually(lambda: open_alerts(bare) == ["fragile"])


def test_a_rollback_to_a_generation_whose_model_is_gone_is_refused_before_anything_stops(host, tmp_path):
    host.write(servers={"chat": {"model": tiny_gguf(tmp_path / "new.gguf")}})
    host.run("provision")
    pids = host.server_pids()
    host.model.unlink()
    refused = host.run("rollback", expect=None)
    assert host.server_pids() == pids
    assert refused.status == 1 and host.model.name in refused.err


@pytest.mark.parametrize("settings", [{"api_key": True}])
@pytest.mark.parametrize("part", ["model", "binary", "key"])
def test_a_server_that_could_not_start_again_is_reported_and_not_restarted(host, told, part):
    server, key_file = host.server(), host.root / "keys/chat"
    key = key_file.read_text().strip()
    path = {"model": host.model, "binary": Path(server["argv"][0]), "key": key_file}[part]
    hidden = path.rename(host.folder / "hidden")
    eventually(told.read)
    assert open_alerts(host) == ["fragile"]
    host.run("restart", expect=1)
    let_the_watch_look(host.root, 8)  # long enough for three probes to fail
    assert answers(host.url, key) and host.server_pids() == [server["pid"]]

    hidden.rename(path)
    eventually(lambda: alerts_in(host.history()) == came_and_went("fragile"))
    eventually(lambda: told.count() == 2)


def test_a_server_whose_model_has_changed_is_restarted_only_by_force(host):
    pids = host.server_pids()
    tiny_gguf(host.model, size=8192)
    host.run("restart", expect=1)
    assert host.server_pids() == pids
    host.run("restart", "--force")
    assert answers(host.url) and host.server_pids() != pids
