"""Clients are strangers to each other: named keys, priorities, counts, and nobody's text."""

import json
import os
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import requests

from tests.lab.controller import eventually
from tests.lab.door import ANSWERED_BY, Clients, Elsewhere, ask, pid_of, server_block, waiting
from tests.lab.owner import QUICK_WATCH, alerts_in, came_and_went, let_the_watch_look
from tests.lab.released import as_the_next_release
from tests.lab.upstream import Upstream

pytestmark = pytest.mark.slow


def key_of(host, name):
    return host.run("connect", "--key", name, "--json").json["api_key"]


def test_keys_have_names_priorities_and_models_and_every_request_is_counted(local, url):
    with Elsewhere() as far, ThreadPoolExecutor(12) as pool:
        far.wake()
        keys = {"voice": {"priority": "high"}, "cron": {"priority": "low"}, "kid": {"models": ["chat"]}}
        keys["voice"]["owner"] = True
        local.write(door={"keys": keys, "remotes": {"far": {"url": far.url, "slots": 1}}})
        local.run("provision")
        voice, cron, kid = (key_of(local, name) for name in keys)
        assert ask(url, "far", kid).status_code == 403
        assert local.run("connect", "--key", "kid", "--json").json["models"] == ["chat"]

        release = threading.Event()
        far.behave = lambda handler: release.wait(60) and handler.answer(200, {})
        asked = [pool.submit(ask, url, "far", cron, body={"user": "cron"}) for _ in range(11)]
        eventually(lambda: waiting(url, voice) == 10)
        asked.append(pool.submit(ask, url, "far", voice, body={"user": "voice"}))
        eventually(lambda: waiting(url, voice) == 11)
        time.sleep(2)  # long enough to count as slow
        release.set()
        assert all(each.result().ok for each in asked)
        assert [json.loads(each.body)["user"] for each in far.posts][:3] == ["cron", "voice", "cron"]

    said = ask(url, "chat", kid).json()["usage"]
    assert ask(url, "chat", kid, body={"stream": True}).ok
    counted = eventually(
        lambda: (found := local.run("usage", "--last", 20, "--json").json)["keys"]["kid"]["requests"] == 3 and found
    )
    kids = counted["keys"]["kid"]
    assert (kids["prompt_tokens"], kids["answer_tokens"]) == (2 * said["prompt_tokens"], 2 * said["completion_tokens"])
    assert [each["slow"] for each in counted["last"] if each["key"] == "voice"] == [["queued"]]
    assert "queued" in local.run("usage", "--last", 20).out
    metrics = requests.get(f"{url}/metrics", headers={"x-api-key": voice}).text
    assert 'key="cron",model="far",outcome="answered"} 11' in metrics

    local.run("rotate-key", "--key", "cron", "--overlap", 0)
    del local.settings["door"]["keys"]["kid"]
    local.write()
    assert "revoke the door's key `kid`" in local.run("plan").err
    local.run("provision")
    assert [ask(url, key=key).status_code for key in (kid, cron, voice, key_of(local, "cron"))] == [401, 401, 200, 200]
    reasons = [reason for run in local.history() for reason in run["reasons"]]
    assert "revoke the door's key `kid`" in reasons and any("renew the door's key `cron`" in each for each in reasons)


@pytest.fixture
def on_ik(local, url):
    local.upstream = Upstream(local.folder / "ik", "ik_llama.cpp")
    local.write(engine={"name": "ik_llama.cpp", "source": local.upstream.path})
    local.run("provision")


@pytest.mark.usefixtures("on_ik")
def test_nobody_reads_anothers_prompt(local, url):
    assert ask(url, body={"messages": [{"role": "user", "content": "My diagnosis"}]}).ok
    inner = f"http://127.0.0.1:{local.settings['servers']['chat']['inner_port']}"
    assert "My diagnosis" in requests.get(f"{inner}/slots").text
    for address in (url, local.url):
        slots = requests.get(f"{address}/slots")
        assert "id_task" in slots.json()[0] and "diagnosis" not in slots.text


@pytest.mark.usefixtures("on_ik")
def test_nobody_inherits_anothers_bias(url):
    def tokens(**options):
        request = {"prompt": "The capital of France is", "n_predict": 60, **options}
        return requests.post(f"{url}/completion", json=request).json()["tokens_predicted"]

    assert tokens(ignore_eos=True) == 60
    assert tokens() < 60


