"""import-command."""

import json
import shlex
from itertools import pairwise
from pathlib import Path

import pytest

from llamawright.agent.engines import arguments, engine_named, flags
from llamawright.agent.errors import BadInput
from llamawright.config.document import Document
from llamawright.config.loading import parse_host
from llamawright.importer.host_text import host_text, servers_in
from tests.config.test_examples import flags_of

FILE = Path("mine.txt")
PLAIN = "-m /m/a.gguf -c 4096"


def imported(text):
    servers = servers_in(text, FILE)
    host = parse_host(Document(FILE, host_text(servers, "ssh: box.lan\n").encode()))
    first = next(iter(servers.values()))
    return first, next(iter(host.servers.values())), host


def rendered(host):
    server = next(iter(host.servers.values()))
    return arguments.preferred(arguments.wanted_options(engine_named(host.engine.name), server, 4))


def test_every_collected_command_imports_for_its_engine_and_loses_no_flag(shared):
    known_to_ik = set((shared / "data/flags/ik-2026-08.txt").read_text().split())
    files = sorted((shared / "data/commands").glob("*.txt"))
    assert len(files) == 10
    for file in files:
        first, _, host = imported(file.read_text())
        assert (first.engine == "ik_llama.cpp") == ("-ik-" in file.name), file.name
        accounted = " ".join([*first.args, *first.notes])
        command = file.read_text().partition("llama.cpp:server")[2] or file.read_text()
        for flag in filter(flags.FLAG.fullmatch, command.split()):
            assert flag in accounted or flag.replace("_", "-") in accounted, (file.name, flag)
        assert not {"-fmoe", "--draft-max"} & set(first.args)
        if first.engine == "ik_llama.cpp":
            assert set(filter(flags.FLAG.fullmatch, [*first.args, *rendered(host)])) <= known_to_ik | {"--no-jinja"}


@pytest.mark.parametrize(("example", "added"), [("cpu", {"--threads": ["4"]}), ("gpu", {})])
def test_each_example_means_the_same_flag_for_flag(shared, example, added):
    text = (shared / f"data/examples/{example}-example.txt").read_text()
    first, server, host = imported(text)
    original = shlex.split(text.replace("\\\n", " "))[1:]
    assert first.args == original and server.args == ()
    assert flags_of(rendered(host)) == flags_of(original) | added
    given = dict(pairwise(original))
    assert (server.listen, str(server.port)) == (given["--host"], given["--port"])
    assert [each.source for each in (*server.model, *server.draft)] == [
        given[f] for f in ("-m", "--model", "--model-draft") if f in given
    ]


WAYS = [
    f"$ llama-server {PLAIN} # a comment",
    "llama-server \\ \n  -m /m/a.gguf \\\n  # off for now\n  -c\xa04096\n",
    "llama-server --model=/m/a.gguf \u2013ctx-size \u201c4096\u201d",
    '#!/bin/bash\nset -e\nDIR=/m\nARGS=(-m "$DIR/a.gguf"\n -c ${N:-4096})\n'
    'exec ./llama-server "${ARGS[@]}" >log 2>&1 &',
    "cd /m && LLAMA_ARG_CTX_SIZE=4096 nohup ./server -m a.gguf",
    f"sudo -u llm bash -c '/opt/llama-server {PLAIN}'",
    PLAIN,
    '[Service]\nEnvironment=N=4096 "M=-m a.gguf"\nWorkingDirectory=/m\n'
    "ExecStart=\nExecStart=-/bin/llama-server $M -c ${N}",
    "services:\n db:\n  image: postgres\n llm:\n  image: x/llama.cpp:server\n"
    "  volumes: [{source: /m, target: /models}]\n"
    "  command: [-m, /models/a.gguf]\n  environment: {LLAMA_ARG_CTX_SIZE: 4096}",
    "macros:\n  run: /bin/llama-server --port ${PORT}\nmodels:\n  a:\n    cmd: |\n      ${run}\n      # why\n      "
    + PLAIN,
    f'time=2026-01-01 level=INFO msg="starting" cmd="/usr/bin/llama-server {PLAIN}"',
    f"Jan 1 10:00:00 box sh[1]: it's starting /opt/llama-server {PLAIN}",
    f"ExecStart={{ path=/opt/llama-server ; argv[]=/opt/llama-server {PLAIN} ; ignore_errors=no }}",
    f"DEBUG spawn args={json.dumps(['/opt/llama-server', *PLAIN.split()])}",
    f"podman run --rm -it --name x -v /m:/m:ro x/llama.cpp:server {PLAIN}",
]


@pytest.mark.parametrize("text", WAYS)
def test_each_way_of_keeping_a_command(text):
    first, server, host = imported(text)
    assert (server.model[0].source, server.context, server.args) == ("/m/a.gguf", 4096, ())
    assert (first.engine, len(host.servers)) == ("llama.cpp", 1)


def test_old_flags_are_given_in_todays_spelling():
    first, _, _ = imported("llama-server -m /a.gguf -md /d.gguf --top_k 5 -fa --draft-max 8 --mlock")
    expected = (
        "-m /a.gguf -md /d.gguf --top-k 5 -fa on --spec-type draft-simple --spec-draft-n-max 8 --load-mode mmap+mlock"
    )
    assert first.args == expected.split()
    first, server, _ = imported("llama-server -m /a.gguf -fmoe -mtp --draft-max 2")
    assert (first.engine, first.args[2:], server.jinja) == ("ik_llama.cpp", ["--spec-type", "mtp:n_max=2"], False)


