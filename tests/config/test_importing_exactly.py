"""Each kind of file that people have: every value is right or named, and a doubt closes the server."""

import json
import re
from pathlib import Path

import pytest
import yaml

from llamawright.agent.errors import BadInput
from llamawright.importer.host_text import host_text, servers_in

IMAGE = "ghcr.io/ggml-org/llama.cpp:server"
SERVICE = f"services:\n  ai:\n    image: {IMAGE}\n    volumes: [/data:/w]\n"
COMPOSE = f"{SERVICE}    command: -m /w/b.gguf\n"
RUN = "llama-server -m /data/b.gguf"
OPEN = f"{RUN} --host 0.0.0.0"
CLOSED = {"listen": "127.0.0.1", "api_key": "true"}
KEYED = {"api_key": "true"}


def written(text, path=Path("mine.txt")):
    return host_text(servers_in(text, path), "local: true\n")


def only_server(text, path=Path("mine.txt")):
    host = yaml.load(written(text, path), yaml.BaseLoader)
    (server,) = host["servers"].values()
    return server | {"backend": host["engine"]["backend"]}


@pytest.mark.parametrize(("kind", "fewest"), [("imports", 36), ("routers", 10)])
def test_the_collected_inputs(shared, kind, fewest):
    folder = shared / "data" / kind
    expected = json.loads((folder / "expect.json").read_text())
    assert len(expected) >= fewest
    for name, patterns in expected.items():
        text = written((folder / name).read_text(), folder / name)
        assert [pattern for pattern in patterns["must_contain"] if not re.search(pattern, text)] == [], name
        assert [pattern for pattern in patterns["must_not_contain"] if re.search(pattern, text)] == [], name


