"""The `door` block: its rules, what `init` proposes, and what is imported as one."""

from pathlib import Path

import pytest

from llamawright.agent.errors import BadInput
from llamawright.agent.store import codec
from llamawright.config.document import Document
from llamawright.config.loading import parse_host
from llamawright.importer.host_text import host_text, servers_in
from tests.lab.shipped import shipped_host

FILE = Path("box.yaml")
PRESETS = """\
version = 1
; shared by all
[*]
c = 8192
ngl = 8

[org/Small-GGUF:Q8_0]
model = /m/small.gguf
  jinja = true
mmap = false
load-on-startup = true
alias = quick, tiny

[big]
model = /m/big.gguf
ctx-size = 32768  ; more than the others
LLAMA_ARG_CACHE_RAM = 0
sleep-idle-seconds = 300
"""


def parsed(door, chat="", more=""):
    text = f"local: true\n{door}\nservers:\n  chat: {{model: /a.gguf, {chat}}}\n{more}"
    return parse_host(Document(FILE, text.encode()))


def imported(text, path=FILE):
    return parse_host(Document(FILE, host_text(servers_in(text, path), "local: true\n").encode()))


def swap(more="", names="abc"):
    models = "".join(f"  {name}:\n    cmd: llama-server --port ${{PORT}} -m /{name}.gguf\n" for name in names)
    return imported(f"{more}\nmodels:\n{models}")


@pytest.mark.parametrize(
    ("door", "chat", "message"),
    [
        ("", "pinned: true", r"box.yaml:4: servers.chat.pinned: this needs a door"),
        ("", "aliases: [a]", "needs a door"),
        ("", "workload: door", "needs a door"),
        ("door: {port: 8080}", "", "`door` has port 8080"),
        ("door: {port: 28080}", "", "the port 28080 behind it is taken"),
        ("door: {listen: lan}", "", r"box.yaml:2: door.listen: `lan` is not an IP address"),
        ("door: {keys: [hunter2]}", "", "wrong type"),
        ("door: {keys: [{env: A}], api_key: false}", "", "would not be asked for"),
        ("door: {keys: [{name: a}, {name: a}]}", "", "another key is named `a`"),
        ("door: {keys: {guest: {models: [caht]}}}", "", r"box.yaml:2: .*Did you mean `chat`"),
        ("door: {keys: {me: {owner: true, models: [chat]}}}", "", r"box.yaml:2: .*sees every model"),
        ("door: {keys: {guest: {priority: urgent}}}", "", r"door.keys.guest.priority: .*high"),
        ("door: {keys: {'a b': {priority: low}}}", "", "kitchen"),
        ("door: {tls: {certificate: /a.pem}}", "", "door.tls.key: this is required"),
        ("door: 8000", "pinned: true, idle_unload: 1m", "never unloaded"),
        ("door: 8000", "aliases: ['a b']", "aliases"),
        ("door: {remotes: {chat: 'http://a.lan'}}", "", "a server has this name"),
        ("door: {remotes: {big: 'http://a.lan'}}", "alias: big", "`big` is a name of `chat`"),
        ("door: {remotes: {big: 'http://me:secret@a.lan'}}", "", "door.remotes.big.url"),
        ("door: {remotes: {big: 'http://a.lan:99999'}}", "", "not a URL"),
        ("door: {remotes: {big: {url: 'http://a.lan', fallback: caht}}}", "", "Did you mean `chat`"),
        ("door: {remotes: {big: {url: 'http://a.lan', fallback: big}}}", "", "in a circle"),
        ("door: {remotes: {big: {url: 'http://a.lan', wake: '52:54'}}}", "", "52:54:00:12:34:56"),
    ],
)
def test_a_mistake_is_named(door, chat, message):
    with pytest.raises(BadInput, match=message) as raised:
        parsed(door, chat)
    assert "hunter2" not in str(raised.value)


def test_servers_of_one_kind_may_share_an_alias():
    other = "  other: {model: /b.gguf, port: 8081, aliases: [any], kind: %s}\n"
    assert parsed("door: 8000", "aliases: [any]", other % "chat").servers["other"].aliases == ("any",)
    with pytest.raises(BadInput, match="`any` is a name of a server of another kind"):
        parsed("door: 8000", "aliases: [any]", other % "embedding")


def test_the_agents_settings_say_nothing_of_secrets():
    host = parsed("door: {keys: [{command: pass show door}], remotes: {big: {url: 'http://a.lan', api_key: {env: B}}}}")
    assert host.spec.door.port == 8000 and "pass show" not in codec.dumps(host.spec)


def test_ironkeep_wakes_foundry_and_falls_back_to_its_own_model():
    big = shipped_host("ironkeep").door.remotes["big"]
    assert big.wake and big.fallback == "chat" and f":{shipped_host('foundry').servers['chat'].port}/" in big.url


