"""Nothing unasked changes who is let in, or where, and a new key does not wait for the rest of the host file."""

import subprocess

import pytest
import requests

from llamawright.agent.spec.addresses import FIRST_INNER_PORT
from tests.lab.accidents import answers, stick
from tests.lab.controller import eventually, is_healthy
from tests.lab.door import ask, give_a_door, server_block
from tests.lab.ports import free_port
from tests.lab.upstream import tiny_gguf

pytestmark = pytest.mark.slow


def key_file(host, key, name="key"):
    (host.folder / name).write_text(key)
    return {"file": host.folder / name}


def test_no_rollback_takes_away_a_key_or_changes_the_address_or_the_name(host):
    host.write(servers={"chat": {"api_key": key_file(host, "ours"), "alias": "house", "port": free_port(), "top_k": 7}})
    host.run("provision")
    while host.state()["servers"]["chat"]["current"] == "2":
        host.kill_servers()
        eventually(lambda: answers(host.url, "ours") or host.state()["servers"]["chat"]["current"] == "1")
    host.settle()
    eventually(lambda: answers(host.url, "ours"))  # the last kill may have hit the one that came back
    assert not answers(host.url)
    models = requests.get(f"{host.url}/v1/models", headers={"Authorization": "Bearer ours"}).json()["data"]
    assert models[0]["id"] == "house" and "--top-k 40" in " ".join(host.server()["argv"])


def test_a_rollback_to_before_the_door_keeps_the_inner_port(bare):
    bare.write(servers={"chat": {"port": FIRST_INNER_PORT + free_port() % 10000}})  # whose usual inner port is itself
    bare.run("provision")
    url = give_a_door(bare)
    bare.run("provision")
    bare.run("rollback")
    assert bare.server()["generation"] == "1" and ask(url).ok and answers(bare.url)


def test_keys_change_although_the_provision_fails(bare):
    other = {"model": bare.model, "port": free_port()}
    bare.write(servers={"chat": {"api_key": key_file(bare, "old")}, "other": other})
    bare.run("provision")
    bare.write(servers={"chat": {"api_key": key_file(bare, "new")}, "other": {"api_key": True, "args": ["--no-such"]}})
    bare.run("provision", expect=3)
    assert answers(bare.url, "new") and not answers(bare.url, "old")
    assert is_healthy(f"http://127.0.0.1:{other['port']}") and not answers(f"http://127.0.0.1:{other['port']}")
    bare.write(engine={"ref": "no-such-branch"}, servers={"chat": {"api_key": key_file(bare, "newest")}})
    bare.run("provision", expect=2)
    assert answers(bare.url, "newest") and not answers(bare.url, "new")


def test_a_door_lets_nobody_use_a_key_that_they_lack(bare):
    url = give_a_door(bare)
    bare.write(servers={"chat": {"api_key": True}})
    bare.run("provision")
    assert ask(url).status_code == 401
    assert ask(url, key=bare.run("connect", "--json").json["api_key"]).ok


def test_a_door_with_a_remotes_key_gets_one_and_a_failed_provision_withdraws_a_key(bare):
    url = give_a_door(bare, remotes={"big": {"url": "http://127.0.0.1:9/v1", "api_key": key_file(bare, "theirs")}})
    bare.run("provision")
    assert ask(url).status_code == 401
    generated = bare.run("connect", "--json").json["api_key"]
    bare.write(engine={"ref": "no-such-branch"}, door={"keys": [key_file(bare, "given", "door-key")]})
    bare.run("provision", expect=2)
    assert ask(url, key="given").ok and ask(url, key=generated).status_code == 401


@pytest.fixture
def theirs(bare, tmp_path):
    """Start a server of the owner's own, with the key `theirs`, and return its URL."""
    program = bare.upstream.build_by_hand(tmp_path / "by-hand")
    model = tiny_gguf(tmp_path / "theirs.gguf")

    def start(port, *more):
        command = [program, "-m", model, "--port", str(port), "--api-key", "theirs", *more]
        subprocess.run(["setsid", "-f", *command], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
        eventually(lambda: is_healthy(f"http://127.0.0.1:{port}"))
        return f"http://127.0.0.1:{port}"

    start.model = model
    yield start
    bare.run("destroy", "--yes")
    subprocess.run(["pkill", "-9", "-f", str(model)])


def test_a_takeover_keeps_the_key_of_a_server_on_loopback(bare, theirs):
    theirs(bare.settings["servers"]["chat"]["port"])
    bare.run("provision", "--yes")
    assert bare.server_pids() and answers(bare.url, "theirs") and not answers(bare.url)
    assert not bare.run("provision", "--json").json["changed"]


def test_a_takeover_does_not_shut_out_the_networks_clients(bare, theirs):
    url = theirs(bare.settings["servers"]["chat"]["port"], "--host", "0.0.0.0")
    assert "listen: 0.0.0.0" in bare.run("provision", "--yes", expect=2).err and answers(url, "theirs")


def test_the_owners_server_comes_back_when_ours_fails_to_move_to_its_port(bare, theirs):
    port, ours = free_port(), bare.url
    bare.upstream.commit(crash_on_port=port)
    bare.run("provision")
    url = theirs(port)
    bare.write(servers={"chat": {"port": port}})
    failed = bare.run("provision", "--yes", expect=None)
    assert answers(url, "theirs") and answers(ours)
    assert failed.status == 3 and "was not replaced" in failed.err


def test_the_owners_server_is_not_stopped_for_the_gate_with_no_way_back_or_in_a_request(bare, theirs):
    url = theirs(bare.settings["servers"]["chat"]["port"])
    hidden = theirs.model.rename(bare.folder / "hidden")
    bare.write(gate={"side_by_side": False, "idle_wait": 1})
    refused = bare.run("provision", "--yes", expect=3).err
    assert "might not start again" in refused and answers(url, "theirs") and not bare.server_pids()
    hidden.rename(theirs.model)
    stick(url, "theirs")
    assert "--cut-requests" in bare.run("provision", "--yes", expect=3).err and is_healthy(url)


def test_a_removed_server_needs_consent_and_keeps_its_model_until_gc(bare):
    upload = tiny_gguf(bare.folder / "trial.gguf", 8192)
    trial = server_block(f"upload:{upload}")
    bare.write(servers={"trial": trial})
    bare.run("provision")
    url, model = f"http://127.0.0.1:{trial['port']}", bare.root / bare.server("trial")["model"]
    del bare.settings["servers"]["trial"]
    bare.write()
    bare.run("rebuild")
    assert answers(url)
    assert "--yes" in bare.run("provision", expect=3).err and answers(url)
    assert "models stay until" in bare.run("plan").err
    bare.run("provision", "--yes")
    bare.upstream.commit()
    bare.run("rebuild")
    assert not is_healthy(url) and model.exists()
    assert f"remove {model.parent}" in " ".join(bare.run("gc", "--json").json["changes"]) and not model.exists()