def test_no_web_page_uses_a_door_that_has_no_key(local, url):
    local.run("provision")
    for address in (url, local.url):
        for headers in ({"Origin": "https://page.test"}, {"Host": "page.test"}):
            for method in ("OPTIONS", "POST", "GET"):
                answer = requests.request(method, f"{address}/v1/chat/completions", headers=headers)
                assert answer.status_code == 403 and "Access-Control-Allow-Origin" not in answer.headers
    local.write(door={"origins": ["https://page.test"]})
    local.run("provision")
    assert requests.get(f"{url}/v1/models", headers={"Origin": "https://page.test"}).ok


def test_a_client_that_stops_reading_is_dropped_and_frees_its_server(local, url):
    with Elsewhere() as far:
        far.wake()
        ended = []

        def answer_without_end(handler):
            handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 999999999\r\n\r\n")
            with pytest.raises(ConnectionError):
                while True:
                    handler.wfile.write(bytes(1 << 16))
            ended.append(True)

        far.behave = answer_without_end
        local.write(door={"wait": 8, "remotes": {"far": far.url}})
        local.run("provision")
        with socket.create_connection(("127.0.0.1", local.settings["door"]["port"])) as stalled:
            stalled.sendall(b'POST /completion HTTP/1.1\r\nHost: door\r\nContent-Length: 16\r\n\r\n{"model": "far"}')
            eventually(lambda: ended)


def test_requests_that_the_server_refused_are_no_samples(local, url):
    local.write(servers={"chat": {"workload": {"requests": "door"}}})
    local.run("provision")
    assert not ask(url, body={"messages": [{"role": "user"}], "max_tokens": "many"}).ok
    assert list(local.root.glob("run/door/own/samples/*")) == []
    assert ask(url).ok and len(eventually(lambda: list(local.root.glob("run/door/own/samples/*")))) == 1


def test_a_doors_crash_is_mended_and_told(local, url):
    local.write(watch=QUICK_WATCH)
    local.run("provision")
    let_the_watch_look(local.root, 1)
    os.killpg(pid_of(local, "door"), signal.SIGKILL)
    eventually(lambda: alerts_in(local.history()) == came_and_went("door"))
    assert ask(url).ok


def test_one_request_that_crashes_a_new_generation_does_not_roll_it_back(local, url):
    local.write(watch=QUICK_WATCH)
    local.run("provision")
    local.write(servers={"chat": {"top_k": 7}})
    local.run("provision")
    let_the_watch_look(local.root, 1)
    assert ask(url, path="/completion", body={"prompt": "Hi", "abort": True}).status_code == 502
    eventually(lambda: ask(url).ok)
    let_the_watch_look(local.root, 2)
    local.settle()
    assert local.server()["generation"] == "2"


def test_a_name_with_two_backends_shares_its_requests_and_passes_over_a_dead_one(local, url):
    local.write(servers={"second": server_block(local.model, aliases=["chat"])})
    local.run("provision")
    assert {ask(url).headers[ANSWERED_BY] for _ in range(4)} == {"chat", "second"}
    turns = [{"role": "user", "content": "A story"}]
    home = ask(url, body={"messages": turns}).headers[ANSWERED_BY]
    turns += [{"role": "assistant", "content": "Once"}, {"role": "user", "content": "Go on"}]
    assert {ask(url, body={"messages": turns}).headers[ANSWERED_BY] for _ in range(4)} == {home}
    os.kill(local.server(home)["pid"], signal.SIGKILL)
    assert ask(url, body={"messages": turns}).headers[ANSWERED_BY] != home


def test_the_door_replaces_itself_with_no_request_lost(local, url, tmp_path):
    """A copy of the project with one more comment stands for the next release."""
    with Elsewhere() as far, ThreadPoolExecutor() as pool:
        far.wake()
        local.write(door={"remotes": {"far": far.url}})
        local.run("provision")
        pid, programs = pid_of(local, "door"), set(local.root.glob("run/door/*.pyz"))
        release = threading.Event()
        far.behave = lambda handler: release.wait(200) and handler.answer(200, {})
        is_open = pool.submit(ask, url, "far", timeout=200)
        eventually(lambda: far.posts)
        with Clients([(url, "chat"), (local.url, "chat")]) as clients, as_the_next_release(local, tmp_path):
            local.write(door={"max_body": 16})
            local.run("provision")
            (new,) = set(local.root.glob("run/door/*.pyz")) - programs
            eventually(lambda: new.name.encode() in Path(f"/proc/{pid}/cmdline").read_bytes())
            answered = len(clients.answered)
            eventually(lambda: len(clients.answered) > answered + 10)
            release.set()
        assert is_open.result().ok and clients.lost == []
        eventually(lambda: Path(f"/proc/{pid}/task/{pid}/children").read_text() == "")
