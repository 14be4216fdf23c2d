"""Ollama's store, variables, Modelfiles and templates, as host files."""

import io
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import jinja2
import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from llamawright.agent.errors import BadInput
from llamawright.agent.models.gguf import read_header
from llamawright.agent.models.ollama_formats import ollama_only
from llamawright.agent.models.ollama_store import models_in
from llamawright.agent.models.shape import Shape
from llamawright.agent.models.summary import summary_of
from llamawright.agent.spec.addresses import addresses_of
from llamawright.agent.spec.answers import Ollama
from llamawright.agent.system.ollama import address_in, environment_of_unit, store_in
from llamawright.commands import ollama
from llamawright.config.document import Document
from llamawright.config.loading import parse_host
from llamawright.config.text import decoded
from llamawright.importer.go_template import Untranslatable, as_jinja
from llamawright.importer.host_text import host_text, servers_in
from llamawright.importer.modelfile import modelfile_in
from tests.lab.ollama_store import Store

OWN = {"chat_template": "{{ messages }}"}
WITH_TOOLS = "{{ if .Tools }}{{ .Tools }}{{ end }}{{ range .Messages }}{{ .Content }}{{ end }}"


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "models")


class Machine(ollama.Machine):
    """It has that store, and is asked with no agent between."""

    def __init__(self, store, busy=(), **variables):
        super().__init__("this machine", open=None)
        variables = {f"OLLAMA_{name}": value for name, value in variables.items()}
        found = Ollama("a test", str(store.path), variables, True, False, False, None, busy)
        self.ollama = replace(found, models=models_in(store.path))

    def summary_of(self, source, hub_token=None):
        path = Path(source.removeprefix("upload:"))
        return summary_of(Shape.of_files([path])) if path.exists() else None


def as_host(servers):
    text = host_text(servers, "local: true\n")
    return parse_host(Document(Path("box.yaml"), text.encode())), text


def imported(store, **variables):
    return as_host(ollama.servers_on(Machine(store, **variables)))


def test_models_of_one_file_are_names_of_one_server(store):
    base = store.weights("base", **OWN)
    blob = store.add("llama3.2:3b", model=base, params={"stop": ["<|eot|>", "1"], "num_keep": 24}, license="MIT")
    parameters = {"temperature": 0.2, "num_ctx": 12000, "num_predict": 50, "seed": -1, "num_thread": 3, "mirostat": 1}
    examples = [{"role": "user", "content": "Hi: {there}"}, {"role": "assistant", "content": "Arr"}]
    store.add("Pirate", model=base, system="Be a pirate.", params=parameters, messages=examples)
    store.add("me/tuned:v2", model=base, adapter=store.weights("lora"))
    store.add("hf.co/me/Eyes-GGUF:Q8_0", model=store.weights("eyes", **OWN), projector=store.weights("p", "clip"))
    store.add("finder", model=store.weights("e", "bert", {"pooling_type": 1, "context_length": 512}), template="x")
    host, text = imported(store)

    assert set(host.servers) == {"llama3-2-3b", "tuned-v2", "Eyes-GGUF-Q8_0", "finder"}
    llama = host.servers["llama3-2-3b"]
    assert (llama.model[0].source, llama.model[0].keep_as) == (str(blob), "llama3-2-3b.gguf")
    assert (llama.context, llama.threads, llama.top_p, llama.min_p, llama.idle_unload) == (12000, 3, 0.9, 0, 300)
    assert llama.names["llama3.2:3b"].parameters == {"stop": ["<|eot|>", "1"], "n_keep": 24}
    pirate = llama.names["Pirate:latest"]
    assert (pirate.system, pirate.parameters) == ("Be a pirate.", {"temperature": 0.2, "max_tokens": 50})
    assert [vars(message) for message in pirate.messages] == examples
    assert "parameters that are left out: mirostat" in text and "`finder:latest` pools its tokens" in text
    tuned = host.servers["tuned-v2"]
    assert tuned.model == llama.model and tuned.adapter[0].keep_as and list(tuned.names) == ["me/tuned:v2"]
    eyes = host.servers["Eyes-GGUF-Q8_0"]
    assert eyes.mmproj[0].keep_as and list(eyes.names) == ["hf.co/me/Eyes-GGUF:Q8_0"]
    finder = host.servers["finder"]
    assert (finder.kind, finder.context, finder.args, finder.top_p) == ("embedding", 512, (), None)


