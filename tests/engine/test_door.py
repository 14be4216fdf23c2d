"""Real engines behind a real door."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import anthropic
import openai
import pytest
import requests

from tests.lab.cgroup import memory_limit
from tests.lab.controller import Controller, eventually
from tests.lab.door import QUESTION, Clients, give_a_door, pid_of, server_block
from tests.lab.engines import COMPILE_PATIENCE, host_ccache, repository
from tests.lab.private_text import PRIVATE, say_private_things
from tests.lab.released import as_the_next_release
from tests.lab.ssh_host import ssh_host

pytestmark = [pytest.mark.engine, pytest.mark.system]

CITY = {"type": "object", "properties": {"city": {"enum": ["Paris", "Rome"]}}, "required": ["city"]}
WEATHER = {"type": "function", "function": {"name": "weather", "description": "Weather in a city", "parameters": CITY}}
LONG_CHECKS = ["long-prompt", "concurrency", "prompt-cache", "tool-call"]  # which other tests see to


@pytest.fixture(scope="module")
def house(smol, tmp_path_factory):
    source = repository("ik_llama.cpp")
    # SmolLM2's own template has no tools.
    template = next(repository("llama.cpp").glob("*/vendor/*/models/templates/Qwen-Qwen2.5-7B-Instruct.jinja"))
    binds = {source: "/srv/real", smol: "/srv/smol.gguf", template: "/srv/tools.jinja"}
    with ssh_host(tmp_path_factory.mktemp("house"), binds=binds) as host:
        host.patience = COMPILE_PATIENCE
        small = {"model": "/srv/smol.gguf", "context": 2048}
        host.write(
            engine={"name": "ik_llama.cpp", "source": "/srv/real"},
            door={"listen": "0.0.0.0"},
            gate={"skip": LONG_CHECKS, "tolerance": 60},
            servers={
                "chat": small | {"temperature": 0},
                "agent": small | {"port": 8889, "args": ["--chat-template-file", "/srv/tools.jinja"]},
                "embed": small | {"port": 8890, "kind": "embedding", "args": ["--pooling", "mean"]},
            },
        )
        host.run("provision")
        host.connection = host.run("connect", "--json").json
        host.door = host.connection["base_url"].removesuffix("/v1")
        yield host


@pytest.fixture(scope="module")
def flat(smol, tmp_path_factory):
    """llama.cpp on this machine, where the house has ik_llama.cpp in a guest."""
    host = Controller(tmp_path_factory.mktemp("flat"))
    host.patience, host.root = COMPILE_PATIENCE, host.folder / "root"
    host.environment |= host_ccache()
    host.write(
        local=True,
        root=host.root,
        supervisor="background",
        engine={"source": repository("llama.cpp")},
        gate={"skip": LONG_CHECKS, "tolerance": 60},
        servers={"chat": server_block(smol, context=2048, temperature=0, threads=1)},
    )
    host.door = give_a_door(host, api_key=True)
    host.url = f"http://127.0.0.1:{host.settings['servers']['chat']['port']}"
    try:
        host.run("provision")
        host.connection = host.run("connect", "--json").json
        yield host
    finally:
        host.run("destroy", "--yes")


@pytest.fixture
def client(house):
    return openai.OpenAI(base_url=house.connection["base_url"], api_key=house.connection["api_key"], max_retries=0)


def test_the_openai_client_streams_calls_tools_keeps_to_a_schema_and_embeds(client):
    assert [model.id for model in client.models.list()] == ["chat", "agent", "embed"]
    chat = client.chat.completions.create

    chunks = list(chat(model="chat", messages=QUESTION, max_tokens=20, stream=True))
    assert len(chunks) > 5 and "Paris" in "".join(
        each.choices[0].delta.content or "" for each in chunks if each.choices
    )

    schema = {"type": "json_schema", "json_schema": {"name": "city", "schema": CITY}}
    answer = chat(model="chat", messages=QUESTION, max_tokens=60, response_format=schema)
    assert json.loads(answer.choices[0].message.content)["city"] in ("Paris", "Rome")

    asking = [{"role": "user", "content": "What is the weather in Paris?"}]
    answer = chat(model="agent", messages=asking, tools=[WEATHER], tool_choice="required", temperature=0, max_tokens=99)
    call = answer.choices[0].message.tool_calls[0].function
    assert call.name == "weather" and json.loads(call.arguments)["city"] in ("Paris", "Rome")

    vectors = client.embeddings.create(model="embed", input=["A cat", "A dog"]).data
    assert [len(each.embedding) for each in vectors] == [576, 576] and vectors[0].embedding != vectors[1].embedding

    with pytest.raises(openai.NotFoundError, match="chat, agent, embed"):
        chat(model="gpt-5", messages=QUESTION)


@pytest.mark.parametrize("which", ["house", "flat"])
def test_chat_and_the_scripts_that_connect_prints_work(which, request):
    host = request.getfixturevalue(which)
    for library in ("openai", "anthropic", "ollama"):
        script = host.connection["clients"][f"The {library} library"]
        done = subprocess.run([sys.executable], input=script, capture_output=True, text=True)
        assert "Paris" in done.stdout, done.stderr
    said = host.run("chat", "--message", QUESTION[0]["content"], "--max-tokens", 20, "--json").json
    assert "Paris" in said["answer"] and said["generation_speed"] > 0 < said["prompt_speed"]
    assert host.connection["model_details"]["chat"]["traits"]["context"] == 2048


def test_a_client_that_hangs_up_frees_its_slot(house, client):
    def is_busy():
        return any(slot["state"] for slot in requests.get(f"{house.url}/slots").json())

    endless = {"prompt": "1, 2, 3, 4,", "n_predict": 2000, "stream": True, "grammar": "root ::= [0-9, ]{1500,}"}
    with requests.post(f"{house.url}/completion", json=endless, stream=True) as answer:
        lines = answer.iter_lines()  # kept, since dropping it closes the connection
        next(lines)
        assert is_busy()
    eventually(lambda: not is_busy())
    assert requests.get(f"{house.url}/slots").json()[0]["next_token"]["n_decoded"] < 500


def counts_of_openai(usage):
    details = usage.prompt_tokens_details
    return usage.prompt_tokens, details and details.cached_tokens, usage.completion_tokens


def counts_of_anthropic(usage):
    cached = usage.cache_read_input_tokens
    return usage.input_tokens + (cached or 0), cached, usage.output_tokens


@pytest.mark.parametrize("home", ["house", "flat"])
def test_usage_has_the_counts_that_the_engine_gave_each_library(home, request):
    host = request.getfixturevalue(home)
    access = {"api_key": host.connection["api_key"], "max_retries": 0}
    chat = openai.OpenAI(base_url=f"{host.door}/v1", **access).chat.completions.create
    messages = anthropic.Anthropic(base_url=host.door, **access).messages

    def asking(tokens):
        """Each has other counts than the last, and the start of its prompt in the cache."""
        story = "Tell a long story about a " + "very " * tokens + "old cat."
        return {"model": "chat", "messages": [{"role": "user", "content": story}], "max_tokens": tokens}

    def last_requests():
        return host.run("usage", "--last", 1000, "--json").json["last"]

    began = time.time()
    told = [counts_of_openai(chat(**asking(3)).usage)]
    *_, last = chat(**asking(4), stream=True, stream_options={"include_usage": True})
    told.append(counts_of_openai(last.usage))
    told.append(counts_of_anthropic(messages.create(**asking(5)).usage))
    with messages.stream(**asking(6)) as stream:
        told.append(counts_of_anthropic(stream.get_final_message().usage))
    # Most clients do not ask a stream for its counts, so the same request is also made whole.
    list(chat(**asking(7), stream=True))
    prompt, cached, answer = counts_of_openai(chat(**asking(7)).usage)
    told += [(prompt, None, answer), (prompt, cached, answer)]

    counted = eventually(
        lambda: len(found := [each for each in last_requests() if each["at"] >= began]) == len(told) and found
    )
    for each, (prompt, cached, answer) in zip(sorted(counted, key=lambda each: each["at"]), told, strict=True):
        assert (each["outcome"], each["prompt_tokens"], each["answer_tokens"]) == ("answered", prompt, answer), told
        assert cached in (None, each["cached_tokens"]), told
    assert [answer for _, _, answer in told] == [3, 4, 5, 6, 7, 7]


@pytest.mark.parametrize("home", ["house", "flat"])
def test_the_servers_log_has_no_clients_text(home, request):
    host = request.getfixturevalue(home)
    host.run("restart", "--server", "chat", real=True)  # the warm Python would start it with no filter
    say_private_things(host.door, host.connection["api_key"])
    log = host.run("logs", "--server", "chat", "--lines", "2000").out
    assert "eval time" in log and "left out, since it may quote a client" in log
    assert [line for line in log.splitlines() if PRIVATE in line] == []


@pytest.mark.extended
def test_steady_clients_lose_none_of_two_thousand_requests(flat, tmp_path, record_property):
    def door_program():
        return Path(f"/proc/{pid_of(flat, 'door')}/cmdline").read_bytes()

    targets = [(flat.door, "chat"), (flat.door, "chat"), (flat.url, "chat")]
    with Clients(targets, flat.connection["api_key"], tokens=2) as clients, as_the_next_release(flat, tmp_path):
        eventually(lambda: clients.answered)
        earlier = door_program()
        flat.run("provision")
        eventually(lambda: door_program() not in (earlier, b""))
        for fits_two in (False, True):
            before = flat.server()["generation"]
            flat.write(gate={"side_by_side": fits_two}, servers={"chat": {"batch": 256 + 64 * fits_two}})
            flat.run("provision")
            assert flat.server()["generation"] != before
            flat.run("restart")
            flat.run("rollback")
            assert flat.server()["generation"] == before
        flat.write(engine={"cmake": {"CMAKE_EXE_LINKER_FLAGS": "-Wl,-O1"}})  # a quick new build
        flat.run("rebuild")
        assert flat.server()["generation"] != before
        record_property("answered during the changes", len(clients.answered))
        eventually(lambda: len(clients.answered) >= 2000, 1800)
    record_property("requests", (len(clients.answered), max(seconds for _, seconds in clients.answered)))
    assert clients.lost == []


@pytest.mark.extended
def test_three_models_that_fit_two_at_a_time_answer_a_mixed_load(smol, tmp_path, record_property):
    """Each takes 1.7 GiB, of which 1.4 are a cache that cannot be paged out."""
    host = Controller(tmp_path)
    host.patience = COMPILE_PATIENCE
    host.environment |= host_ccache()
    names = ("chat", "coder", "writer")
    servers = {name: server_block(smol, context=65536, parallel=8) for name in names}
    door = {"port": server_block(smol)["port"]}
    engine = {"source": repository("llama.cpp")}
    host.write(
        local=True, supervisor="background", engine=engine, door=door, servers=servers, gate={"skip": LONG_CHECKS}
    )
    with memory_limit(f"lwlab{os.getpid()}", mebibytes=4200) as limit:
        host.command = limit.wrap([sys.executable, *host.command[1:]])
        try:
            url = host.run("provision", "--json").json["door"]["url"]
            with Clients([(url, name) for name in (*names, *names)], pause=0.2) as clients:
                time.sleep(60)
            status = host.status()
        finally:
            host.run("destroy", "--yes")
        assert limit.kills == 0
    counts = [sum(by == name for by, _ in clients.answered) for name in names]
    record_property("answered", counts)
    assert clients.lost == [] and min(counts) >= 10
    assert sorted(server["unloaded"] for server in status["servers"].values()) == [False, False, True]
    assert {server["restarts"] for server in status["servers"].values()} == {0}
