"""Whether a model fits, and a second copy beside the incumbent."""

from dataclasses import replace

import pytest

from llamawright.agent.hardware.gpu import Gpu
from llamawright.agent.hardware.resources import Memory
from llamawright.agent.models.gguf import Header
from llamawright.agent.models.shape import Shape
from llamawright.agent.sizing import copies
from llamawright.agent.sizing.copies import has_room, own_weights
from llamawright.agent.sizing.room import MemoryDemand, Room, room_for, with_bounded_caches
from llamawright.agent.spec import EngineSpec, ServerSpec
from llamawright.agent.store.layout import Layout
from llamawright.agent.store.state import load_state
from tests.lab.controller import CHECKOUT

GIB = 1 << 30
SAMPLE = load_state(Layout(CHECKOUT / "tests/fixtures/format-1")).generations["1"]
INCUMBENT = replace(SAMPLE, model=replace(SAMPLE.model, size=10))
NEW_MODEL = replace(INCUMBENT, model=replace(INCUMBENT.model, identity="another"))


def shapes(tensors, **keys):
    keys = {"block_count": 30, "context_length": 8192, "embedding_length": 64, "attention.head_count": 32} | keys
    metadata = {f"gemma3.{key}": value for key, value in keys.items()}
    return {"model": Shape(Header({"general.architecture": "gemma3", **metadata}, tensors))}


@pytest.mark.parametrize(
    ("candidate", "private", "gpus", "fits"),
    [
        (INCUMBENT, 2, (), True),
        (INCUMBENT, 12, (), False),
        (NEW_MODEL, 2, (), False),
        (INCUMBENT, 2, (Gpu("card", "8.6", 12, 5, 0),), True),
        (INCUMBENT, 2, (Gpu("card", "8.6", 12, 7, 0),), False),
    ],
    ids=["mapped weights are shared", "repacked ones are not", "nor is another model", "half a card", "most of a card"],
)
def test_with_8_to_spare(candidate, private, gpus, fits):
    assert has_room(own_weights(candidate, INCUMBENT), {"RssAnon": private}, 8, gpus) == fits


def apu(carve_out, used, borrowed):
    return Gpu("APU", "gfx1151", carve_out, used, 0, "AMD", integrated=True, borrowable=200 * GIB, borrowed=borrowed)


@pytest.mark.parametrize(("borrowed", "fits"), [(70, False), (20, True)])
def test_weights_that_built_in_graphics_keep_in_the_systems_memory_count(borrowed, fits):
    assert has_room(0, {"RssAnon": GIB}, 50 * GIB, (apu(GIB // 2, GIB // 8, borrowed * GIB),)) == fits


@pytest.mark.parametrize(("carve_out", "fits"), [(96, True), (8, False)])
def test_memory_that_is_set_aside_for_built_in_graphics_holds_a_model(make_host, carve_out, fits):
    host, engine = make_host(), EngineSpec(backend="vulkan")
    host.facts = replace(host.facts, memory=Memory(31 * GIB, 30 * GIB), gpus=(apu(carve_out * GIB, 0, 0),))
    demand = MemoryDemand(ServerSpec(model=(), context=4096), engine, shapes({"blk.0.ffn": 59 * GIB}))
    assert (room_for(host, engine, []).ram_left_by(demand) > 0) == fits


def test_the_logits_that_ik_reserves_take_room_on_a_card_and_none_in_ram():
    """For Gemma 3's vocabulary, its log gives a compute buffer of 519.5 MiB at a `ubatch` of 512."""

    def demand(engine, ubatch):
        shape = shapes({"blk.0.ffn": 9 * GIB})["model"]
        shape = Shape(replace(shape.header, lengths={"token_embd.weight": (3840, 262144)}))
        server = ServerSpec(model=(), context=4096, ubatch=ubatch)
        return MemoryDemand(server, EngineSpec(name=engine, backend="cuda"), {"model": shape})

    card, large = Room(32 * GIB, 12 * GIB), demand("ik_llama.cpp", 4096)
    assert demand("ik_llama.cpp", 512).needs.untouched == 512 << 20
    assert card.placement(large).gpu_layers < 30 < card.placement(demand("llama.cpp", 4096)).gpu_layers
    assert 10 * GIB < card.vram_taken_by(large) <= 11 * GIB
    assert Room(32 * GIB, 0).ram_left_by(large) > 22 * GIB


def test_checkpoints_are_counted_and_held_to_the_memory_that_is_left(make_host):
    def demand(**settings):
        window = {"attention.sliding_window": 1024, "embedding_length": 4096, "attention.head_count_kv": 16}
        return MemoryDemand(ServerSpec(model=(), context=8192, **settings), EngineSpec(), shapes({}, **window))

    def limit_with(gibibytes):
        return with_bounded_caches(make_host(), Room(gibibytes * GIB, 0), demand()).checkpoints

    # 25 of the 30 layers slide: K and V of 16 heads of 128, in 16 bits, for the window of each of 4 slots.
    one_each = 25 * 2 * 16 * 128 * 2 * 1024 * 4
    assert demand(checkpoints=32).needs.total - demand(checkpoints=0).needs.total == 32 * one_each
    assert (limit_with(16), limit_with(256)) == (4, None)


@pytest.mark.parametrize(("gibibytes", "counted"), [(27, 0), (3, 3)])
def test_a_large_lookup_table_is_not_counted_even_when_the_model_is_locked(gibibytes, counted):
    table = shapes({"per_layer_token_embd.weight": gibibytes * GIB})
    assert MemoryDemand(ServerSpec(model=(), load_mode="mlock"), EngineSpec(), table).needs.weights == counted * GIB


@pytest.mark.parametrize(
    ("changes", "same_model", "fits"),
    [({}, True, True), ({}, False, False), ({"repack": True}, True, False), ({"load_mode": "none"}, True, False)],
    ids=["mapped weights are shared", "another model is not", "nor are repacked ones", "nor unmapped ones"],
)
def test_a_short_trial_fits_where_it_shares_the_weights(make_host, monkeypatch, changes, same_model, fits):
    monkeypatch.setattr(copies, "memory_of", lambda host, name: {"RssFile": 7 * GIB, "RssAnon": 4 * GIB})
    monkeypatch.setattr(copies, "spare_memory", lambda host: 4 * GIB)
    settings = ServerSpec(model=(), context=4096, **changes)
    trial = MemoryDemand(settings, EngineSpec(name="ik_llama.cpp"), shapes({"blk.0.ffn": 7 * GIB}))
    assert copies.trials_fit(make_host(), "chat", [trial], same_model) == fits
