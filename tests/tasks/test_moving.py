"""Moving in from Ollama with whole commands, on the stand-in engine."""

import json
import os
import pty
import select
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
import requests
import yaml

from llamawright.config.document import Document
from llamawright.config.loading import parse_host
from tests.lab.door import ask
from tests.lab.ollama_store import Store, is_the_look_alike, look_alike
from tests.lab.ports import free_port

OWN = {"chat_template": "{{ messages }}"}


@pytest.fixture
def store(tmp_path, controller):
    store = Store(tmp_path / "theirs/models")
    controller.environment["OLLAMA_MODELS"] = str(store.path)
    return store


def test_ollama_gives_way_only_with_consent_and_after_the_gate_and_comes_back(local, store):
    blob = store.add("small:1b", model=store.weights("small", **OWN), adapter=store.weights("lora"))
    local.environment["OLLAMA_MODELS"] = str(store.path)
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    with look_alike(store, port, OLLAMA_KEEP_ALIVE="1h") as theirs:
        written = yaml.safe_load(local.run("import-command", "--ollama", "--json", host=False).json["text"])
        server = written["servers"]["small-1b"] | {"port": free_port(), "inner_port": free_port()}
        assert (written["door"]["port"], server["idle_unload"]) == (port, "60m")
        local.settings["servers"] = {}
        local.write(door=written["door"] | {"api_key": True}, servers={"small-1b": server})
        refused = local.run("provision", expect=1).err
        assert "provision --host box --yes`" in refused and "its clients will be refused" in refused

        local.write(door={"api_key": False}, servers={"small-1b": {"args": ["--no-such-flag"]}})
        local.run("provision", "--yes", expect=1)
        assert theirs.poll() is None and is_the_look_alike(url)

        local.write(servers={"small-1b": {"args": []}})
        assert "take over from the Ollama that was started by hand" in local.run("provision", "--yes").err
        assert theirs.wait(10) is not None and ask(url, "small:1b").ok
        status = local.server("small-1b")
        kept = Path(status["model"])
        assert kept.name == "small-1b.gguf" and kept.samefile(blob) and "--lora" in status["argv"]
        assert "sha256-" not in local.run("status").out + local.run("list").out

        shutil.rmtree(store.path)
        assert local.run("plan", "--json").json["changed"] is False
        for lost in local.root.glob("state.json*"):
            lost.write_text("")
        local.run("recover", "--yes")
        local.write(door={"port": free_port()}, servers={"small-1b": {"top_k": 5}})
        local.run("provision")
        assert is_the_look_alike(url) and ask(f"http://127.0.0.1:{local.settings['door']['port']}", "small:1b").ok

        # Its port is freed, but the door cannot bind all that it is asked to.
        old_door = local.settings["door"]["port"]
        local.write(door={"port": port, "listen": "0.0.0.0"})
        with socket.create_server(("127.0.0.2", port)):
            failed = local.run("provision", "--yes", expect=3).err
        assert "Ollama goes on serving" in failed and "will serve the network" in failed
        assert is_the_look_alike(url) and ask(f"http://127.0.0.1:{old_door}", "small:1b").ok

        local.write(door={"listen": "127.0.0.1"})
        local.run("provision", "--yes")
        assert requests.get(f"{url}/v1/models").ok
        local.run("destroy", "--yes")
        assert is_the_look_alike(url)


@pytest.mark.parametrize("prefix", ["", "upload:"])
def test_a_file_that_only_ollama_loads_is_refused_before_any_compile(local, store, prefix):
    local.model.write_bytes(store.weights("a", "gptoss"))
    local.write(servers={"chat": {"model": f"{prefix}{local.model}"}})
    refusal = " ".join(local.run("provision", expect=2).err.split())
    assert "gpt-oss in Ollama's own layout" in refusal and "hf:ggml-org/gpt-oss-20b-GGUF" in refusal
    assert not any(local.root.glob("builds/*"))


def test_init_offers_the_models_and_add_model_takes_one_by_name_blob_or_header(controller, store, tmp_path):
    store.add("smollm2:135m", model=store.weights("smol", **OWN), system="Hi")
    blob = store.add("finder", model=store.weights("e", "bert", {"pooling_type": 1}))
    store.add("gemma3", model=store.weights("g", "gemma3", tensors={"v.x": (8,)}))
    (tmp_path / "plain.gguf").write_bytes(store.weights("r", "bert", {"pooling_type": 4}))
    moved = controller.run("init", "--yes", "--json", "--dry").json
    assert set(moved["servers"]) == {"smollm2-135m", "finder"} and "`gemma3:latest` is left out" in json.dumps(moved)

    assert "import-command --ollama" in controller.run("init", "--port", "21301", "--listen", "0.0.0.0").err
    for words in (["smollm2:135m"], [blob], [tmp_path / "plain.gguf", "--server", "rank:v1.5", "--port", "31301"]):
        controller.run("add-model", "--model", *words)
    for words, complaint in (
        (["smollm2:135m"], "already"),
        (["smollm2:360m"], "Did you mean `smollm2:135m`"),
        (["gemma3"], "hf:ggml-org/gemma-3"),
        (["/a.gguf", "--port", "20000"], "inner one"),
    ):
        assert complaint in " ".join(controller.run("add-model", "--model", *words, expect=2).err.split())
    host = parse_host(Document(controller.file))
    assert host.door.listen == "0.0.0.0" and {server.idle_unload for server in host.servers.values()} == {1800}
    kinds = {"chat": "chat", "smollm2-135m": "chat", "finder": "embedding", "rank-v1-5": "reranking"}
    assert {name: server.kind for name, server in host.servers.items()} == kinds
    assert host.servers["smollm2-135m"].names["smollm2:135m"].system == "Hi"
    assert (host.servers["finder"].model[0].keep_as, host.servers["rank-v1-5"].alias) == ("finder.gguf", "rank:v1.5")


def test_bare_init_in_a_terminal_asks_for_a_name_and_about_ollama(controller, store):
    store.add("small", model=store.weights("small", **OWN))
    ours, theirs = pty.openpty()
    terminal = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen([*controller.command, "init"], env=controller.environment, **terminal) as process:
        shown = ""
        for question, answer in (("new host [home]", "box"), ("Ollama has small:latest", "y"), ("Next: ", "")):
            while question not in " ".join(shown.split()):
                assert select.select([ours], [], [], 60)[0], shown
                shown += os.read(ours, 4096).decode()
            os.write(ours, f"{answer}\n".encode())
    os.close(ours), os.close(theirs)
    assert process.returncode == 0 and list(parse_host(Document(controller.file)).servers) == ["small"]
