"""One contract, which a real Ollama and our door on real llama.cpp must both keep."""

import json
import math
import os
import re
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import get_args

import ollama
import openai
import pytest
import requests
from langchain_ollama import ChatOllama, OllamaEmbeddings

from llamawright.agent.spec import CheckName
from tests.lab.controller import Controller, eventually
from tests.lab.door import QUESTION, give_a_door, server_block
from tests.lab.engines import COMPILE_PATIENCE, host_ccache, repository
from tests.lab.gguf import as_an_embedding_model
from tests.lab.ollama import Ollama, command

pytestmark = pytest.mark.engine

CONTEXT = 256
SYSTEM = "You are a guide to the rivers of France."
CHATML = "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}<|im_start|>assistant\n"
WITH_TOOLS = "{{ range .Tools }}{{ . }}{{ end }}" + CHATML.replace("<|im_end|>", "{{ .ToolCalls }}<|im_end|>")
CITY = {"type": "object", "properties": {"city": {"enum": ["Paris", "Rome"]}}, "required": ["city"]}
WEATHER = {"type": "function", "function": {"name": "weather", "description": "Weather in a city", "parameters": CITY}}
BRIEF = {"num_predict": 2}


@dataclass
class Side:
    url: str
    home: Path

    def __post_init__(self):
        self.client = ollama.Client(self.url)

    def post(self, path, **request):
        return requests.post(self.url + path, json=request, timeout=300)

    def run(self, *words):
        ran = command(self.url, self.home, *words)
        assert ran.returncode == 0, ran.stderr
        return re.sub(r"\x1b\[[?\d]*\w", "", ran.stdout)

    def loaded(self):
        return [each.model for each in self.client.ps().models]


@pytest.fixture(scope="module")
def encoder(smol, tmp_path_factory):
    return as_an_embedding_model(smol, tmp_path_factory.mktemp("encoder") / "encoder.gguf")


@pytest.fixture(scope="module")
def theirs(smol, encoder, tmp_path_factory):
    shared = f"PARAMETER num_thread 1\nPARAMETER num_ctx {CONTEXT}\n"
    chatting = f"FROM {smol}\n{shared}PARAMETER temperature 0\nPARAMETER repeat_penalty 1\nPARAMETER num_predict 12\n"
    with Ollama(tmp_path_factory.mktemp("ollama")) as real:
        real.create("chat", f'{chatting}TEMPLATE """{CHATML}"""')
        real.create("me/guide:small", f"FROM chat\nSYSTEM {SYSTEM}\nPARAMETER num_predict 3")
        real.create("agent", f'{chatting}TEMPLATE """{WITH_TOOLS}"""')
        real.create("embed", f"FROM {encoder}\n{shared}")
        yield Side(real.url, real.home)


@pytest.fixture(scope="module")
def host(smol, encoder, tmp_path_factory):
    host = Controller(tmp_path_factory.mktemp("door"))
    host.patience, host.root = COMPILE_PATIENCE, host.folder / "root"
    host.environment |= host_ccache()
    template = next(repository("llama.cpp").glob("*/vendor/*/models/templates/Qwen-Qwen2.5-7B-Instruct.jinja"))
    small = {"threads": 1, "parallel": 1, "context": CONTEXT}
    brief = {"parameters": {"max_tokens": 12}}
    guide = {"system": SYSTEM, "parameters": {"max_tokens": 3}}
    agent = {"args": ["--chat-template-file", str(template)], "context": 1024, "temperature": 0}
    host.write(
        local=True,
        root=host.root,
        supervisor="background",
        engine={"source": repository("llama.cpp")},
        gate={"skip": list(get_args(CheckName))},  # which other tests see to
        servers={
            "chat": server_block(smol, **small, temperature=0, names={"chat": brief, "me/guide:small": guide}),
            "agent": server_block(smol, **small | agent, names={"agent": brief}),
            "embed": server_block(encoder, **small, kind="embedding"),
        },
    )
    host.door = give_a_door(host)
    try:
        host.run("provision")
        yield host
    finally:
        host.run("destroy", "--yes")


