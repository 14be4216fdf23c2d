"""Imports that lead from one file to another: routers, llama-swap, containers and wrapper scripts."""

import pytest
import yaml

from llamawright.agent.errors import BadInput
from llamawright.importer.host_text import host_text, servers_in

IMAGE = "ghcr.io/ggml-org/llama.cpp:server"
RUN = "llama-server -m /data/b.gguf"
SWAP = "models:\n  a:\n    cmd: /app/llama-server --port ${PORT} -m /w/a.gguf\n"
THREE = "models:\n" + "".join(f"  {name}: {{cmd: {RUN}}}\n" for name in "abc") + "  speech: {cmd: whisper}\n"


@pytest.fixture
def imported(tmp_path):
    """The host file for a text and the files beside it, with its comments as `notes`."""

    def read(text, beside=None):
        for name, content in (beside or {}).items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(content)
        written = host_text(servers_in(text, tmp_path / "mine"), "")
        assert "None" not in written and "hush" not in written
        notes = " ".join(line for line in written.splitlines() if line.lstrip().startswith("#"))
        return yaml.load(written, yaml.BaseLoader) | {"notes": notes}

    return read


def only(host):
    (server,) = host["servers"].values()
    return server


def chosen(block, expected):
    return {key: block.get(key) for key in expected}


PRESETS = {
    "a short long name": ("", "prio = 1\ntags = x", {"args": ["--prio", "1", "--tags", "x"]}),
    "a short name": ("", "Cr = 0-3\nctxcp = 2", {"args": ["--cpu-range", "0-3"], "checkpoints": "2"}),
    "a switch that is on": ("", "ignore-eos = 1\ncmoe = on", {"args": ["--ignore-eos", "--cpu-moe"]}),
    "a switch that is off": ("", "op-offload = 0\nverbose = false", {"args": ["--no-op-offload"]}),
    "an opposite": ("", "nkvo = true\nno-context-shift = false", {"args": ["--no-kv-offload", "--context-shift"]}),
    "on or off as a value": ("", "fa = true\nfit = 0", {"flash_attention": "true", "args": ["--fit", "off"]}),
    "an unknown switch": ("", "turbo-cache = true\neco-cache = false", {"args": ["--turbo-cache"]}),
    "a switch is taken back": (
        "swa-full = 1\nembedding = 1",
        "swa-full = 0\nembeddings = 0",
        {"args": None, "kind": None},
    ),
    "one of a family is taken back": ("mlock = 1\nno-mmap = 1", "mlock = 0", {"load_mode": "none"}),
    "a flag that adds up": ("ot = a=CPU", "override-tensor = b=CPU", {"override_tensors": ["b=CPU"]}),
    "a variable's name": ("c = 1", "LLAMA_ARG_CTX_SIZE = 2", {"context": "2"}),
    "spaces from a web page": ("c =\xa064", "\xa0jinja =\xa0off", {"context": "64", "jinja": "false"}),
    "quotes, which it keeps": ("", 'mm = "/data/p.gguf"', {"mmproj": "CHANGE-ME"}),
    "a comment with no space": ("", "samplers = top_k;min_p", {"args": ["--samplers", "top_k"]}),
}


@pytest.mark.parametrize(("shared", "own", "expected"), PRESETS.values(), ids=PRESETS)
def test_a_preset_means_what_it_does_to_the_router(imported, shared, own, expected):
    host = imported(f"[*]\n{shared}\n[a]\nmodel = /data/b.gguf\n{own}\n")
    assert chosen(only(host), expected) == expected


def test_what_the_router_passed_over_is_named(imported):
    host = imported("t = 3\n[*] ; all\nmodels-max = 2\nport = 7\n[a]\nc = 5\n[a]\nm = /data/b.gguf\nnew = false")
    assert (only(host).get("threads"), only(host).get("context"), host["door"]["max_loaded"]) == (None, None, "2")
    for words in ("none had them: t.", "left out: port.", "[a] is there twice", "`new` is not an option"):
        assert words in host["notes"]


def test_a_section_with_no_model_is_for_the_one_of_its_name(imported):
    presets = {"p.ini": "[org/Tiny-GGUF:Q8_0]\nc = 64\n[mine]\nc = 32"}
    host = imported("llama-server --models-preset p.ini --models-dir /data", presets)
    assert [each["model"] for each in host["servers"].values()] == ["hf:org/Tiny-GGUF:Q8_0", "CHANGE-ME"]
    assert "`mine.gguf`" in host["notes"] and "Models in /data that have no preset" in host["notes"]


