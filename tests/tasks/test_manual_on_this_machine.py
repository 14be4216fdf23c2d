"""The how-to pages that need no guest. tests/system/test_manual.py has the others."""

import pytest
import yaml

from tests.lab.door import ask
from tests.lab.hub import Hub
from tests.lab.manual import Reader, blocks_of
from tests.lab.ollama_store import Store, is_the_look_alike, look_alike
from tests.lab.ports import free_port
from tests.lab.upstream import tiny_gguf


@pytest.fixture
def reader(local):
    """Whatever name the manual gives its host, that is the lab's, and its servers are moved to free ports."""
    shared = {key: local.settings[key] for key in ("root", "supervisor", "engine")}
    (local.file.parent / "_defaults.yaml").write_text(yaml.safe_dump(shared))
    local.file.unlink()
    gemma = "hf:unsloth/gemma-4-E4B-it-GGUF:Q6_K"
    reader = Reader(local, {" home": " box", " desk": " box", gemma: local.model})
    moved = set()

    def move_ports():
        for name in yaml.safe_load(local.file.read_text())["servers"].keys() - moved:
            moved.add(name)
            reader.edit({"servers": {name: {"port": free_port(), "inner_port": free_port()}}})

    reader.after_each_command = move_ports
    return reader


def test_a_host_on_this_machine(reader):
    port = free_port()
    _, on_this_machine = blocks_of("how-to/linux-box", "sh")
    assert "The door is open" in reader.type(on_this_machine.replace(" --model", f" --door {port} --model"))
    assert ask(f"http://127.0.0.1:{port}", "chat").ok


def test_moving_from_ollama(reader, local, tmp_path):
    store, port = Store(tmp_path / "theirs/models"), free_port()
    store.add("small:1b", model=store.weights("small", chat_template="{{ messages }}"))
    local.environment["OLLAMA_MODELS"] = str(store.path)
    url = f"http://127.0.0.1:{port}"
    with Hub() as hub, look_alike(store, port), reader.page("from-ollama") as next_block:
        hub.add("ggml-org/gpt-oss-20b-GGUF", {"gpt-oss-20b-Q4_K_M.gguf": tiny_gguf(tmp_path / "oss.gguf", 8192)})
        next_block()
        reader.edit({"hf_endpoint": hub.url})
        next_block()
        assert not is_the_look_alike(url) and ask(url, "small:1b").ok
        next_block()
        assert ask(url, "gpt-oss:20b").ok
        local.run("destroy", "--yes")  # which brings Ollama back, for the lab to end


def test_moving_from_llama_swap(reader, local):
    port = free_port()
    service = {
        "image": "ghcr.io/mostlygeek/llama-swap:cpu",
        "ports": [f"127.0.0.1:{port}:8080"],
        "volumes": [f"{local.model.parent}:/models", "./config.yaml:/app/config.yaml"],
    }
    model = {"cmd": "/app/llama-server --port ${PORT} -m /models/model.gguf", "aliases": ["gpt-4o"], "ttl": 600}
    (local.folder / "compose.yaml").write_text(yaml.safe_dump({"services": {"swap": service}}))
    (local.folder / "config.yaml").write_text(yaml.safe_dump({"models": {"small": model}}))
    with reader.page("from-llama-swap") as next_block:
        next_block()
        assert f"Base URL  http://127.0.0.1:{port}/v1" in next_block()
    assert ask(f"http://127.0.0.1:{port}", "gpt-4o").ok