@pytest.fixture(scope="module")
def ours(host):
    return Side(host.door, host.folder)


@pytest.fixture(scope="module", params=["theirs", "ours"])
def side(request):
    return request.getfixturevalue(request.param)


def refusal_of(work, *arguments, **options):
    with pytest.raises(ollama.ResponseError) as refusal:
        work(*arguments, **options)
    return refusal.value.status_code, refusal.value.error


def test_it_lists_and_shows_its_models(side):
    listed = {each.model: each for each in side.client.list().models}
    assert {"chat:latest", "me/guide:small", "embed:latest"} <= listed.keys()
    chat = listed["chat:latest"]
    assert (chat.details.family, chat.details.quantization_level, chat.details.format) == ("llama", "Q8_0", "gguf")
    assert 140e6 < chat.size < 150e6 and len(chat.digest) == 64 and chat.modified_at.year >= 2026
    able = [side.client.show(name).capabilities for name in ("chat", "agent", "embed")]
    assert able == [["completion"], ["completion", "tools"], ["embedding"]]
    guide = side.client.show("me/guide:small")
    assert SYSTEM in guide.modelfile and ["num_predict", "3"] in map(str.split, guide.parameters.splitlines())
    assert guide.modelinfo["llama.embedding_length"] == 576


def test_a_chat_is_the_same_streamed_or_whole(side):
    whole = side.client.chat("chat", QUESTION)
    *parts, last = side.client.chat("chat", QUESTION, stream=True)
    assert "Paris" in whole.message.content == "".join(part.message.content for part in [*parts, last])
    assert len(parts) > 3 and not any(part.done for part in parts)
    for each in (whole, last):
        assert each.done and each.model == "chat" and each.eval_count >= len(parts) and each.prompt_eval_count > 10
        assert each.total_duration > each.eval_duration > 0 and each.prompt_eval_duration and each.load_duration


def test_options_and_a_name_shape_the_answer(side):
    cut = side.client.chat("me/guide:small", QUESTION)
    assert (cut.done_reason, cut.eval_count) == ("length", 3)
    own = side.client.chat("me/guide:small", [{"role": "system", "content": "Hi."}, *QUESTION], options=BRIEF)
    assert own.eval_count == 2 and own.prompt_eval_count < cut.prompt_eval_count
    stopped = side.client.chat("chat", QUESTION, options={"stop": [" of"]})
    assert (stopped.message.content, stopped.done_reason) == ("The capital", "stop")
    wild = {"temperature": 5, "top_k": 500, "top_p": 1, "num_predict": 4}
    first, again, other = (side.client.generate("chat", "Hi", options=wild | {"seed": n}).response for n in (1, 1, 2))
    assert first == again != other


def test_format_holds_the_answer_to_a_schema(side):
    answer = side.client.chat("chat", QUESTION, format=CITY, options={"num_predict": 40})
    assert json.loads(answer.message.content)["city"] in ("Paris", "Rome")
    assert side.client.generate("chat", "Hi", format="json").response.lstrip().startswith("{")


def test_generate_goes_on_from_its_context_or_from_raw_text(side):
    first = side.client.generate("chat", "Hello.", system="Be brief.", options=BRIEF)
    second = side.client.generate("chat", "Hello.", context=first.context, options=BRIEF)
    assert second.prompt_eval_count > first.prompt_eval_count + first.eval_count
    raw = side.client.generate("chat", "1, 2, 3,", raw=True, options=BRIEF, logprobs=True, top_logprobs=2)
    assert (raw.response, raw.context) == (" 4", None)
    assert raw.logprobs[1].token == "4" and len(raw.logprobs[1].top_logprobs) == 2


def test_a_chat_or_a_prompt_that_is_too_long_is_shortened(side):
    turn = [{"role": "user", "content": "Tell me more. " * 8}, {"role": "assistant", "content": "Gladly. " * 8}]
    answer = side.client.chat("chat", turn * 12 + QUESTION, options=BRIEF)
    assert CONTEXT / 2 < answer.prompt_eval_count <= CONTEXT and answer.eval_count == 2
    assert side.client.generate("chat", "One more. " * 300, options=BRIEF).prompt_eval_count <= CONTEXT