def test_a_routers_flags_replace_the_presets_which_replace_its_variables(imported):
    command = "LLAMA_ARG_THREADS=1 LLAMA_ARG_UBATCH=8 llama-server --models-preset p.ini -ot b=CPU --api-key hush"
    host = imported(command, {"p.ini": "[*]\nmodels-max = 1\n[a]\nm = /data/b.gguf\nt = 2\not = a=CPU"})
    expected = {"threads": "2", "ubatch": "8", "override_tensors": ["b=CPU"], "api_key": None}
    assert chosen(only(host), expected) == expected
    assert (host["door"]["max_loaded"], host["door"]["api_key"]) == ("4", "true")


def test_a_server_with_a_model_is_no_router(imported):
    assert "no router, so --models-max is left out" in imported(f"{RUN} --models-max 1")["notes"]
    assert "llama.cpp's cache" in imported("llama-server --models-max 1")["notes"]


PAIR = "{swap: false, members: [a, b, speech]}"
TURNS = {
    "groups under routing": (f"routing: {{router: {{settings: {{groups: {{g: {PAIR}}}}}}}}}", "2"),
    "a matrix": ("matrix: {vars: {x: a}, sets: {s: 'x & b | c'}}", "2"),
    "a set in a set": ("matrix: {sets: {all: '+two & c & speech', two: '(a | c) & b'}}", "3"),
    "the one in use": (
        f"routing: {{router: {{use: matrix, settings: {{groups: {{g: {PAIR}}}, matrix: {{sets: {{s: a&b&c}}}}}}}}}}",
        "3",
    ),
    "a persistent group that swaps": ("groups: {g: {persistent: true, members: [a, b]}}", "2"),
}


@pytest.mark.parametrize(("routing", "most"), TURNS.values(), ids=TURNS)
def test_as_many_are_loaded_as_llama_swap_allowed(imported, routing, most):
    host = imported(THREE + routing)
    assert host["door"]["max_loaded"] == most and "keys of the file are left out" not in host["notes"]


@pytest.mark.parametrize("expression", ["a &", "a b", "a * b", "+absent", "+s"])
def test_a_matrix_that_cannot_be_read_is_refused(imported, expression):
    with pytest.raises(BadInput, match=r"the matrix has no set|nested too deeply"):
        imported(f"{THREE}matrix: {{sets: {{s: '{expression}'}}}}")


def test_every_name_of_llama_swaps_is_kept_for_its_own_model_or_named(imported):
    host = imported(
        f"models:\n  q.4: {{cmd: {RUN} -c 1, aliases: ['${{MODEL_ID}}x']}}\n  q-4: {{cmd: {RUN} -c 2}}\n"
        "selectors: {best: {targets: [q.4]}}\npeers: {far: {models: [huge]}}"
    )
    assert host["servers"]["q-4"]["context"] == "2" and host["servers"]["q-4-2"]["aliases"] == ["q.4", "q.4x"]
    assert "best, huge" in host["notes"]


COMMANDS = {
    "home": (
        "llama-server -m ${env.HOME}/b.gguf --lora=${env.HOME}/l",
        {"model": "~/b.gguf", "args": ["--lora", "~/l"]},
    ),
    "home in a volume": (f"docker run -v ${{env.HOME}}/m:/w {IMAGE} -m /w/b.gguf", {"model": "~/m/b.gguf"}),
    "a macro in a comment": (f"{RUN}\n      # ${{more}}", {"threads": None}),
    "Windows": (r'C:\l\llama-server.exe -hf a/b -ot "b\.\d=CPU" -a x\y', {"alias": "x\\y"}),
}


@pytest.mark.parametrize(("command", "expected"), COMMANDS.values(), ids=COMMANDS)
def test_a_models_command_is_read_as_llama_swap_does(imported, command, expected):
    host = imported(f'macros: {{more: "-c 1\\n-t 2"}}\nmodels:\n  a:\n    cmd: |\n      {command}')
    assert chosen(only(host), expected) == expected