@pytest.mark.parametrize(
    "prompt",
    ["a\nb", "a\n\n  b\n", "\na\nb\n\n", " a\nb", "a \nb", "a\r\nb", "a\n```\n# b: c\n---\n```", "\xa0a\n\xa0b", "no",
     "see example.com, CHANGE-ME", "it's \"x\" \\n $HOME {a}", "é\u2028😀\n\tx", "null"],
)  # fmt: skip
def test_a_system_prompt_keeps_every_character(store, prompt):
    said = [{"role": "user", "content": prompt}]
    store.add("a:b", model=store.weights("a", **OWN), system=prompt, params={"stop": [prompt]}, messages=said)
    entry = imported(store)[0].servers["a-b"].names["a:b"]
    assert (entry.system, entry.parameters, entry.messages[0].content) == (prompt, {"stop": [prompt]}, prompt)


def test_twenty_models_get_names_and_ports_of_their_own_and_load_on_demand(store):
    names = ["a:b", "a-b", "a.b", "me/a:b", "x" * 80, "x" * 79, *(f"m:{number}b" for number in range(14))]
    for name in names:
        store.add(name, model=store.weights(name, **OWN))
    busy = (11436, 21437, 20000)
    host, _ = imported(store, busy=busy)
    ports = [each.port for server in host.servers_as_placed().values() for each in vars(addresses_of(server)).values()]
    assert len({*ports, host.door.port, *busy}) == 2 * 20 + 1 + len(busy)
    answered = [name for own, server in host.servers.items() for name in server.names or [own]]
    assert sorted(name.removesuffix(":latest") for name in answered) == sorted(names)
    assert host.door.max_loaded == 3 and all(server.idle_unload for server in host.servers.values())


def test_what_cannot_come_is_named_with_its_reason_and_the_rest_comes(store):
    store.add("good", model=store.weights("good", **OWN), template=WITH_TOOLS)
    store.add("gpt-oss:20b", model=store.weights("oss", "gptoss"))
    store.add("big:cloud", config={"remote_host": "https://ollama.example"})
    store.add("mlx", tensor=b"x")
    store.add("bare", model=store.weights("bare"), template=WITH_TOOLS)
    store.add("gone", model=store.weights("gone")).unlink()
    store.add("torn").write_text('{"layers": [')
    store.add("odd", model=store.weights("good", **OWN), params=[1])
    host, text = imported(store)
    assert list(host.servers) == ["good"] and "`good:latest` gets its file's own chat template" in text
    reasons = {"gpt-oss:20b": "hf:ggml-org/gpt-oss", "big:cloud": "ollama.example", "mlx:latest": "single tensors"}
    reasons |= {"bare:latest": "no chat template", "gone:latest": "sha256-", "torn:": "damaged", "odd:": "damaged"}
    for name, reason in reasons.items():
        assert any(f"`{name}" in line and reason in line for line in text.splitlines()), name


def test_the_door_is_open_to_whom_ollama_was_and_says_so(store):
    store.add("a", model=store.weights("a", **OWN))
    host, text = imported(store)
    assert (host.door.listen, host.door.port, host.door.api_key) == ("127.0.0.1", 11434, None)
    assert "Warning" not in text and "*" not in host.door.origins

    variables = {"HOST": "0.0.0.0:4000", "ORIGINS": "chrome-extension://*,*,lan", "KEEP_ALIVE": "1h30m"}
    variables |= {"CONTEXT_LENGTH": "3000", "NUM_PARALLEL": "2", "MAX_LOADED_MODELS": "1", "KV_CACHE_TYPE": "q8_0"}
    host, text = imported(store, GPU_OVERHEAD="1", **variables)
    door, server = host.door, host.servers["a"]
    assert (door.listen, door.port, door.api_key, door.max_loaded) == ("0.0.0.0", 4000, False, 1)
    assert door.origins[:2] == ("chrome-extension://*", "*") and server.listen == "127.0.0.1"
    assert (server.idle_unload, server.context, server.parallel, server.cache_type_v) == (5400, 6000, 2, "q8_0")
    assert all(said in text for said in ("has no API key", "any web page", "HOST: lan", "OLLAMA_GPU_OVERHEAD"))


