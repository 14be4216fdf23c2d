"""What a speed sample asks for, and when a server counts as idle."""

import json
import time
from dataclasses import replace

import pytest

from llamawright.agent.gate.race import Sampler
from llamawright.agent.measure import speed, texts
from llamawright.agent.measure.client import BadAnswer, Client
from llamawright.agent.measure.phases import SampleSize
from llamawright.agent.measure.slots import Slot
from llamawright.agent.servers import serving
from llamawright.agent.store.layout import Layout
from llamawright.agent.store.state import load_state
from tests.lab.controller import CHECKOUT
from tests.lab.pve.server import Handler
from tests.lab.pve.server import serving as serving_http

SMALL = SampleSize(prompt_words=48, generated_tokens=12)


def generation():
    return load_state(Layout(CHECKOUT / "tests/fixtures/format-1")).generations["1"]


@pytest.fixture
def requests_made(monkeypatch):
    made = []

    def answer(_client, path, body=None, timeout=None):
        if path == "/props":
            return {"default_generation_settings": {"n_ctx": 8192}}
        made.append(body)
        return {"timings": {"prompt_n": 9, "prompt_ms": 0, "predicted_n": body["n_predict"], "predicted_ms": 0}}

    monkeypatch.setattr(Client, "_json", answer)
    return made


@pytest.mark.parametrize(("autotunes", "pinned"), [(True, {"stages": [{"type": "mtp", "n_max": 3}]}), (False, None)])
def test_a_race_gives_autotuning_no_say_in_the_draft_length(make_host, monkeypatch, requests_made, autotunes, pinned):
    host, incumbent = make_host(), generation()
    incumbent.build = replace(incumbent.build, engine="ik_llama.cpp")
    incumbent.settings = replace(incumbent.settings, speculation="mtp", speculation_autotune=autotunes)
    monkeypatch.setattr(type(host.state), "incumbents", lambda _: {"chat": incumbent})
    monkeypatch.setattr(serving, "running_clients", lambda _: {})
    Sampler(host, "chat", SMALL).sample("generation", Client("127.0.0.1", 1))
    assert requests_made[-1].get("speculative") == pinned


@pytest.mark.parametrize(("backend", "words"), [("cuda", 1575), ("cpu", 48)])
@pytest.mark.usefixtures("requests_made")
def test_a_card_is_timed_on_a_prompt_that_fills_its_batch(backend, words):
    served = generation()
    served.engine = replace(served.engine, backend=backend)
    served.settings = replace(served.settings, ubatch=2048)
    assert speed.filling_a_batch(serving.client_of(served), SMALL).prompt_words == words


def test_an_answer_that_ik_cannot_send_for_half_a_character_is_no_fault_of_the_server():
    error = b"[json.exception.type_error.316] incomplete UTF-8 string; last byte: 0x9F"
    timings = {"prompt_n": 9, "prompt_ms": 0, "predicted_n": 12, "predicted_ms": 0}

    class CountsAndOtherwiseErrs(Handler):
        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if asked["prompt"] == texts.COUNTING:
                self.reply(200, "", json.dumps({"timings": timings}).encode())
            else:
                self.reply(500, "", error)

    with serving_http(CountsAndOtherwiseErrs) as address:
        client = Client("127.0.0.1", int(address.partition(":")[2]))
        client.prove()
        client.probe(None, timeout=60)
        assert speed.take(client, "generation", replace(SMALL, prose=True)).speed > 0
        error = b"Compute error."
        with pytest.raises(BadAnswer, match="Compute error"):
            client.prove()


@pytest.mark.parametrize(("ended", "busy"), [(False, True), (True, False)])
def test_an_idle_slot_of_ik_is_reading_a_prompt_if_it_is_unfinished_and_slow_to_answer(monkeypatch, ended, busy):
    def slots(*_):
        time.sleep(0.2)
        return [Slot.of({"state": 0, "id_task": 7, "next_token": {"stopped_eos": ended, "stopped_limit": False}})]

    monkeypatch.setattr(Client, "slots", slots)
    assert Client("127.0.0.1", 1).activity().busy == busy