def test_it_embeds(side):
    answer = side.client.embed("embed", ["A cat", "A dog", "many words " * 350])
    assert [(len(each), round(math.hypot(*each), 3)) for each in answer.embeddings] == [(576, 1)] * 3
    assert CONTEXT - 8 < answer.prompt_eval_count < CONTEXT + 8
    cat = answer.embeddings[0]
    (short,) = side.client.embed("embed", "A cat", dimensions=64).embeddings
    assert math.dist(short, [each / math.hypot(*cat[:64]) for each in cat[:64]]) < 0.01
    older = side.client.embeddings("embed", "A cat").embedding
    assert math.dist(cat, [each / math.hypot(*older) for each in older]) < 0.01
    status, error = refusal_of(side.client.embed, "embed", "many words " * 350, truncate=False)
    assert status == 400 and "input length exceeds the context length" in error


def test_it_says_what_a_model_cannot_do(side):
    chat = side.client.chat
    for options, lack in (({"tools": [WEATHER]}, "tools"), ({"think": True}, "thinking")):
        status, error = refusal_of(chat, "chat", QUESTION, **options)
        assert status == 400 and f"does not support {lack}" in error
    assert "does not support insert" in refusal_of(side.client.generate, "chat", "def f(", suffix="):")[1]
    assert "does not support chat" in refusal_of(chat, "embed", QUESTION)[1]
    status, error = refusal_of(chat, "nobody", QUESTION)
    assert status == 404 and "not found" in error


def test_the_ollama_command_works(side):
    assert "Paris" in side.run("run", "chat", QUESTION[0]["content"])
    assert re.search(r"^me/guide:small +[0-9a-f]{12} +14\d MB", side.run("list"), re.MULTILINE)
    assert re.search(rf"^chat:latest .* 100% CPU +{CONTEXT} ", side.run("ps"), re.MULTILINE)
    shown = side.run("show", "me/guide:small")
    assert SYSTEM in shown and re.search(r"architecture +llama", shown) and re.search(r"quantization +Q8_0", shown)


def test_langchain_works(side):
    model = ChatOllama(model="chat", base_url=side.url, validate_model_on_init=True)
    answer = model.invoke(QUESTION[0]["content"])
    assert "Paris" in answer.content and answer.usage_metadata["output_tokens"] > 3
    assert len(OllamaEmbeddings(model="embed", base_url=side.url).embed_query("A cat")) == 576


def test_open_webuis_requests_are_answered(side):
    version = requests.get(f"{side.url}/api/version").json()["version"]
    assert tuple(map(int, re.sub(r"^v|-.*", "", version).split("."))) >= (0, 24, 0)
    call = {"index": 0, "id": "a1", "function": {"name": "weather", "arguments": {"city": "Rome"}}}
    called = [{"role": "assistant", "content": "", "tool_calls": [call]}]
    chat = [*QUESTION, *called, {"role": "tool", "content": "Sunny", "tool_call_id": "a1"}]
    options = {"num_predict": 2, "mirostat": 0, "tfs_z": 1, "use_mlock": False, "repeat_last_n": -1}
    answer = side.post("/api/chat", model="agent:latest", messages=chat, stream=True, options=options, metadata={})
    *_, last = map(json.loads, answer.text.splitlines())
    assert answer.headers["Content-Type"] == "application/x-ndjson" and last["eval_count"] / last["eval_duration"] > 0
    embedded = side.post("/api/embed", model="embed:latest", input=["A cat"], prompt="A cat", truncate=True)
    assert len(embedded.json()["embeddings"]) == 1
    expiries = {each["name"]: each["expires_at"] for each in requests.get(f"{side.url}/api/ps").json()["models"]}
    assert datetime.fromisoformat(expiries["embed:latest"]) > datetime.now().astimezone()
    assert side.post("/api/generate", model="embed:latest", keep_alive=0, prompt="").json()["done_reason"] == "unload"
    eventually(lambda: "embed:latest" not in side.loaded())
    assert side.client.embed("embed").embeddings == [] and "embed:latest" in side.loaded()


