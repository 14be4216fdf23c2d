"""What a candidate is made of: the host file, a tuning laid over it, and what was turned down before."""

from dataclasses import replace

import pytest

from llamawright.agent.generations import overlay
from llamawright.agent.generations.candidate import from_host_file
from llamawright.agent.generations.rejections import attempt_key, rollback_key, was_turned_down
from llamawright.agent.models.store import sources_key
from llamawright.agent.spec import EngineSource, EngineSpec, ModelSource, ServerSpec
from llamawright.agent.store.codec import fingerprint
from llamawright.agent.store.layout import Layout
from llamawright.agent.store.records import Tuning
from llamawright.agent.store.state import Server, load_state
from tests.lab.controller import CHECKOUT

CHAT = ServerSpec(model=(ModelSource(source="/nowhere/a.gguf"),))
SAMPLE = load_state(Layout(CHECKOUT / "tests/fixtures/format-1")).generations["1"]


@pytest.mark.parametrize("role", ["model", "draft", "mmproj"])
def test_a_rejection_lapses_when_any_of_its_files_is_replaced(make_host, tmp_path, role):
    (file := tmp_path / "file.gguf").write_bytes(b"GGUF, but bad")
    (wanted,) = from_host_file(make_host(servers={"chat": replace(CHAT, **{role: (ModelSource(source=str(file)),)})}))
    rejected = attempt_key(wanted, "abc")
    assert attempt_key(wanted, "abc") == rejected
    file.write_bytes(b"GGUF")
    assert attempt_key(wanted, "abc") != rejected


def test_one_engines_cmake_options_are_not_given_to_the_other():
    engine = EngineSpec(name="auto", cmake={"GGML_CPU_REPACK": "OFF"}, other=EngineSource(source="/srv/ik"))
    _, other = overlay.laid_over({"engine.name": "ik_llama.cpp"}, CHAT, engine)
    assert (other.source, other.cmake) == ("/srv/ik", {})
    assert overlay.laid_over({"engine.name": "llama.cpp"}, CHAT, engine)[1].cmake == engine.cmake


def stale_after(make_host, before, after, values, released=False):
    """What is stale, once the settings under which those values were tuned have changed."""
    host = make_host(servers={"chat": replace(CHAT, **after)})
    settings, engine = overlay.laid_over(values, replace(CHAT, **before), EngineSpec())
    facts = overlay.facts_of(host, settings, engine)
    if released:
        facts = {name: facts[name] for name in ("CPU", "cores", "memory", "GPUs", "settings")}
    tuning = Tuning(values, facts, "chat", 0)
    host.state.generations["1"] = replace(SAMPLE, settings=settings, engine=engine, tuning=tuning)
    host.state.servers["chat"] = Server(current="1")
    (wanted,) = from_host_file(host)
    return overlay.stale_facts(host, wanted.tuning, wanted.settings, wanted.engine)


@pytest.mark.parametrize("released", [False, True], ids=["tuned today", "tuned by format 1"])
@pytest.mark.parametrize(
    ("before", "after", "values", "stale"),
    [
        ({}, {"gpu_layers": 0}, {"threads": 3}, ["settings"]),
        ({"gpu_layers": 0}, {}, {"threads": 3}, ["settings"]),
        ({}, {"flash_attention": False}, {"threads": 3, "ubatch": 64}, ["settings"]),
        ({"gpu_layers": 0}, {"gpu_layers": 0}, {"threads": 3}, []),
        ({}, {}, {"flash_attention": False}, []),
        ({}, {"flash_attention": False}, {"flash_attention": False}, []),
        ({}, {"warmup": False, "verbosity": 0}, {"threads": 3}, []),
    ],
)
def test_zero_and_false_are_settings_too(make_host, before, after, values, stale, released):
    assert stale_after(make_host, before, after, values, released) == stale


def test_a_rollback_of_a_vision_server_holds_whichever_release_made_it(make_host):
    host = make_host(servers={"chat": replace(CHAT, mmproj=(ModelSource(source="/nowhere/p.gguf"),))})
    host.state.servers["chat"] = Server()
    (wanted,) = from_host_file(host)
    models = [sources_key(host, CHAT.model), sources_key(host, ())]
    as_format_1_wrote_it = fingerprint("chat", wanted.recipe.build_id("abc"), wanted.settings, models)
    assert rollback_key(wanted, "abc") == as_format_1_wrote_it and not was_turned_down(wanted, "abc")
    host.state.rejected[as_format_1_wrote_it] = "It was rolled back."
    assert was_turned_down(wanted, "abc")