CASES = {
    "key: llama-swap's": (f"apiKeys: [hush]\nmodels:\n  a:\n    cmd: {OPEN}", KEYED),
    "key: a file in a variable": (f"LLAMA_ARG_API_KEY_FILE=/k {OPEN}", KEYED),
    "key: under a condition": (f'A=()\n[ -n "$K" ] && A+=(--api-key "$K")\n{OPEN} "${{A[@]}}"', KEYED),
    "key: with an empty default": (f'T="${{T:-}}"\n{OPEN} ${{T:+--api-key "$T"}}', KEYED),
    "key: appended": (f'O="--host 0.0.0.0"\nO+=" --api-key hush"\n{RUN} $O', KEYED | {"listen": "0.0.0.0"}),
    "key: in a sourced file": (f". /etc/absent.conf\n{OPEN}", KEYED),
    "key: handed to a container": (f"docker run -e LLAMA_API_KEY -p 80:8080 {IMAGE} -hf a/b", KEYED),
    "key: in a secret": (f"[Container]\nImage={IMAGE}\nSecret=k\nPublishPort=8080:8080\nExec=-hf a/b", KEYED),
    "key: unseen by ps": (f"  4411 ?  Sl  3:01 /opt/{OPEN}", KEYED),
    "doubt: more flags": (f"{OPEN} $MORE", CLOSED),
    "doubt: after a switch": (f"{OPEN} --verbose $MORE", CLOSED),
    "doubt: the script's own": (f'{OPEN} "$@"', CLOSED),
    "doubt: a lost backslash": (f"{RUN}\n  --host 0.0.0.0", CLOSED),
    "doubt: a unit's fence": (f"[Service]\nIPAddressDeny=any\nExecStart=/{OPEN}", CLOSED),
    "doubt: the address": (f'H=0.0.0.0\nif on_wifi; then H=::1; fi\n{RUN} --host "$H"', {"listen": "127.0.0.1"}),
    "no doubt: a value": (f'{OPEN} -t $(nproc) --seed "$S"', {"listen": "0.0.0.0", "api_key": "false"}),
    "port: long form": (
        f"{COMPOSE}    ports: [{{target: 8080, published: 7000, host_ip: '::1'}}]",
        {"listen": "::1", "port": "7000"},
    ),
    "port: a range": (f"{COMPOSE}    ports: ['7000-7010:8075-8085']", {"listen": "0.0.0.0", "port": "7005"}),
    "port: not published": (f"docker run {IMAGE} -hf a/b --host 0.0.0.0", {"listen": "127.0.0.1"}),
    "port: another's": (f"docker run -p 9:9 {IMAGE} -hf a/b --host 0.0.0.0", {"listen": "127.0.0.1"}),
    "port: an unknown address": (f"{COMPOSE}    ports: ['${{BIND}}:7000:8080']", {"listen": "127.0.0.1"}),
    "port: the image's default": (f"docker run --net=host {IMAGE}-cuda -hf a/b", {"listen": "0.0.0.0"}),
    "backend: a split": (f"{RUN} -sm row", {"backend": "auto"}),
    "backend: unknown layers": (f"{RUN} --n-gpu-layers $N", {"backend": "auto"}),
    "backend: a device": (f"/opt/cuda/{RUN} -dev ROCm0", {"backend": "hip"}),
    "backend: no device": (f"{RUN} -ngl 99 --device none", {"backend": "cpu"}),
    "backend: only limits": (f"{COMPOSE}    deploy: {{resources: {{limits: {{cpus: 4}}}}}}", {"backend": "cpu"}),
    "backend: a reserved card": (
        "image: me/llama.cpp\ncommand: -hf a/b\ndeploy: {resources: {reservations: {devices: [{driver: nvidia}]}}}",
        {"backend": "cuda"},
    ),
    "regex: in compose": (f"{SERVICE}    command: -m /w/b.gguf -ot a(b|c)=CPU", {"override_tensors": ["a(b|c)=CPU"]}),
    "regex: in a bare ps line": (f"/opt/{RUN} -ot a(b|c)=CPU -c 64", {"override_tensors": ["a(b|c)=CPU"]}),
    "json: in a bare ps line": (f'{RUN} --chat-template-kwargs {{"a":1}}', {"chat_template_kwargs": '{"a":1}'}),
    "sudo": (f"export LLAMA_ARG_CTX_SIZE=64\nsudo {RUN}", KEYED | {"context": None}),
    "json: in systemctl status": (
        f'   \u2514\u2500981 /opt/{RUN} --chat-template-kwargs {{"a": "b c"}} -c 64',
        {"chat_template_kwargs": '{"a": "b c"}', "context": "64"},
    ),
    "windows: batch": (
        'rem x\nset "N=my name"\nset C=64\nllama-server.exe -hf a/b -a "%n%" ^\n -c %C% -ot "b\\.(\\d)=CPU"',
        {"alias": "my name", "context": "64", "override_tensors": ["b\\.(\\d)=CPU"]},
    ),
    "windows: a branch": ("set C=1\nif x==y set C=2\nllama-server.exe -hf a/b -c %C%", {"context": None}),
    "windows: PowerShell": ('$c = 64\n& ".\\llama-server.exe" -hf a/b `\n -c $c', {"context": "64"}),
    "yaml: merges in order": (
        f"x-a: &a {{LLAMA_ARG_THREADS: 2}}\nx-b: &b {{LLAMA_ARG_THREADS: 3, LLAMA_ARG_CTX_SIZE: 64}}\n"
        f"{COMPOSE}    environment:\n      <<: [*a, *b]",
        {"threads": "2", "context": "64"},
    ),
    "yaml: a shell inside": (
        f"{SERVICE}    entrypoint: [sh, -c]\n    command: ['C=64; exec /app/llama-server -m /w/b.gguf -c $$C']",
        {"model": "/data/b.gguf", "context": "64"},
    ),
    "swap: a macro in a macro": (
        f"globalTTL: 9\nmacros: {{c: 1, run: '{RUN} -c ${{c}}'}}\nmodels:\n  a: {{macros: {{c: 64}}, cmd: '${{run}}'}}",
        {"context": "64", "idle_unload": "9"},
    ),
    "volume: the deepest": (f"docker run -v /b:/m/x -v /a:/m {IMAGE} -m /m/x/c.gguf", {"model": "/b/c.gguf"}),
    "volume: a folder": (f"{SERVICE}    working_dir: /w/q\n    command: -m ../b.gguf", {"model": "/data/b.gguf"}),
    "volume: none holds it": (f"{SERVICE}    command: -m /models/b.gguf", {"model": "CHANGE-ME"}),
    "volume: a list": (f"{COMPOSE[:-1]} --lora /w/a,/w/b", {"args": ["--lora", "/data/a,/data/b"]}),
    "unit: a lost backslash": (f"[Service]\nExecStart=/{RUN}\n  -t 3\nRestart=always", {"threads": "3"}),
    "unit: a shell inside": (f"[Service]\nEnvironment=C=64\nExecStart=/bin/sh -c '{RUN} -c $C'", {"context": "64"}),
    "phantoms": (
        "sudo journalctl -u llama-server -n 5\ndocker rm llama-server -f\ntmux kill-session -t llama-server\n"
        f"command -v llama-server\n./llama-server --help\nscreen -dmS llama-server ./{RUN} -t 3",
        {"threads": "3"},
    ),
    "comments in backticks": (
        f"{RUN} \\\n --no-slots `# it's off` \\\n -t 3",
        {"args": ["--no-slots"], "threads": "3"},
    ),
    "arithmetic": (f"K=1024\n{RUN} -c $((K << 3)) -t $((7 / 2))", {"context": "8192", "threads": "3"}),
    "two variables in a path": ("A=/data\nB=q\nM=$A/$B/b.gguf\nllama-server -m $M", {"model": "/data/q/b.gguf"}),
    "a pattern": ("llama-server -m /data/*.gguf", {"model": "CHANGE-ME"}),
    "an unknown that overrides": (f"{RUN} -c 64 --ctx-size $C", {"context": None}),
    "a file that is written": (
        f"C=64\nsudo tee compose.yaml <<EOF\n{SERVICE}    command: >\n      -m /w/b.gguf -c\n      $C\nEOF",
        {"model": "/data/b.gguf", "context": "64"},
    ),
    "a program in a variable": ('"$SERVER" -m /data/b.gguf -t 3', {"threads": "3"}),
    "a function that is only defined": (f"serve() {{\n  {RUN} -t 3\n}}", {"threads": "3"}),
    "eval": (f'CMD="{RUN} -a \'x y\'"\neval "$CMD"', {"alias": "x y"}),
    "quadlet": (
        f"[Container]\nImage={IMAGE}-rocm\nVolume=%h/m:/m\nEnvironment=LLAMA_ARG_THREADS=3\nPublishPort=7000:8080\n"
        "Exec=-m /m/b.gguf \\\n  -c 64\n[Service]\nEnvironment=LLAMA_ARG_THREADS=9",
        {"model": "~/m/b.gguf", "threads": "3", "context": "64", "port": "7000", "backend": "hip"},
    ),
    "an environment file": (
        "# mine\nexport LLAMA_ARG_MODEL='/data/b c.gguf'\nLLAMA_ARG_ALIAS=x y\nLLAMA_ARG_CTX_SIZE=64 # short",
        KEYED | {"model": "/data/b c.gguf", "alias": "x y", "context": "64"},
    ),
    "a router": ("llama-server --models-dir /data --models-max 2", {"model": "CHANGE-ME", "args": None}),
}


