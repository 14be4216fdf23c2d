"""add-model changes nothing but what it adds."""

import pytest

from llamawright.config.document import Document
from llamawright.config.loading import parse_host

MINE = """\
# My box
local: true
servers:
    chat:   # the big one
        model: /a.gguf
        listen: 0.0.0.0
        # port: 1

# Later
rebuild: {keep: 2}
"""
FILES = {
    "comments": MINE.encode(),
    "Windows": MINE.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": MINE.encode("utf-16"),
    "fenced": b"```yaml\nlocal: true\nservers:\n  chat: {model: /a.gguf}\n```\n",
    "no last newline": b"local: true\nservers:\n  chat:\n    model: /a.gguf",
    "braces": b"local: true\nservers: {chat: {model: /a.gguf}}  # short\n",
}


def is_within(part, whole):
    remaining = iter(whole)
    return all(byte in remaining for byte in part)


@pytest.mark.parametrize("content", FILES.values(), ids=FILES)
def test_a_file_keeps_every_byte(controller, content):
    controller.file.write_bytes(content)
    before = parse_host(Document(controller.file)).servers["chat"]
    for model in ("hf.co/me/all-MiniLM-L6:F16", "me/bge-reranker", "/m/Qwen3.5 Coder.gguf"):
        controller.run("add-model", "--model", model, host=False)
    servers = parse_host(Document(controller.file)).servers
    assert [(name, server.kind, server.port) for name, server in servers.items()] == [
        ("chat", "chat", 8080),
        ("embed", "embedding", 8081),
        ("rerank", "reranking", 8082),
        ("qwen3-5-coder", "chat", 8083),
    ]
    assert servers["chat"] == before and servers["embed"].listen == before.listen
    assert is_within(content, controller.file.read_bytes())


def test_it_goes_after_the_servers_own_comments_and_before_the_next_blocks(controller):
    controller.file.write_text(MINE)
    controller.run("add-model", "--model", "/e.gguf", "--kind", "embedding", "--server", "e")
    added = "    e:\n        model: /e.gguf\n        kind: embedding\n        listen: 0.0.0.0\n        port: 8081\n"
    assert controller.file.read_text() == MINE.replace("\n# Later", f"{added}\n# Later")


@pytest.mark.parametrize(
    ("words", "status"),
    [
        (["--dry"], 0),
        (["--server", "chat"], 2),
        (["--port", "8080"], 2),
        (["--kind", "x"], 2),
        (["--server", "a b"], 2),
    ],
)
def test_a_dry_or_bad_one_leaves_the_file_alone(controller, words, status):
    controller.file.write_text(MINE)
    controller.run("add-model", "--model", "/b.gguf", *words, expect=status)
    assert controller.file.read_text() == MINE


def test_a_checksum_goes_with_its_model(controller):
    first, second, url = "1" * 64, "aB" * 32, "http://127.0.0.1:9/a.gguf"
    controller.run("init", "--model", url, "--sha256", first)
    assert "64 hexadecimal" in controller.run("add-model", "--model", url, "--sha256", "abc", expect=2).err
    controller.run("add-model", "--model", "/b-00001-of-00002.gguf", "--server", "b", "--sha256", f"{first}, {second}")
    servers = parse_host(Document(controller.file)).servers
    assert [each.model[0].sha256 for each in servers.values()] == [(first,), (first, second.lower())]