@pytest.mark.parametrize(("given", "seconds"), [("-1", None), ("-5m", None), ("0", 1), ("90", 90), ("soon", 300)])
def test_keep_alive(store, given, seconds):
    store.add("a", model=store.weights("a", **OWN))
    assert imported(store, KEEP_ALIVE=given)[0].servers["a"].idle_unload == seconds


@pytest.mark.parametrize(
    ("given", "address"),
    [
        ("", "127.0.0.1:11434"),
        ('"0.0.0.0"', "0.0.0.0:11434"),
        (":4000", "0.0.0.0:4000"),
        ("[::]:4000", "[::]:4000"),
        ("::1", "[::1]:11434"),
        ("http://localhost", "127.0.0.1:80"),
        ("http://10.0.0.5:4000/", "10.0.0.5:4000"),
        ("box.lan:x", "box.lan:11434"),
    ],
)
def test_ollama_host(given, address):
    assert str(address_in({"OLLAMA_HOST": given})) == address


def test_a_units_environment_files_override_its_lines(tmp_path):
    (tmp_path / "env").write_text('# a\nOLLAMA_HOST="0.0.0.0:1"\n')
    shown = f'User=root\nEnvironment=OLLAMA_HOST=:2 "A=b c"\nEnvironmentFiles={tmp_path}/env (ignore_errors=yes)\n'
    found = environment_of_unit(shown)
    assert (address_in(found).port, found["A"], store_in(found)) == (1, "b c", Path("/root/.ollama/models"))


@pytest.mark.parametrize(
    ("architecture", "keys", "tensors", "family"),
    [
        ("gptoss", {}, {}, "gpt-oss"),
        ("gpt-oss", {}, {}, None),
        ("gemma3", {}, {"v.blk.0.attn_q.weight": (8,)}, "Gemma 3"),
        ("gemma3", {"rope.global.freq_base": 1e6}, {}, "Gemma 3"),
        ("gemma3", {}, {"dense.0.weight": (8,)}, "EmbeddingGemma"),
        ("gemma3", {}, {}, None),
        ("gemma3n", {}, {"per_layer_token_embd.weight": (16, 7)}, "Gemma 3n"),
        ("gemma3n", {}, {"per_layer_token_embd.weight": (16, 8)}, None),
        ("qwen35moe", {}, {"mtp.fc.weight": (8,)}, "Qwen3.5"),
        ("qwen35", {}, {"blk.2.nextn.eh_proj.weight": (8,)}, None),
        ("qwen3next", {}, {"blk.0.ssm_dt": (8,)}, "Qwen3-Next"),
        ("qwen3next", {}, {"blk.0.ssm_dt.bias": (8,)}, None),
        ("qwen3vl", {}, {}, "Qwen3-VL"),
        ("qwen3vl", {"rope.dimension_sections": [1, 2]}, {}, None),
        ("clip", {"has_vision_encoder": 1}, {"v.blk.0.x": (8,)}, "LLaVA"),
        ("clip", {"has_vision_encoder": 1, "projector_type": "mlp"}, {"v.blk.0.x": (8,)}, None),
    ],
)
def test_a_header_tells_ollamas_own_layouts_from_stock_ones(store, architecture, keys, tensors, family):
    content = store.weights("a", architecture, keys, tensors)
    found = ollama_only(read_header(io.BytesIO(content), len(content), "a"))
    assert found.what.startswith(family) if family else found is None


