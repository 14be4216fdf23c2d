"""The gate's harder cases."""

import math

import pytest

from llamawright.agent.gate.turns import seconds_for_a_turn
from llamawright.agent.store.layout import Layout
from llamawright.agent.store.state import load_state
from tests.lab import gguf
from tests.lab.controller import is_healthy

pytestmark = pytest.mark.slow


def test_small_losses_do_not_add_up_and_a_slower_machine_is_not_blamed_on_the_build(serving, upstream):
    serving.write(gate={"tolerance": 40}, rebuild={"keep": 1})
    upstream.commit(slow_generation=1.3)
    serving.run("rebuild")
    upstream.commit(slow_generation=1.3**2 * 1.12)
    assert "Small losses have added up" in serving.run("rebuild", expect=3).err
    serving.model.with_suffix(".gguf.slowdown").write_text("3.5")
    upstream.commit(slow_generation=1.3)
    serving.settle()
    serving.edit_state(lambda state: state["generations"]["2"].update(gate_speeds_busy=False))  # other tests run too
    assert "The machine got slower, not the build" in serving.run("rebuild").err
    serving.run("gc")
    assert len(list((serving.root / "builds").iterdir())) == 3  # serving, one to go back to, and the fastest


def test_with_room_for_one_copy_the_verdicts_are_the_same(serving, upstream):
    url = serving.server()["url"]
    serving.write(gate={"side_by_side": False})
    for fault, cause in [({"crash": True}, "crashed"), ({"garble": True}, "wrong"), ({"slow_generation": 2}, "slower")]:
        upstream.commit(**fault)
        assert cause in serving.run("rebuild", expect=3).err
        assert is_healthy(url)
    upstream.commit()
    (run,) = serving.run("rebuild", "--json").json["hosts"]["box"]["runs"]
    assert run["outcomes"][0]["verdict"] == "promoted" and run["outcomes"][0]["downtime"] > 0


def test_a_trial_that_outlasts_the_downtime_limit_is_cut_short(serving, upstream):
    limit = math.ceil(seconds_for_a_turn(load_state(Layout(serving.root)).generations["1"])) + 1
    serving.write(gate={"side_by_side": False, "max_downtime": limit})
    upstream.commit(hang=True)
    assert f"did not fit in {limit} s of downtime" in serving.run("rebuild", expect=3).err
    assert serving.status()["last_run"]["verdict"] == "inconclusive" and serving.server()["healthy"]
    pid = serving.server()["pid"]
    serving.edit_state(lambda state: state["generations"]["1"].update(load_seconds=300))
    assert "needs over 6" in serving.run("rebuild", expect=3).err  # and so is not begun
    assert serving.server()["pid"] == pid


def test_a_new_model_does_not_smuggle_in_a_slow_commit(serving, upstream):
    first = serving.server()
    upstream.commit(slow_generation=3)
    serving.model.touch()
    assert "The build got slower" in serving.run("rebuild", "--if-due", expect=3).err
    assert (serving.server()["commit"], serving.server()["generation"]) == (first["commit"], "2")
    assert serving.run("rebuild", "--if-due").err == ""


def test_a_candidate_is_held_only_to_what_the_incumbent_passes_and_a_rejection_is_remembered(local, upstream, tmp_path):
    checks = [
        {"prompt": "Who wrote Middlemarch?", "expect": "Eliot"},
        {"prompt": "The password is fig.", "expect": "fig"},
    ]
    local.write(gate={"checks": checks}, notify={"type": "command", "command": ["tee", "-a", tmp_path / "told"]})
    assert "Middlemarch" in local.run("provision").err
    upstream.commit(garble=True)
    local.age(days=40)
    rejected = local.run("rebuild", "--if-due", expect=3).err
    assert "The password is fig." in rejected and "Middlemarch" not in rejected
    assert local.run("rebuild", "--if-due").err == ""
    local.age(days=40)
    assert "rejected or rolled back before" in local.run("rebuild", "--if-due").err
    titles = (tmp_path / "told").read_text().split("box: ")[1:]
    assert [title.partition("\n")[0] for title in titles] == [
        "provision succeeded",
        "rebuild rejected",
        "rebuild changed nothing",
    ]
    assert len(local.history()) == 3


@pytest.mark.parametrize(
    ("template", "status", "said"),
    [("{{ tool_calls }}", 3, "gate.skip: [tool-call]"), ("{{ messages }}", 0, "improvised")],
)
def test_losing_tool_calls_counts_only_for_a_model_that_was_made_for_them(local, upstream, template, status, said):
    gguf.write(local.model, {"general.architecture": "llama", "tokenizer.chat_template": template}, {"a": (8,)})
    local.write(gate={"tolerance": 50})
    local.run("provision")
    upstream.commit(no_tools=True)
    assert said in local.run("rebuild", expect=status).err