def test_home_assistants_requests_are_answered(side):
    assert "agent:latest" in {each["model"] for each in side.client.list().get("models", [])}
    call = ollama.Message.ToolCall(
        function=ollama.Message.ToolCall.Function(name="weather", arguments={"city": "Rome"})
    )
    chat = [
        ollama.Message(role="system", content="You are a voice assistant."),
        ollama.Message(role="user", content="Is it warm in Rome?"),
        ollama.Message(role="assistant", content=None, tool_calls=[call]),
        ollama.Message(role="tool", content='{"success":true}'),
    ]
    usual = {"stream": True, "keep_alive": "-1s", "options": {"num_ctx": 8192}, "think": False}
    parts = list(side.client.chat("agent:latest", chat, tools=[WEATHER], format=None, **usual))
    assert {part["message"]["role"] for part in parts} == {"assistant"} and parts[-1].done
    task = side.client.chat("agent:latest", chat[:2], tools=None, format=CITY, **usual)
    assert '"city"' in "".join(part.message.content for part in task)


def test_both_give_the_same_answer_and_the_same_embedding(theirs, ours):
    answers = [each.client.chat("me/guide:small", QUESTION) for each in (theirs, ours)]
    assert len({(each.message.content, each.prompt_eval_count) for each in answers}) == 1
    assert (
        math.dist(*(each.client.embed("embed", "A walk by the Seine").embeddings[0] for each in (theirs, ours))) < 0.1
    )


def test_a_real_tool_call_arrives_whole(ours):
    """So small a model calls a tool only after it has seen that done."""
    call = {"function": {"name": "weather", "arguments": {"city": "Rome"}}}
    rome, paris = ({"role": "user", "content": f"What is the weather in {city}?"} for city in ("Rome", "Paris"))
    example = [rome, {"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "Sunny"}]
    parts = ours.client.chat("agent", [*example * 2, paris], tools=[WEATHER], stream=True, options={"num_predict": 40})
    (made,) = (each.function for part in parts for each in part.message.tool_calls or ())
    assert (made.name, made.arguments) == ("weather", {"city": "Paris"})


def test_nothing_goes_wrong_in_silence_on_openais_routes(ours):
    client = openai.OpenAI(base_url=f"{ours.url}/v1", api_key="none")
    with pytest.raises(openai.BadRequestError, match=f"maximum context length is {CONTEXT} tokens"):
        client.chat.completions.create(model="chat", messages=[{"role": "user", "content": "One more. " * 300}])
    with pytest.raises(openai.BadRequestError, match=f"maximum context length is {CONTEXT} tokens"):
        client.embeddings.create(model="embed", input="many words " * 350)
    with pytest.raises(openai.BadRequestError, match="does not support tools"):
        client.chat.completions.create(model="chat", messages=QUESTION, tools=[WEATHER], tool_choice="required")
    assert len(client.embeddings.create(model="embed", input="A cat", dimensions=64).data[0].embedding) == 64
    agent = client.models.retrieve("agent")
    assert (agent.context_length, agent.capabilities) == (1024, ["completion", "tools"])


def test_names_change_with_no_restart_and_their_prompts_are_kept_private(host, ours):
    before = host.server()["pid"]
    host.write(servers={"chat": {"names": {"pirate": {"system": "Say arrr to everyone."}}}})
    said = [host.run(task) for task in ("plan", "provision")]
    assert host.server()["pid"] == before and "arrr" in ours.client.show("pirate").modelfile
    assert "names.pirate.system" in said[0].out and not any("arrr" in each.out + each.err for each in said)
    files = [
        Path(folder, name) for folder, _, names in os.walk(host.folder) for name in names if "/builds" not in folder
    ]
    small = [file for file in files if file.is_file() and file.stat().st_size < 1 << 20]
    holders = {str(file.relative_to(host.folder)) for file in small if b"Say arrr" in file.read_bytes()}
    assert {name for name in holders if not name.startswith("root/private/")} == {
        "hosts/box.yaml",
        "root/run/door/routes.json",
    }
