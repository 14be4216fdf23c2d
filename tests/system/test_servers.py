"""Servers side by side under real systemd, and one that unloads when it is idle."""

import json
import shlex

import pytest
import requests

from tests.lab.controller import eventually
from tests.lab.released import as_released
from tests.lab.upstream import Upstream

pytestmark = pytest.mark.system


def answers(box, port):
    body = {"prompt": "What is the capital of France?", "n_predict": 2}
    return "Paris" in requests.post(f"http://{box.guest.address}:{port}/completion", json=body, timeout=60).text


def unloads(box):
    box.settle()
    return eventually(lambda: box.guest.run("pgrep -f 'llama-server.*[-]-alias sleepy'", check=False).returncode == 1)


@pytest.mark.parametrize("engine", ["llama.cpp", pytest.param("ik_llama.cpp", marks=pytest.mark.extended)])
def test_an_idle_server_frees_its_memory_and_answers_the_next_request(box, tmp_path, engine):
    Upstream(box.guest.root / "srv/own", engine).commit(load_seconds=1)
    sleepy = box.settings["servers"]["chat"] | {"port": 8889, "alias": "sleepy", "idle_unload": "2s"}
    box.write(servers={"sleepy": sleepy | {"engine": {"name": engine, "source": "/srv/own"}}}, gate={"probation": 0})
    box.run("provision")
    busy = box.server()["pid"]
    unloads(box)
    resting = box.server("sleepy")
    assert (resting["unloaded"], resting["healthy"], resting["pid"]) == (True, True, None)
    assert box.run("provision", "--json").json["changed"] is False and box.server("sleepy")["unloaded"]
    assert answers(box, 8889) and answers(box, 8888) and box.server()["pid"] == busy
    if engine == "ik_llama.cpp":
        return

    box.guest.reboot()
    eventually(lambda: box.server("sleepy")["unloaded"])
    assert answers(box, 8889)
    box.run("destroy", "--yes")
    assert "llamawright" not in box.guest.run("systemctl list-units --all; ss -ltnp").stdout


def test_a_server_that_an_earlier_release_put_behind_systemds_proxy_moves_to_a_door(box):
    box.write(servers={"chat": {"alias": "sleepy", "idle_unload": "2s"}}, gate={"probation": 0})
    with as_released(box):
        box.run("provision")
    unloads(box)
    assert box.status()["state"] == "healthy"
    box.run("restart")
    assert answers(box, 8888) and "proxy" not in box.guest.run("systemctl list-units").stdout
    assert box.status()["watched"]
    box.run("provision")
    unloads(box)
    assert answers(box, 8888)


def test_an_imported_command_reaches_the_process_byte_for_byte(box, tmp_path):
    kwargs = json.dumps({"enable_thinking": True, "preserve_thinking": True, "reasoning_effort": "xhigh %h $HOME \\b"})
    command = f"taskset -c 0 llama-server -m /srv/model.gguf -fa --no-mmap --chat-template-kwargs {shlex.quote(kwargs)}"
    (tmp_path / "mine.sh").write_text(command)
    text = box.run("import-command", "--file", "mine.sh", "--json", host=False).json["text"]
    box.write(servers=None)
    box.file.write_text(box.file.read_text().replace("servers: null\n", text[text.index("servers:") :]))
    box.run("provision")
    process = f"/proc/{box.server()['pid']}"
    assert f"\0--chat-template-kwargs\0{kwargs}\0" in box.guest.run(f"cat {process}/cmdline").stdout
    assert "Cpus_allowed_list:\t0\n" in box.guest.run(f"cat {process}/status").stdout


def test_the_other_engine_takes_the_port_while_old_connections_linger(box):
    Upstream(box.guest.root / "srv/own", "ik_llama.cpp")
    box.run("provision")
    with requests.Session() as client:
        assert client.get(f"{box.url}/health").ok  # kept open, so that it is the server that closes it
        box.write(engine={"name": "ik_llama.cpp", "source": "/srv/own"})
        box.run("provision")
    assert answers(box, 8888) and box.server()["engine"] == "ik_llama.cpp"