MODELFILE = '''\
# Made for the kids
from ./weights/a.gguf

PARAMETER temperature 0.30
parameter stop "<|end|> "
PARAMETER stop User:
PARAMETER  num_ctx\t2048
SYSTEM old
SYSTEM """You are "Mario".
# Not a comment
FROM here on, be brief."""
MESSAGE user Is it "far"?
MESSAGE assistant "Yes,
very"
ADAPTER weights/lora.gguf
LICENSE """MIT"""
'''
SAVED = {
    "plain": MODELFILE.encode(),
    "Windows": MODELFILE.replace("\n", "\r\n").encode("utf-16"),
    "on a page": f"Try this:\n```dockerfile\n{MODELFILE}```\nThen:\n```\nollama create mario\n```\n".encode(),
}


def from_modelfile(store, content, name="Modelfile", is_here=True):
    path = store.path.parent / name
    text = modelfile_in(decoded(content, path))
    return ollama.servers_in_modelfile(Machine(store), text, path, is_here)


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_modelfile_as_people_save_it(store, tmp_path, content):
    (tmp_path / "weights").mkdir()
    for name in ("a", "lora"):
        (tmp_path / f"weights/{name}.gguf").write_bytes(store.weights(name, **OWN))
    server = as_host(from_modelfile(store, content, "mario.Modelfile"))[0].servers["mario"]
    assert [each[0].source for each in (server.model, server.adapter)] == [
        f"{tmp_path}/weights/{name}.gguf" for name in ("a", "lora")
    ]
    entry = server.names["mario"]
    assert entry.system == 'You are "Mario".\n# Not a comment\nFROM here on, be brief.'
    assert (entry.parameters, server.context) == ({"temperature": 0.3, "stop": ["<|end|> ", "User:"]}, 2048)
    assert [message.content for message in entry.messages] == ['Is it "far"?', "Yes,\nvery"]
    elsewhere = from_modelfile(store, content, is_here=False)["chat"]
    assert elsewhere.block["model"] == f"upload:{tmp_path}/weights/a.gguf"


def test_a_modelfile_inherits_from_the_model_that_it_names_or_says_that_it_could_not(store):
    parameters = {"stop": ["a"], "top_k": 5}
    blob = store.add("base:1b", model=store.weights("a", **OWN), system="Hi", params=parameters)
    server = as_host(from_modelfile(store, b"FROM Base:1B\nPARAMETER stop b"))[0].servers["chat"]
    assert (server.model[0].source, server.model[0].keep_as) == (str(blob), "chat.gguf")
    assert (server.names["chat"].system, server.names["chat"].parameters) == ("Hi", {"stop": ["b"], "top_k": 5})

    shown = f"# To build a new Modelfile based on this, replace FROM with:\n# FROM base:1b\n\nFROM {blob}\n"
    server = as_host(from_modelfile(store, shown.encode()))[0].servers["base-1b"]
    assert server.model[0].keep_as == "base-1b.gguf" and list(server.names) == ["base:1b"]

    for base, source in (("llama3.2", "CHANGE-ME"), ("hf.co/me/A-GGUF:Q8_0", "hf:me/A-GGUF:Q8_0")):
        text = host_text(from_modelfile(store, f"FROM {base}\nSYSTEM Hi".encode()), "")
        assert f"model: {source}\n" in text and "system: Hi" in text and "are not known" in text


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('FROM a\nSYSTEM """Hi\nthere', "Modelfile:2: no line ends"),
        ("FROM a\nSYSTEM Hi\nthere", "Modelfile:3: this is no instruction"),
        ("FROM a\nPARAMETER top_k many", "Modelfile:2: the parameter `top_k` needs a number"),
        ("FROM a\n\nMESSAGE me Hi", "Modelfile:3: a MESSAGE begins"),
        ("SYSTEM Hi", "needs a FROM"),
        ("FROM .\nSYSTEM Hi", "Modelfile:1: this is no GGUF"),
    ],
)
def test_a_bad_modelfile_is_refused_at_its_line(store, text, complaint):
    with pytest.raises(BadInput, match=complaint):
        from_modelfile(store, text.encode())


