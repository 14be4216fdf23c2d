"""What the watch does for a server that is well."""

import os
from dataclasses import replace

import pytest

from llamawright.agent.hardware.resources import Memory
from llamawright.agent.measure.client import Activity, Client
from llamawright.agent.measure.profiles import profile
from llamawright.agent.measure.work import Work
from llamawright.agent.servers import warming
from llamawright.agent.spec import ServerSpec
from llamawright.agent.store.layout import Layout
from llamawright.agent.store.records import Observation, WatchRecord
from llamawright.agent.store.state import Server, load_state
from llamawright.agent.watch import maintenance
from tests.lab.controller import CHECKOUT

GIB = 1 << 30
SAMPLE = load_state(Layout(CHECKOUT / "tests/fixtures/format-1")).generations["1"]
MINE = Work("mine.jsonl", profile("parsing").questions)


@pytest.mark.parametrize(
    ("speculation", "growth", "spare", "busy", "is_renewed"),
    [
        ("suffix", 2, 1, False, True),
        ("suffix", 2, 8, False, False),
        ("suffix", 0, 1, False, False),
        ("suffix", 2, 1, True, False),
        ("ngram-mod", 2, 1, False, False),
    ],
)
def test_only_an_idle_suffix_tree_that_fills_the_memory_is_renewed(
    make_host, monkeypatch, speculation, growth, spare, busy, is_renewed
):
    host, usage, renewed = make_host(), {"RssAnon": GIB}, []
    host.state.generations["1"] = replace(SAMPLE, settings=replace(SAMPLE.settings, speculation=speculation))
    host.state.servers["chat"] = Server(current="1")
    monkeypatch.setattr(maintenance, "memory_of_process", lambda pid: usage)
    monkeypatch.setattr(maintenance, "spare_memory", lambda host: spare * GIB)
    monkeypatch.setattr(maintenance, "read_memory", lambda: Memory(16 * GIB, spare * GIB))
    monkeypatch.setattr(maintenance, "renew", lambda host, name: renewed.append(name))
    monkeypatch.setattr(Client, "activity", lambda self, timeout: Activity(busy, ()))
    watch, seen = maintenance.Maintenance(), WatchRecord(servers={"chat": Observation(os.getpid(), up=True)})
    watch.see_to(host, seen)
    usage["RssAnon"] += growth * GIB
    watch.see_to(host, seen)
    watch.see_to(host, seen)
    assert renewed == ["chat"] * is_renewed


@pytest.mark.parametrize(
    ("work", "settings", "lengths"),
    [
        (MINE, {}, [1]),
        (MINE, {"speculation": "suffix"}, [96] * 12 + [1]),
        (MINE, {"speculation": "suffix", "idle_unload": 60}, []),
        (profile("parsing"), {}, []),
        (Work("mine.jsonl", profile("chat").questions), {}, []),
        (profile("long-context"), {"speculation": "suffix"}, [96]),
    ],
    ids=["an instruction", "and a tree", "unloading", "a made-up instruction", "nothing shared", "long prompts"],
)
def test_what_a_new_process_is_warmed_with(work, settings, lengths):
    requests = warming.requests_for(work, ServerSpec(model=(), **settings))
    assert [request.body["max_tokens"] for request in requests] == lengths


def test_anchoring_ends_as_soon_as_a_client_comes(monkeypatch):
    probed = []
    monkeypatch.setattr(Client, "probe", lambda self, slot, timeout: probed.append(slot))
    Client("127.0.0.1", 1, slots_to_anchor=2).anchor_slots(lambda: len(probed) < 3)
    assert probed == [0, 1, 0]