def test_a_port_that_llama_swap_chose_is_not_opened_and_home_is_only_where_a_path_starts(imported):
    host = imported(f"models:\n  a:\n    cmd: docker run -p ${{PORT}}:8080 -v /x${{env.HOME}}:/w {IMAGE} -m /w/b.gguf")
    assert only(host) == {"model": "CHANGE-ME", "listen": "127.0.0.1", "port": "8081"}


WRAPPER = '#!/bin/bash\nexec llama-server -m "/data/$1.gguf" -c "${CTX:-1}"\n'
CALLERS = {
    "llama-swap": "models:\n  b:\n    env: [CTX=64]\n    cmd: /opt/go.sh ${MODEL_ID}",
    "a unit": "[Service]\nEnvironment=CTX=64\nExecStart=/bin/bash -e /opt/go.sh b",
    "a script": "cd /opt\nnohup env CTX=64 ./go.sh b &",
    "a shell's command": "CTX=64 sh -c '/opt/go.sh b'",
    "a container": "services:\n  a:\n    image: debian\n    entrypoint: [/go, b]\n    environment: [CTX=64]\n"
    "    volumes: [./go.sh:/go, /data:/data]",
}


@pytest.mark.parametrize("text", CALLERS.values(), ids=CALLERS)
def test_a_script_that_a_command_runs_is_read_with_its_arguments(imported, text):
    server = only(imported(text, {"go.sh": WRAPPER}))
    assert (server["model"], server["context"]) == ("/data/b.gguf", "64")


def test_a_script_that_cannot_be_followed_is_named(imported):
    with pytest.raises(BadInput, match=r"The script /opt/go\.sh is not found"):
        imported(CALLERS["llama-swap"])
    beside = {"loop.sh": f'#!/bin/sh\n./loop.sh\n"$0"\n{RUN}', "bad.sh": "#!/bin/sh\n\nllama-server '"}
    host = imported("./loop.sh\n./bad.sh\n./absent.sh\ncat ./loop.sh", beside)
    assert len(host["servers"]) == 1
    assert "./bad.sh is left out: at line 3" in host["notes"] and "./absent.sh is not found" in host["notes"]


SERVICE = "services:\n  s:\n    image: ghcr.io/mostlygeek/llama-swap:%s\n    ports: ['127.0.0.1:7000:%s']\n    %s\n"
STARTS = {
    "its file": SERVICE % ("vulkan", 8080, "volumes: [/data:/w, ./conf/s.yaml:/app/config.yaml]"),
    "its folder": SERVICE
    % ("vulkan", 81, "volumes: [/data:/w, ./conf:/c]\n    command: --config=/c/s.yaml -listen :81"),
    "the unified image": SERVICE
    % ("unified-vulkan", 8080, "volumes: [/data:/w, ./conf/s.yaml:/etc/llama-swap/config/config.yaml]"),
    "a text of compose's": SERVICE
    % ("vulkan", 8080, "volumes: [/data:/w]\n    configs: [{source: c, target: /app/config.yaml}]")
    + yaml.dump({"configs": {"c": {"content": SWAP.replace("$", "$$")}}}),
    "docker run": "docker run -p 127.0.0.1:7000:8080 -v /data:/w -v ./conf/s.yaml:/app/config.yaml llama-swap:vulkan",
}


@pytest.mark.parametrize("text", STARTS.values(), ids=STARTS)
def test_llama_swaps_container_brings_its_models_volumes_and_address(imported, text):
    host = imported(text, {"conf/s.yaml": SWAP})
    assert host["door"] == {"listen": "127.0.0.1", "port": "7000", "max_loaded": "1"}
    assert (only(host)["model"], host["engine"]["backend"]) == ("/data/a.gguf", "vulkan")


@pytest.mark.parametrize(
    ("more", "keys", "door"),
    [
        ("", "", ("0.0.0.0", "8080", "false")),
        ("-listen [::1]:7000", "", ("::1", "7000", None)),
        ("--listen=:7000", "apiKeys: [hush]", ("0.0.0.0", "7000", "true")),
        ("-tls-cert-file c -tls-key-file k", "", ("127.0.0.1", "8443", None)),
        ("$MORE", "", ("127.0.0.1", "8080", "true")),
    ],
)
def test_llama_swaps_unit_tells_who_could_reach_it(imported, more, keys, door):
    unit = f"[Service]\nEnvironment=D=/data\nExecStart=/bin/llama-swap -config /etc/s.yaml {more}"
    host = imported(unit, {"s.yaml": SWAP.replace("/w", "${env.D}") + keys})
    assert tuple(map(host["door"].get, ("listen", "port", "api_key"))) == door
    assert (only(host)["model"], only(host)["listen"]) == ("/data/a.gguf", "127.0.0.1")


