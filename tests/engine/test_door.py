"""Real engines behind a real door."""

import json
import os
import subprocess
import sys
import time

import openai
import pytest
import requests

from tests.lab.cgroup import memory_limit
from tests.lab.controller import Controller, eventually
from tests.lab.door import QUESTION, Clients, server_block
from tests.lab.engines import COMPILE_PATIENCE, host_ccache, repository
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


def test_anthropics_route_and_the_script_that_connect_prints_work(house):
    request = {"model": "chat", "messages": QUESTION, "max_tokens": 20}
    answer = requests.post(
        f"{house.door}/v1/messages", json=request, headers={"x-api-key": house.connection["api_key"]}
    )
    assert "Paris" in answer.json()["content"][0]["text"]
    script = house.connection["clients"]["The openai library"]
    assert "Paris" in subprocess.run([sys.executable], input=script, capture_output=True, text=True).stdout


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


@pytest.mark.extended
@pytest.mark.parametrize("fits_two", [True, False])
def test_steady_clients_lose_none_of_a_thousand_requests(house, fits_two, record_property):
    house.write(gate={"side_by_side": fits_two})
    with Clients(
        [(house.door, "chat"), (house.door, "chat"), (house.url, "chat")], house.connection["api_key"]
    ) as clients:
        for number in range(2):
            house.write(servers={"chat": {"batch": 256 * (number + 1) + 64 * fits_two}})
            house.run("provision")
            house.run("restart", "--server", "chat")
        house.run("rollback", "--server", "chat")
        house.write(engine={"cmake": {"CMAKE_EXE_LINKER_FLAGS": f"-Wl,-O{1 + fits_two}"}})  # a quick new build
        house.run("rebuild")
        eventually(lambda: len(clients.answered) >= 1000, 1800)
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