@pytest.mark.parametrize(
    ("words", "port"), [((), 8000), (("--port", "8000"), 8001), (("--door", "81"), 81), (("--door", "none"), None)]
)
def test_init_proposes_a_door(controller, words, port):
    text = controller.run("init", "--json", *words).json["text"]
    door = parse_host(Document(FILE, text.encode())).door
    assert (door and door.port) == port


def test_llama_swaps_names_macros_and_times_are_kept():
    host = imported(
        "globalTTL: 600\nmacros: {ctx: 4096}\nmodels:\n"
        "  'org/qwen:7b':\n    cmd: llama-server --port ${PORT} -m /a.gguf -c ${ctx}\n    aliases: [gpt-4o]\n"
        "  big:\n    cmd: llama-server --port ${PORT} -m /${MODEL_ID}.gguf -c ${ctx}\n"
        "    macros: {ctx: 65536}\n    ttl: 0\n"
    )
    first, big = host.servers.values()
    assert (first.aliases, first.context, first.idle_unload) == (("org/qwen:7b", "gpt-4o"), 4096, 600)
    assert (big.model[0].source, big.context, big.idle_unload) == ("/big.gguf", 65536, None)
    assert (host.door.port, host.door.api_key, first.listen) == (8080, None, "127.0.0.1")


@pytest.mark.parametrize(
    ("groups", "max_loaded", "pinned"),
    [
        ("", 1, ""),
        ("groups: {g: {members: [a, b]}}", 1, ""),
        ("groups: {g: {swap: false, members: [a, b]}}", 2, ""),
        ("groups: {g: {exclusive: false, members: [a, b]}}", 2, ""),
        ("groups: {g: {swap: false, persistent: true, exclusive: false, members: [a, b]}}", 1, "ab"),
    ],
)
def test_llama_swaps_models_go_on_taking_turns(groups, max_loaded, pinned):
    host = swap(groups)
    assert host.door.max_loaded == max_loaded
    assert "".join(name for name, server in host.servers.items() if server.pinned) == pinned


def test_a_routers_presets_become_servers_behind_a_door():
    host = imported(PRESETS)
    small, big = host.servers.values()
    assert (host.door.port, host.door.max_loaded) == (8080, 4)
    assert small.aliases == ("org/Small-GGUF:Q8_0", "quick", "tiny")
    assert (small.context, small.gpu_layers, small.load_mode, small.args) == (8192, 8, "none", ())
    assert (big.context, big.cache_ram, big.idle_unload, big.args) == (32768, 0, 300, ())


def test_a_routers_command_brings_its_presets_its_address_and_its_limit(tmp_path):
    command = (
        "llama-server --models-preset /etc/presets.ini --models-max 1 --host 0.0.0.0 --port 9000 --api-key s3 -t 3"
    )
    (alone,) = servers_in(command, tmp_path / "start.sh").values()
    assert "Put a copy of that beside" in alone.notes[0]
    (tmp_path / "presets.ini").write_text(PRESETS)
    host = imported(command, tmp_path / "start.sh")
    assert (host.door.listen, host.door.port, host.door.max_loaded, host.door.api_key) == ("0.0.0.0", 9000, 1, True)
    assert [(server.threads, server.listen) for server in host.servers.values()] == [(3, "127.0.0.1")] * 2


def test_a_line_of_the_presets_that_cannot_be_read_is_named():
    with pytest.raises(BadInput, match=r"box.yaml:3: this is not `key = value`"):
        servers_in("[a]\nmodel = /a.gguf\njinja\n", FILE)


def test_a_name_has_a_system_prompt_and_any_json_as_parameters():
    names = "names: {'user/mario:7b': {system: 'See example.com', parameters: {top_p: 0.5, stop: ['1'], a: {b: [no]}}}}"
    server = parsed("door: {keys: {kid: {models: ['user/mario:7b']}}}", names).servers["chat"]
    (name,) = server.names.values()
    assert (name.system, name.parameters) == ("See example.com", {"top_p": 0.5, "stop": ["1"], "a": {"b": [False]}})
    assert server.of_a_generation() == parsed("door: 8000", "").servers["chat"].of_a_generation()


@pytest.mark.parametrize(
    ("door", "names", "complaint"),
    [
        ("", "{a: {}}", "needs a door"),
        ("door: 8000", "{'a b': {}}", "cannot be a model's name"),
        ("door: 8000", "{a: {}, 'A:latest': {}}", "cannot tell this from `A:latest`"),
        ("door: {remotes: {big: 'http://localhost:1'}}", "{Big: {}}", "a name of `big`"),
        ("door: 8000", "{a: {parameters: {num_ctx: 8}}}", "server's `context`"),
        ("door: 8000", "{a: {parameters: {num_predict: 8}}}", "Write `max_tokens`"),
        ("door: 8000", "{a: {parameters: {temperature: warm}}}", "Write a number"),
        ("door: 8000", "{a: {parameters: {stream: true}}}", "each request must choose"),
    ],
)
def test_a_name_that_cannot_work_is_refused(door, names, complaint):
    with pytest.raises(BadInput, match=complaint):
        parsed(door, f"names: {names}")