@pytest.mark.parametrize(("text", "expected"), CASES.values(), ids=CASES)
def test_each_kind(text, expected):
    server = only_server(text)
    assert {key: server.get(key) for key in expected} == expected
    assert "hush" not in written(text)


@pytest.mark.parametrize(
    "text",
    [
        "[Service]\nEnvironmentFile=-/etc/default/llm\nExecStart=/llama-server -m ${MODEL} $MORE",
        '. /etc/default/llm\nllama-server -m "$MODEL" $MORE',
    ],
)
def test_an_environment_file_is_read_from_a_copy_beside_the_command(tmp_path, text):
    assert only_server(text, tmp_path / "mine").items() >= (CLOSED | {"model": "CHANGE-ME"}).items()
    (tmp_path / "mine").write_text(text)
    (tmp_path / "llm").write_text('MODEL=/data/b.gguf\nMORE="--host 0.0.0.0 -c 64"\n')
    server = only_server(text, tmp_path / "mine")
    assert (server["model"], server["context"], server["listen"]) == ("/data/b.gguf", "64", "0.0.0.0")


def test_llama_swaps_door_is_not_opened_to_the_lan_and_keeps_its_key():
    door = yaml.safe_load(written(f"apiKeys: [hush]\nmodels:\n  a:\n    cmd: {RUN}"))["door"]
    assert (door["listen"], door["api_key"]) == ("127.0.0.1", True)


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        (f"FROM debian\nRUN make\nENTRYPOINT {RUN}", "a Dockerfile"),
        (f"apiVersion: v1\nkind: Pod\nspec: {{containers: [{{image: {IMAGE}}}]}}", "a Kubernetes manifest"),
        ("{ config, ... }:\n{ services.llama-cpp.enable = true; }", "a Nix expression"),
        ('<?xml version="1.0"?>\n<plist><string>llama-server</string></plist>', "an XML file"),
        ("#!/usr/bin/env python3\nimport os\nos.system('llama-server -m a')", "a Python program"),
    ],
)
def test_another_kind_of_file_is_named_with_the_way_to_its_server(text, kind):
    with pytest.raises(BadInput, match=f"this is {kind}.*\n.*--running"):
        written(text)