def test_a_fault_is_placed_in_the_file_that_has_it(imported):
    with pytest.raises(BadInput, match=r"configuration ./conf/s\.yaml is not found"):
        imported(STARTS["its file"])
    with pytest.raises(BadInput, match=r"^s\.yaml:2: not YAML"):
        imported("llama-swap -config s.yaml", {"s.yaml": "models:\n\ta: b"})
    with pytest.raises(BadInput, match=r"^p\.ini:2: this is not"):
        imported("llama-server --models-preset p.ini", {"p.ini": "[a]\njinja"})


REAL = f"  real:\n    image: {IMAGE}\n    ports: ['8080:8080']\n    command: -hf a/b\n"
NO_SERVERS = {
    "curl": "image: curlimages/curl\n    command: -L -o /w/b.gguf https://example.org/b.gguf",
    "any other image": "image: me/aria2\n    command: -m 3 -o /w/b.gguf https://example.org/b.gguf",
    "only its name": "build: .",
    "only its variables": "image: nginx\n    environment: [LLAMA_ARG_MODEL=/w/b.gguf]",
    "another engine": "image: vllm/vllm-openai\n    command: --model /w/b.gguf",
    "another tool": f"image: {IMAGE.replace('server', 'full')}\n    command: --bench -m /w/b.gguf",
    "a job": f"image: {IMAGE}\n  web:\n    depends_on:\n"
    "      llama-cpp-init: {condition: service_completed_successfully}",
}


@pytest.mark.parametrize("service", NO_SERVERS.values(), ids=NO_SERVERS)
def test_a_service_that_is_no_llama_server_is_named_and_takes_no_port(imported, service):
    host = imported(f"services:\n  llama-cpp-init:\n    {service}\n{REAL}")
    assert {name: each["port"] for name, each in host["servers"].items()} == {"real": "8080"}
    assert "are left out: llama-cpp-init" in host["notes"]


def test_an_unknown_image_is_taken_for_a_server_with_a_note_and_a_port_stays_with_its_clients(imported):
    last = REAL.replace("real", "last").replace("8080:", "8081:")
    host = imported(f"services:\n  inner:\n    image: me/box\n    command: -m /b.gguf\n{REAL}{last}")
    assert [each["port"] for each in host["servers"].values()] == ["8082", "8080", "8081"]
    assert "me/box is taken for a llama-server" in host["notes"]


def test_yaml_from_a_web_page_and_a_service_with_no_name_are_read(imported):
    assert only(imported(f"models:\n\xa0 a:\n    cmd:\xa0{RUN}"))["model"] == "/data/b.gguf"
    assert list(imported(f"services:\n  '': {{}}\n{REAL}")["servers"]) == ["real"]


def test_a_here_document_in_a_service_does_not_make_a_script_of_the_file(imported):
    job = "  job:\n    image: alpine\n    command: |\n      sh -c 'cat <<END\n      END'\n"
    assert list(imported(f"name: mine\nservices:\n{job}{REAL}")["servers"]) == ["real"]


def test_a_path_on_no_volume_is_not_taken_for_the_hosts(imported):
    host = imported(f"docker run -e GGML_X=/app/x {IMAGE} -m /app/b.gguf --grammar-file /app/g")
    assert chosen(only(host), ("model", "args", "environment")) == {
        "model": "CHANGE-ME",
        "args": ["--grammar-file", "CHANGE-ME"],
        "environment": None,
    }
    assert "/app/b.gguf is inside the container" in host["notes"] and "$GGML_X is left out" in host["notes"]
    assert only(imported(f"docker run -v /data:/app/w {IMAGE} -m w/b.gguf"))["model"] == "/data/b.gguf"


def test_a_containers_own_variables_and_a_configuration_meant_for_one_are_named(imported):
    variables = "    environment:\n      NVIDIA_VISIBLE_DEVICES: 1\n      MINE: >\n        a b\n"
    assert only(imported(f"services:\n{REAL}{variables}"))["environment"] == {"MINE": "a b\n"}
    assert "the paths below may be that container's" in imported(SWAP)["notes"]