def test_nothing_is_run_no_secret_is_copied_and_nothing_is_dropped_in_silence(controller, tmp_path):
    (tmp_path / "run.sh").write_text(
        f"touch {tmp_path}/ran; export HF_TOKEN=hush1 OMP_PROC_BIND=true\n"
        f"nice -n 5 numactl -N 0 llama-server -m /a.gguf --api-key hush2 "
        f"-t $(touch {tmp_path}/ran) -c $CTX --ssl-key-file k"
    )
    result = controller.run("import-command", "--file", "run.sh", "--json")
    for words in ("`touch`", "HF_TOKEN", "nice -n 5", "numactl -N 0", "--api-key", "$(touch", "$CTX", "--ssl-key-file"):
        assert words in " ".join(result.json["notes"])
    assert not (tmp_path / "ran").exists() and "hush" not in result.out + result.err + controller.file.read_text()
    server = parse_host(Document(controller.file)).servers["chat"]
    assert (server.api_key, server.wrapper, server.environment) == (
        True,
        ("numactl", "-N", "0"),
        {"OMP_PROC_BIND": "true"},
    )
    assert "already exists" in controller.run("import-command", "--file", "run.sh", expect=2).err


def test_an_open_server_stays_open_with_a_warning_on_its_published_port():
    first, server, host = imported("docker run --gpus all -p 9000:8080 x/llama.cpp:server -hf a/b --host 0.0.0.0")
    assert (server.api_key, server.listen, server.port, host.engine.backend) == (False, "0.0.0.0", 9000, "cuda")
    assert any(note.startswith("Warning: the command has no API key") for note in first.notes)


def test_each_model_of_llama_swap_becomes_a_server():
    _, _, host = imported(
        "models:\n  'qwen:7b':\n    cmd: llama-server --port ${PORT} -m /a.gguf\n    ttl: 300\n"
        "  embed:\n    cmd: /ik_llama.cpp/llama-server --port ${PORT} -m /b.gguf --embeddings\n"
    )
    assert {name: (each.port, each.idle_unload, each.kind) for name, each in host.servers.items()} == {
        "qwen-7b": (8081, 300, "chat"),
        "embed": (8082, None, "embedding"),
    }
    assert [host.engine_of(name).name for name in host.servers] == ["llama.cpp", "ik_llama.cpp"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ls -l", "mine.txt:1: it has no llama-server"),
        ("\nllama-server -a 'x\n", "mine.txt:2: a quote is never closed"),
        ("image: x\ncommand: [a\n", "mine.txt:3: not YAML"),
        ("A=aaaaaaaa\n" + "A=$A$A$A$A\n" * 99, "too long for a command"),
    ],
)
def test_what_cannot_be_read_is_named(text, message):
    with pytest.raises(BadInput, match=message):
        servers_in(text, FILE)


@pytest.mark.parametrize(
    "text",
    [
        "cmd: |\n  llama-server\n  -m /m/a.gguf  # the model\n  -c\n  4096",
        "image: llama.cpp\nvolumes: [/m:/m]\ncommand: |\n  -m /m/a.gguf\n  # -ngl 99\n  -c 4096",
        'llama-server -m /m/a.gguf $EXTRA -c 4096 "$@"',
        "llama-server -m /m/a.gguf \\ # the model\n  -c 4096",
        f"mkdir -p /var/log/llama-server\nwhich llama-server\nllama-server {PLAIN} 2>&1 | tee llama-server.log",
        f"docker run -p 3000:8080 open-webui\nln -s bin/llama-server /bin\nllama-server {PLAIN}",
        f"Try this:\n```bash\nllama-server {PLAIN}\n```\n",
        "docker run -p8000:8080 -v/m:/models x/llama.cpp -m /models/a.gguf -c 4096",
        "docker run --mount type=bind,src=/m,dst=/models x/llama.cpp -m /models/a.gguf -c 4096",
    ],
)
def test_what_surrounds_a_command_takes_nothing_from_it_and_adds_nothing(text):
    _, server, host = imported(text)
    assert (list(host.servers), server.model[0].source, server.context, server.args) == (
        ["chat"],
        "/m/a.gguf",
        4096,
        (),
    )


@pytest.mark.parametrize(
    ("text", "written", "note"),
    [
        (
            f"EnvironmentFile=/etc/a\nExecStart=/llama-server {PLAIN} --host 0.0.0.0",
            "api_key: true",
            "may hold an API key",
        ),
        ("if x; then\nM=/a.gguf\nelse\nM=/b.gguf\nfi\nllama-server -m $M", "/b.gguf", "$M is set more than once"),
        ("llama-server.exe ^\n -m C:\\models\\a.gguf ^\n -c 4096", "context: 4096", "C:/models/a.gguf is not known"),
        ("docker run -v mine:/models x/llama.cpp -m /models/a.gguf", "CHANGE-ME", "mine/a.gguf is not known"),
        (
            "LLAMA_ARG_THINK_BUDGET=0 LLAMA_ARG_ENDPOINT_SLOTS=0 LLAMA_ARG_JINJA=yes llama-server -m /a.gguf",
            "reasoning_budget: 0\n    args: ['--no-slots']",
            "$LLAMA_ARG_JINJA is left out",
        ),
    ],
)
def test_what_cannot_be_told_is_said(text, written, note):
    file = host_text(servers_in(text, FILE), "")
    assert written in file and note in file and "^" not in file
