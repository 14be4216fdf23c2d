"""Each kind of file gives the same result however it was saved, and one that is too much is refused."""

from pathlib import Path

import pytest

from llamawright.agent.errors import BadInput
from llamawright.config.loading import load_host
from llamawright.config.playbook import load_playbook
from llamawright.config.text import read_text
from llamawright.config.workload import load_work
from llamawright.importer.host_text import host_text, servers_in
from llamawright.steps.runner import STEPS

HOST = """\
local: true
engine: {name: llama.cpp, ref: 1234567}
servers:
  chat:
    model: /srv/mes modèles/a.gguf
    context: 65536
    cache_ram: 16G
    cache_type_k: q8_0
    flash_attention: true
    warmup: false
    chat_template_kwargs: |
      {"a":
       1}
"""
PLAYBOOK = "steps:\n  - detect\n  - run: |\n      echo é \\\n        more\n  - build\n"
WORKLOAD = '{"prompt": "Où?", "expect": "ici"}\n{"prompt": "b"}\n'
COMMAND = "llama-server \\\n  -m '/srv/mes modèles/a.gguf' \\\n  -c 4096\n"
KINDS = {
    "hosts/box.yaml": (HOST, lambda path: load_host("box")),
    "playbooks/mine.yaml": (PLAYBOOK, lambda path: load_playbook("mine", STEPS)),
    "work.jsonl": (WORKLOAD, lambda path: load_work(str(path)).questions),
    "command.sh": (COMMAND, lambda path: host_text(servers_in(read_text(path, 1), path), "")),
}
SAVED = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16, big-endian": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "trailing spaces": lambda text: text.replace("\n", "  \n").encode(),
    "trailing tabs": lambda text: text.replace("\n", "\t\n").encode(),
}


@pytest.fixture
def read(tmp_path, monkeypatch):
    folder = tmp_path / "mes hôtes"
    monkeypatch.setenv("LLAMAWRIGHT_HOSTS", str(folder / "hosts"))

    def save_and_read(kind, content, suffix=None):
        path = (folder / kind).with_suffix(suffix or Path(kind).suffix)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        try:
            return KINDS[kind][1](path)
        finally:
            path.unlink()

    return save_and_read


@pytest.mark.parametrize("how", SAVED)
@pytest.mark.parametrize("kind", KINDS)
def test_however_it_was_saved(read, kind, how):
    text = KINDS[kind][0]
    assert read(kind, SAVED[how](text), ".yml" if kind.endswith(".yaml") else None) == read(kind, text)


@pytest.mark.parametrize(
    ("kind", "usual", "other"),
    [
        *(("hosts/box.yaml", "16G", each) for each in ("16 GB", "16GiB", "16g", "16384")),
        ("hosts/box.yaml", "65536", "64k"),
        ("hosts/box.yaml", "attention: true", "attention: on"),
        ("hosts/box.yaml", "warmup: false", "warmup: No"),
        ("hosts/box.yaml", "llama.cpp", "Llama.CPP"),
        ("hosts/box.yaml", "q8_0", "Q8_0"),
        ("hosts/box.yaml", "1234567", "'1234567'"),
        ("playbooks/mine.yaml", "detect", "Detect"),
    ],
)
def test_however_it_was_spelt(read, kind, usual, other):
    assert read(kind, KINDS[kind][0].replace(usual, other)) == read(kind, KINDS[kind][0])


LAUGHS = "".join(f", &{n + 1} [{', '.join([f'*{n}'] * 9)}]" for n in range(12))


@pytest.mark.parametrize(
    ("kind", "text", "cause"),
    [
        ("playbooks/mine.yaml", PLAYBOOK.replace("  - detect", "\t- detect"), ":2: .*not tabs"),
        ("hosts/box.yaml", HOST + "#" * 2**20, "larger than 1 MiB"),
        ("work.jsonl", " " * 2**24 + WORKLOAD, "larger than 16 MiB"),
        ("work.jsonl", '{"prompt": ' + "[" * 10**5, ":1: "),
        ("command.sh", "image: " + "[" * 10**5, ":1: "),
        ("command.sh", "A=aaaaaaaa\n" + "A=$A$A$A$A\n" * 40, "too long"),
        ("command.sh", f'["llama-server", &0 [a]{LAUGHS}]', ":1: "),
    ],
    ids=lambda value: value[:20],
)
def test_what_is_ambiguous_or_too_much_is_refused_with_its_cause(read, kind, text, cause):
    with pytest.raises(BadInput, match=cause):
        read(kind, text)
