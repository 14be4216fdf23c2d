import re
from pathlib import Path

import pytest

from llamawright.agent.errors import BadInput
from llamawright.config.document import Document
from llamawright.config.loading import parse_host
from tests.lab.controller import CHECKOUT

GOOD = """\
local: true
engine:
  name: llama.cpp
servers:
  chat:
    model: /models/a.gguf
    port: 8888
"""
VM = "proxmox:\n  api: pve.lan\n  token_id: a@pve!b\n  node: pve\n  address: 10.0.0.5/24\n"


def parse(text):
    return parse_host(Document(Path("/hosts/box.yaml"), text if isinstance(text, bytes) else text.encode()))


def problems(text):
    with pytest.raises(BadInput) as refusal:
        parse(text)
    return refusal.value.cause.splitlines()


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (GOOD + "    contxt: 4096\n", 8, "servers.chat.contxt: there is no such setting. Did you mean `context`?"),
        (GOOD.replace("model:", "modle:"), 6, "Did you mean `model`?"),
        (GOOD + "context: 4096\n", 8, "Did you mean `servers.NAME.context`?"),
        (GOOD + "    port: 9\n", 8, "duplicate key, first on line 7"),
        (GOOD.replace("8888", "eighty"), 7, "`eighty` is the wrong type. Write a whole number."),
        (GOOD.replace("8888", "[1, 2]"), 7, "a list is the wrong type"),
        (GOOD.replace("8888", "70000"), 7, "The most is 65535"),
        (GOOD.replace("llama.cpp", "ik-llama.cpp"), 3, "Did you mean `ik_llama.cpp`?"),
        (GOOD + "    jinja: ture\n", 8, "Did you mean `true`?"),
        (GOOD + "    temperature: nan\n", 8, "Write a number"),
        (GOOD + "    cache_ram: 8 days\n", 8, "such as 16G"),
        (GOOD + '    alias: {"a": true}\n', 8, "in quotes"),
        (GOOD + "    chat_template_kwargs: '{a}'\n", 8, "not a JSON object"),
        (GOOD + "    listen: lan\n", 8, "not an IP address"),
        (GOOD + "    args:\n      - --jinja\n      - --port\n", 10, "Use the setting `port`"),
        (GOOD + '    args: ["--top-k 40"]\n', 8, "separate items"),
        (GOOD + '    alias: "a\\0b"\n', 8, "no program can be given"),
        (GOOD + "  more:\n    model: /b.gguf\n    port: 8888\n", 10, "`chat` has port 8888"),
        (GOOD + "  more:\n", 8, "servers.more.model: this is required"),
        (GOOD.replace("/models/a.gguf", "hf:unsloth"), 6, "hf:OWNER/REPO:QUANT"),
        (GOOD.replace("/models/a.gguf", "unsloth/gemma/a"), 6, "a repository with hf:"),
        (GOOD.replace("name: llama.cpp", "source: https://box.lan/a.tar.gz"), 3, "needs its checksum"),
        (GOOD + "ssh: me@box.lan\n", 8, "local and ssh are both set"),
        (GOOD.replace("local: true", "ssh: -oProxyCommand=x"), 1, "not in the right form"),
        (GOOD.replace("local: true\n", ""), 1, "nothing says where the host is"),
        (GOOD.replace("local: true\n", VM.replace("/24", "")), 5, "prefix length"),
        (GOOD.replace("local: true\n", VM.replace("10.0.0.5/24", "dhcp")), 5, "needs `hostname`"),
        (GOOD + "gate:\n  checks:\n    - {prompt: Hi, expect: '('}\n", 10, "not a regular expression"),
        (GOOD + "notify:\n  - type: ntfy\n", 9, "needs `url`"),
        (GOOD + "rebuild:\n  schedule: *-*-* 03:00\n", 9, "quote a value"),
        (GOOD + "\tcontext: 1\n", 8, "not tabs"),
        (GOOD + '    alias: "open\n    port: 1\n', 8, "not YAML"),
        (GOOD + "a: " + "[" * 5000, 8, "too deep"),
        (GOOD.encode() + b"# caf\xe9\n", 8, "UTF-8"),
        ("# nothing\n", 1, "empty"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) and "\n" not in value else "",
)
def test_each_mistake_gets_one_line_with_its_place_and_fix(text, line, words):
    (problem,) = problems(text)
    assert problem.startswith(f"/hosts/box.yaml:{line}: ") and words in problem


@pytest.mark.parametrize(
    "text",
    [
        GOOD + "hf_token: hunter2\n",
        GOOD + "    args: [--api-key=hunter2]\n",
        GOOD + "    args: ['--api-key hunter2']\n",
        GOOD.replace("/models/a.gguf", "https://me:hunter2@box.lan/a.gguf"),
        GOOD + "notify: {type: ntfy, url: 'https://me:hunter2@box.lan/a'}\n",
    ],
)
def test_a_misplaced_secret_is_refused_and_not_repeated(text):
    assert "hunter2" not in problems(text)[0]


def test_values_mean_what_they_say_and_not_what_yaml_guesses():
    more = "    context: 64k\n    cache_ram: 1.5 GiB\n    flash_attention: On\n    alias: no\n    args: [--seed, 010]\n"
    host = parse(GOOD.replace("name: llama.cpp", "ref: 0123456") + more + "gate: {time_limit: 2m, tolerance: 5%}\n")
    chat = host.servers["chat"]
    assert (chat.context, chat.cache_ram, chat.flash_attention, chat.alias) == (65536, 1536, True, "no")
    assert (chat.args, host.engine.ref) == (("--seed", "010"), "0123456")
    assert (host.gate.time_limit, host.gate.tolerance) == (120, 5)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(encoding):
    assert parse(GOOD.replace("\n", " \r\n").encode(encoding)) == parse(GOOD)


def test_relative_paths_start_from_the_host_file():
    host = parse(GOOD.replace("/models/a.gguf", "[a.gguf, 'upload:../b.gguf']").replace("name:", "source:"))
    assert [each.source for each in host.servers["chat"].model] == ["/hosts/a.gguf", "upload:/b.gguf"]
    assert host.engine.source == "/hosts/llama.cpp"


@pytest.mark.parametrize("name", ["ironkeep", "foundry"])
def test_every_placeholder_is_refused_before_any_connection(controller, name):
    text = (CHECKOUT / f"hosts/{name}.yaml").read_text()
    controller.file.write_text(text)
    expected = [number for number, line in enumerate(text.splitlines(), 1) if re.search(r"CHANGE-ME|\.example", line)]
    refusal = controller.run("provision", expect=2)
    assert [int(number) for number in re.findall(r"box.yaml:(\d+): .* is a placeholder", refusal.err)] == expected
    assert len(refusal.err.splitlines()) == len(expected) > 0