PIECES = [
    "\nFROM ",
    "\nSYSTEM ",
    "\nTEMPLATE ",
    "\nPARAMETER num_ctx ",
    "\nPARAMETER stop ",
    "\nMESSAGE user ",
    "\nADAPTER ",
]
PIECES += ['"', '"""', "{{", "}}", "if ", "range ", ".Messages", ".Response", "end", "(", ")", "$a", ":=", "~", "1e99"]


@settings(deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=15))
def test_no_modelfile_ends_in_a_traceback(store, pieces):
    text = "FROM a:b\nTEMPLATE " + "".join(pieces)
    with suppress(BadInput):
        servers = ollama.servers_in_modelfile(Machine(store), text, store.path / "Modelfile", is_here=True)
        assert yaml.safe_load(host_text(servers, ""))["servers"]
    with suppress(Untranslatable):
        assert as_jinja("".join(pieces))


@pytest.mark.parametrize("text", ["FROM debian\nRUN make", "from os import path", "cat <<EOF\nFROM a\nSYSTEM b\nEOF"])
def test_other_files_are_not_taken_for_one(text):
    assert modelfile_in(text) is None


CHAT = [("system", "S"), ("user", "a"), ("user", "b"), ("assistant", "c"), ("user", "d")]


@pytest.mark.parametrize(
    ("template", "prompt"),
    [
        ("{{- range .Messages }}<{{ .Role }}>{{ .Content }}{{ end }}>", "<system>S<user>a\n\nb<assistant>c<user>d>"),
        ("{{ if .System }}{{ .System }}|{{ end }}Q {{ .Prompt }} A {{ .Response }}.", "S|Q a\n\nb A c.Q d A "),
        ("[{{ .Prompt }}] {%", "[a\n\nb] {%c[d] {%"),
        ("{{ .Prompt }}:{{ if .Response }}{{ .Response }};{{ end }}", "a\n\nb:c;d:"),
        (
            "{{ range $i, $m := .Messages }} {{- $last := eq (len (slice $.Messages $i)) 1 -}} {{/* why */}}"
            '{{- if and (eq .Role "user") $last }}{{ $.System }}{{ $m.Content }}'
            '{{ else if ne .Role "system" }}{{ "}}" }}{{ else }}-{{ end }}{{ end }}',
            "-}}}}Sd",
        ),
    ],
)  # fmt: skip
def test_a_go_template_writes_the_same_prompt_in_jinja(template, prompt):
    messages = [{"role": role, "content": content} for role, content in CHAT]
    assert jinja2.Template(as_jinja(template)).render(messages=messages) == prompt


@pytest.mark.parametrize(
    "template",
    [WITH_TOOLS, "{{ .Suffix }}", "{{ if .System }}", "{{ end }}", "{{ .Prompt", "{{ }}", "{{ currentDate }}",
     "{{ $a := 1 }}{{ $a = 2 }}", "{{ if .Prompt | len }}{{ end }}"],
)  # fmt: skip
def test_a_template_is_never_half_translated(template):
    with pytest.raises(Untranslatable):
        as_jinja(template)


def test_llama_swaps_parameters_become_names():
    text = """\
macros: {cool: 0.2}
models:
  thinker:
    cmd: llama-server --port ${PORT} -m /a.gguf
    aliases: [gpt-4o]
    filters:
      stripParams: top_k
      setParams: {top_p: .9, "seed?": 7}
      setParamsByID:
        "${MODEL_ID}:quick":
          temperature: "${cool}"
          stop: ["1", end]
          chat_template_kwargs: {enable_thinking: false}
          user: ${env.USER}
          stream: false
"""
    host, written = as_host(servers_in(text, Path("swap.yaml")))
    names = {name: entry.parameters for name, entry in host.servers["thinker"].names.items()}
    for_all = {"top_p": 0.9, "seed": 7}
    own = {"temperature": 0.2, "stop": ["1", "end"], "chat_template_kwargs": {"enable_thinking": False}}
    assert names == {"thinker": for_all, "gpt-4o": for_all, "thinker:quick": for_all | own}
    assert all(said in written for said in ("left out: stream, user", "filters.stripParams", "own come first"))