@pytest.mark.parametrize(
    "folder", ['$(dirname "$0")', '$(cd -- "$(dirname -- "${BASH_SOURCE[0]}")" &>/dev/null && pwd)']
)
def test_a_script_on_the_host_knows_its_own_folder(tmp_path, folder):
    text = f'#!/bin/bash\nHERE="{folder}"\nllama-server -m "$HERE/b.gguf"'
    models = [servers_in(text, tmp_path / "go", None, here)["chat"].block["model"] for here in (True, False)]
    assert models == [f"{tmp_path}/b.gguf", "CHANGE-ME"]


def test_a_service_has_what_it_extends(imported):
    more = "  more:\n    extends: real\n    ports: ['127.0.0.1:7000:8080']\n    environment: [LLAMA_ARG_THREADS=3]\n"
    base = "    environment: {LLAMA_ARG_THREADS: 2, LLAMA_ARG_CTX_SIZE: 64, MORE: --api-key hush}\n"
    host = imported(f"services:\n{REAL}{base}{more}  far:\n    extends: {{file: b.yaml, service: real}}")
    expected = {"model": "hf:a/b", "listen": "127.0.0.1", "port": "7000", "threads": "3", "context": "64"}
    assert chosen(host["servers"]["more"], expected) == expected
    assert "`far` extends a service of another file" in host["notes"]


def test_an_override_file_closes_the_server_that_it_changes(tmp_path):
    (tmp_path / "compose.override.yml").write_text("services:\n  real:\n    ports: !reset []")
    (server,) = servers_in(f"services:\n{REAL}", tmp_path / "compose.yaml").values()
    assert server.block["listen"] == "127.0.0.1" and "docker compose config" in " ".join(server.notes)


@pytest.mark.parametrize(
    ("other", "door"),
    [
        (f"{RUN} --host 0.0.0.0", ("0.0.0.0", "false")),
        (RUN, ("127.0.0.1", None)),
        ("llama-server --models-preset p.ini --host 0.0.0.0 --api-key hush", ("127.0.0.1", "true")),
    ],
)
def test_an_open_router_does_not_open_the_servers_beside_it(imported, other, door):
    host = imported(
        f"llama-server --models-preset p.ini --host 0.0.0.0 --port 7000\n{other}", {"p.ini": "[a]\nhf = a/b"}
    )
    assert (host["door"]["listen"], host["door"].get("api_key")) == door


def test_a_second_router_is_said_to_share_the_door(imported):
    commands = "llama-server --models-preset p.ini --port 7000\nllama-server --models-preset q.ini --port 7001"
    host = imported(commands, {"p.ini": "[a]\nhf = a/b", "q.ini": "[b]\nhf = a/c"})
    assert host["door"]["port"] == "7000" and "were at port 7001" in host["notes"]


@pytest.mark.parametrize(
    ("text", "port", "is_in_doubt"),
    [
        (RUN, "8080", True),
        ("docker run -p 7000:9931 me/llama.cpp -hf a/b", "7000", False),
        (f"{RUN} --port 8080", "8080", False),
        (f"/ik_llama.cpp/{RUN}", "8080", False),
        (f"docker run --net host {IMAGE} -hf a/b", "8080", False),
    ],
)
def test_a_port_that_depends_on_the_engines_age_is_noted(imported, text, port, is_in_doubt):
    host = imported(text)
    assert (only(host)["port"], "`port: 9931`" in host["notes"]) == (port, is_in_doubt)


SERVE = "llama serve -hf a/b -c 64"


@pytest.mark.parametrize(
    "text",
    [
        f"ollama serve &\nllama cli -hf a/c\n~/bin/{SERVE}",
        SERVE.replace("serve", "server"),
        f"[Service]\nExecStart=/bin/sh -c '{SERVE}'",
        f"tmux new -d '{SERVE}'",
        f"  4411 ?  Sl  3:01 /opt/{SERVE}",
        f"spawn {SERVE.split()}",
        "llama.exe serve -hf a/b ^\n -c 64",
        f"models:\n  a:\n    cmd: {SERVE}",
        f"image: me/llama\ncommand: {SERVE.removeprefix('llama ')}",
    ],
)
def test_llama_serve_is_a_llama_server(imported, text):
    assert chosen(only(imported(text)), ("model", "context", "args")) == {
        "model": "hf:a/b",
        "context": "64",
        "args": None,
    }
