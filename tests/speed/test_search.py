"""The search, on a simulated machine whose true speeds are known."""

import math
from dataclasses import replace
from functools import partial

import pytest

from llamawright.agent.errors import Inconclusive
from llamawright.agent.hardware.gpu import Gpu
from llamawright.agent.measure.profiles import profile
from llamawright.agent.measure.work import Timing
from llamawright.agent.models.gguf import Header
from llamawright.agent.models.shape import Shape
from llamawright.agent.spec import EngineSpec, ModelSource, WorkloadSpec
from llamawright.agent.store.records import Quantisation
from llamawright.agent.tuning import quantisations
from tests.speed.conftest import all_but
from tests.speed.machine import DENSE, FACTS, GIB, IK, METADATA, Machine, usual_costs

WITH_MTP = Shape(Header(METADATA | {"a.nextn_predict_layers": 3}, DENSE.header.tensors))


def seconds_in_the_budget(machine):
    counted = [runs for round, runs in machine.rounds if not round.label.startswith("the winner, on")]
    return sum(5 + sum(each.total for each in run.timings.values()) for runs in counted for run in runs)


def test_it_finds_what_is_there_within_the_budget_and_proves_it_on_fresh_requests():
    machine = Machine()
    assert machine.tune() == IK | {"speculation": "ngram-mod", "ngram_lookup": 3, "draft_length": 4}
    assert machine.report.speedup.value == pytest.approx(1 / 0.6) and machine.report.seconds < 900
    searched, proved = (
        {index for _, indexes in machine.timed(*words) for index in indexes}
        for words in (("engine", "speculation"), ("the proof",))
    )
    assert len(proved) >= 8 and not searched & proved


def test_clear_losers_get_few_samples_and_close_contenders_many():
    costs = {7: 1.6, 1: 0.88}
    machine = Machine(lambda now: costs.get(now.settings.draft_length, 1), noise=0.05)
    found = machine.tune(IK | {"speculation": "suffix", "draft_length": 3}, None, all_but("draft-length"))
    loser, contender = (sum(len(timed) for _, timed in machine.timed(f"draft_length {n}")) for n in costs)
    assert found["draft_length"] == 1 and 4 * loser < contender


def noisy_search(seed, gain):
    """Each request is a fifth out, and so is each start of a server."""
    machine = Machine(lambda now: 1 / gain if now.settings.flash_attention is False else 1, noise=0.2, seed=seed)
    machine.tune(budget=None, skip=WorkloadSpec(requests="parsing").skip)
    return machine


@pytest.mark.parametrize("seeds", [2, pytest.param(100, marks=pytest.mark.extended)])
def test_in_noise_of_a_fifth_it_keeps_no_idle_lever_and_finds_a_gain_of_15_percent(seeds):
    idle = [noisy_search(seed, 1) for seed in range(seeds)]
    assert min(len(machine.rows("no gain")) for machine in idle) >= 10
    assert sum(not (each.served or each.rows("kept") or each.rows("suggested")) for each in idle) >= 0.95 * seeds
    found = [noisy_search(seed, 1.15).served for seed in range(seeds)]
    assert sum(bool(served) and served[-1].get("flash_attention") is False for served in found) >= 0.95 * seeds


class Learning(Machine):
    """Its suffix tree gains nothing until it has seen four answers. It counts its guesses."""

    def timing(self, round, now, index, factor, seen):
        guesses = now.settings.looking_up == "suffix" and seen >= 4 and round.work.name == "parsing"
        drafted, accepted = self.guesses.get(now.settings.draft_length, (30, 24)) if guesses else (0, 0)
        total = factor * (0.2 + (39 - accepted + drafted / 5) / 40)
        return Timing(factor * 0.2, total, 30, 40, True, drafted=drafted, accepted=accepted)

    guesses = {7: (45, 24), 1: (15, 13)}  # noqa: RUF012


def test_the_usual_winner_is_tried_first_with_its_tree_taught_and_serves_before_the_rest_is_tried():
    machine = Learning(noise=0.05)
    assert machine.tune(budget=None)["speculation"] == "suffix"
    first = machine.report.rows[0]
    assert (IK | {"speculation": "suffix"}).items() <= first.change.items() and first.finding == "kept"
    labels = [round.label for round, _ in machine.rounds]
    assert labels.index("the proof") < min(at for at, label in enumerate(labels) if label.startswith("draft_length"))
    assert {"flash_attention": False} in machine.rows("no gain")


def test_a_search_that_served_twice_reports_the_gain_of_both_steps():
    machine = Learning()
    machine.tune(budget=None)
    assert [values["draft_length"] for values in machine.served] == [1, 3]
    assert machine.report.speedup.value == pytest.approx(1.175 / 0.725)


def test_counts_of_guesses_settle_in_four_requests_what_the_clock_could_not():
    machine = Learning(noise=0.4)
    assert machine.tune(IK | {"speculation": "suffix", "draft_length": 3}, None, all_but("draft-length")) is None
    assert [len(timed) for _, timed in machine.timed("draft_length 7")] == [4]  # more guesses, and no more taken


def test_a_host_set_up_for_chat_parses_fast_too_if_that_costs_chat_nothing():
    machine = Learning(noise=0.01)
    machine.work = profile("chat")
    assert machine.tune(budget=None)["speculation"] == "suffix" and machine.report.profiles["parsing"] > 1.4

    machine = Machine(lambda now: 1.1 if now.settings.speculating else 1)
    machine.work, machine.other_costs["parsing"] = profile("chat"), lambda now: 0.5 if now.settings.speculating else 1
    assert machine.tune(budget=None) is None


def test_a_small_gain_is_not_kept_if_it_costs_other_work_much():
    machine = Machine(lambda now: 1.05 if now.settings.speculating else 1)
    machine.work, machine.other_costs["parsing"] = profile("chat"), lambda now: 0.5 if now.settings.speculating else 1
    assert machine.tune(IK | {"speculation": "suffix"}, None, all_but("speculation")) is None
    assert "`parsing` 0.50 times" in {row.change["speculation"]: row.note for row in machine.report.rows}["none"]


def test_an_engine_that_only_reads_prompts_faster_is_kept():
    machine = Machine(lambda now: 1.2 if now.settings.speculating else 1)
    machine.work, machine.other_costs["long-context"] = profile("chat"), lambda now: 0.3 if now.is_ik else 1
    assert machine.tune(budget=None) == IK


def test_a_gain_that_needs_both_the_other_engine_and_speculation_is_found():
    machine = Machine(lambda now: 0.7 if now.settings.speculation == "suffix" else 1)
    assert (IK | {"speculation": "suffix"}).items() <= machine.tune().items()
    assert machine.tune(skip=["engine"]) is None


@pytest.mark.parametrize(("on_vulkan", "wins"), [(0.3, True), (1.5, False)])
def test_built_in_graphics_serve_only_if_they_win_the_race(on_vulkan, wins):
    machine = Machine(lambda now: usual_costs(now) * (on_vulkan if now.engine.backend == "vulkan" else 1))
    assert "engine.backend" not in machine.tune()
    machine.may_race_vulkan = True
    assert ("engine.backend" in machine.tune()) == wins
    raced = [machine.situation(values) for values, _ in machine.timed() if "engine.backend" in values]
    assert raced and not any(now.is_ik for now in raced)


def test_no_trial_run_is_spent_on_what_the_engine_would_refuse():
    machine = Machine(engine=EngineSpec(name="ik_llama.cpp"), parallel=2)
    machine.tune()
    speculating = [values for values, _ in machine.timed() if "speculation" in values]
    assert {values["engine.name"] for values in speculating} == {"llama.cpp"} and len(machine.rows("not tried")) == 3


def test_what_the_user_set_is_only_suggested():
    def cost(now):
        return usual_costs(now) * (0.7 if now.settings.threads == 8 else 1)

    machine = Machine(cost, engine=EngineSpec(name="llama.cpp"), threads=2, args=("-ub", "64"))
    assert set(machine.tune()) == {"speculation", "ngram_lookup", "draft_length"}
    assert IK in machine.rows("suggested") and {"threads": 8, "batch_threads": 2} in machine.rows("suggested")
    assert {row.note for row in machine.report.rows if row.lever == "batch"} == {"`args` has -ub"}


def test_a_lossy_lever_is_tried_only_on_request_and_never_kept():
    machine = Machine(lambda now: 0.7 if now.settings.cache_type_k == "q8_0" else 1)
    assert machine.tune() is None and not machine.rows("suggested")
    machine.lossy = True
    assert machine.tune() is None
    assert [(row.change["cache_type_k"], row.divergence) for row in machine.report.rows if row.divergence] == [
        ("q8_0", 0.02),
        ("q4_0", 0.02),
    ]


def test_a_faster_server_that_answers_wrongly_does_not_win():
    machine = Machine()
    machine.wrong = lambda now: now.is_ik
    assert machine.tune() is None and "answers wrong" in machine.report.conclusion


@pytest.mark.parametrize("all_wrong", [True, False])
def test_it_says_when_no_answer_was_right_on_either_server(all_wrong):
    machine = Machine()
    machine.wrong = lambda _: all_wrong
    assert machine.tune() and ("could not be compared" in machine.report.conclusion) == all_wrong


def test_experts_move_to_the_gpu_until_it_is_full():
    def cost(now):
        on_cpu = 32 if now.settings.cpu_moe_layers is None else now.settings.cpu_moe_layers
        return None if on_cpu < 18 else on_cpu / 32

    experts = Shape(Header(DENSE.header.metadata, {"blk.0.attn": 2 * GIB, "blk.0.ffn_exps": 24 * GIB}))
    facts = replace(FACTS, gpus=(Gpu("card", "8.6", 12 * GIB, 0, 0),))
    machine = Machine(cost, engine=EngineSpec(backend="cuda"), facts=facts, shape=experts)
    assert machine.tune() == {"cpu_moe_layers": 18}
    assert machine.rows("failed") == [{"cpu_moe_layers": 16}]


def test_a_short_budget_goes_to_the_largest_gains_and_one_too_short_says_what_it_needs():
    machine = Machine()
    assert IK.items() <= machine.tune(budget=300).items()
    assert {"engine.lto": True} in machine.rows("not tried") and seconds_in_the_budget(machine) < 300
    with pytest.raises(Inconclusive, match=r"--budget leaves no room.*\nFix: Raise it to \d+m"):
        machine.tune(budget=5)


def test_a_winner_must_win_again_on_fresh_requests():
    class Fickle(Machine):
        def run(self, round, is_enough):
            self.cost = lambda now: 0.7 if now.is_ik and round.label != "the proof" else 1
            return super().run(round, is_enough)

    machine = Fickle()
    assert machine.tune() is None and "on fresh requests the best find was 1.00" in machine.report.conclusion


def test_the_corpus_is_made_from_requests_that_are_never_timed():
    machine = Machine(
        lambda now: (0.7 if now.settings.looking_up == "suffix" else 1) * (0.7 if now.settings.suffix_corpus else 1)
    )
    assert machine.tune(budget=None)["suffix_corpus"] == "/answers.json"
    assert max(index for _, timed in machine.timed() for index in timed) < 48  # of 64


def test_a_lookup_goes_before_mtp_and_its_own_options_are_tried():
    def cost(now):
        settings = now.settings
        gains = [settings.speculation == "mtp", settings.looking_up == "suffix" and settings.drafts_with_a_model]
        return 0.7 ** sum([*gains, settings.mtp_heads == 3, settings.draft_p_min == 0.6])

    found = Machine(cost, engine=EngineSpec(name="ik_llama.cpp"), shape=WITH_MTP).tune(budget=None)
    assert found.items() >= {"speculation": "mtp", "lookup_first": "suffix", "mtp_heads": 3, "draft_p_min": 0.6}.items()


@pytest.mark.parametrize(
    ("engine", "slots"),
    [("llama.cpp", {"parallel": 8, "unified_kv": True}), ("ik_llama.cpp", {"parallel": 8, "context": 65536})],
)
def test_requests_that_arrive_together_get_slots_and_lose_no_context(engine, slots):
    def cost(now):
        return (0.8 if now.settings.looking_up else 1) * (0.5 if now.settings.parallel == 8 else 1)

    machine = Machine(cost, engine=EngineSpec(name=engine))
    machine.work = replace(machine.work, at_once=8)
    found = machine.tune(budget=9000)
    assert found.items() >= slots.items() and ("speculation" in found) == (engine == "llama.cpp")
    assert machine.report.speedup.pairs == 4  # a batch is one sample
    assert "parallel" not in (Machine(cost).tune() or {})


def test_slots_that_need_more_context_than_the_owner_set_are_only_suggested():
    machine = Machine(
        lambda now: 0.5 if now.settings.parallel else 1, engine=EngineSpec(name="ik_llama.cpp"), context=4096
    )
    machine.work = replace(machine.work, at_once=4)
    assert machine.tune() is None and {"parallel": 4, "context": 16384} in machine.rows("suggested")


@pytest.mark.parametrize(("needs_the_thought", "finding"), [(False, "suggested"), (True, "no gain")])
def test_not_thinking_is_suggested_where_the_answers_stay_right(needs_the_thought, finding):
    machine = Machine(lambda now: 1)
    machine.thinks = True
    machine.wrong = lambda now: needs_the_thought and now.settings.reasoning == "off"
    assert machine.tune(budget=None) is None
    (row,) = [row for row in machine.report.rows if row.lever == "thinking"]
    assert (row.finding, row.speedup) == (finding, pytest.approx(5))


def test_what_won_before_is_tried_first():
    machine = Machine()
    machine.earlier = (IK | {"speculation": "ngram-mod", "ngram_lookup": 3, "draft_length": 4},)
    assert machine.tune(budget=200) == machine.earlier[0] and machine.report.rows[0].lever == "earlier"


def repacking_slows_long_prompts():
    machine = Machine(lambda now: (0.7 if now.is_ik else 1) * (0.8 if now.settings.repack else 1))
    machine.tune = partial(machine.tune, skip=["speculation"])
    machine.other_costs["long-context"] = lambda now: 1.6 if now.settings.repack else 1
    return machine


def test_a_winner_that_harms_other_work_gives_way_to_one_that_does_not():
    machine = repacking_slows_long_prompts()
    assert machine.tune() == IK | {"repack": False}
    assert machine.report.profiles == pytest.approx({"chat": 1 / 0.7, "long-context": 1})
    assert "`long-context` 0.62 times as fast" in machine.report.conclusion and IK in machine.rows("suggested")


def test_the_owner_may_accept_the_harm_and_is_told_of_it():
    machine = repacking_slows_long_prompts()
    assert machine.tune(accept=["long-context"]) == IK
    assert machine.report.effects == "On other work: `chat` 1.79 times as fast, `long-context` 0.62 times as fast."


@pytest.mark.parametrize(("gain", "serves"), [(1.9, True), (1.25, False)])
def test_only_a_large_gain_may_cost_other_work_a_fifth(gain, serves):
    machine = Machine(lambda now: 1 / gain if now.is_ik else 1)
    machine.other_costs["long-context"] = lambda now: 1.25 if now.is_ik else 1
    assert (machine.tune(budget=None, skip=all_but("engine")) == IK) == serves


def test_with_no_harmless_find_nothing_changes():
    machine = Machine()
    machine.other_costs["chat"] = lambda now: 2 if now.is_ik or now.settings.speculating else 1
    assert machine.tune() is None and "add chat to --accept" in machine.report.conclusion


def test_work_that_the_context_cannot_hold_is_named_and_not_timed():
    machine = Machine(context=1024)
    assert machine.tune() and machine.report.profiles["long-context"] is None


def test_a_draft_model_of_the_owners_keeps_its_kind_of_speculation():
    machine = Machine(draft=(ModelSource(source="/draft.gguf"),))
    assert "speculation" not in machine.tune()


def test_a_late_small_gain_that_harms_other_work_does_not_cost_the_large_ones():
    def cost(now):
        gains = {0.9: now.is_ik, 0.6: now.settings.looking_up == "suffix", 0.8: now.settings.flash_attention is False}
        return math.prod(factor for factor, applies in gains.items() if applies)

    machine = Machine(cost)
    machine.other_costs["long-context"] = lambda now: 1.8 if now.settings.flash_attention is False else 1
    found = machine.tune(budget=None)
    assert found["speculation"] == "suffix" and "flash_attention" not in found


def test_in_noise_harmless_winners_are_seldom_held_back_and_harmful_ones_seldom_pass():
    def adopted(loss, seed):
        machine = Machine(lambda now: 0.82 if now.is_ik else 1, noise=0.06, seed=seed)
        machine.other_costs["long-context"] = lambda now: 1 / loss if now.is_ik else 1
        return "engine.name" in (machine.tune(budget=None, skip=all_but("engine")) or {})

    assert sum(adopted(1, seed) for seed in range(40)) >= 37 and sum(adopted(0.75, seed) for seed in range(40)) <= 2


def test_one_unlucky_request_does_not_sink_a_real_gain():
    class Unlucky(Machine):
        def timing(self, round, now, index, factor, seen):
            is_unlucky = now.is_ik and round.number == 0 and seen == 1
            return super().timing(round, now, index, 3 if is_unlucky else 1, seen)

    assert Unlucky().tune(budget=None, skip=all_but("engine")) == IK


@pytest.mark.parametrize("request_number", [2, 25])  # one of the search's, and one of the proof's
def test_a_winner_that_newly_gets_one_answer_wrong_is_only_suggested_when_nobody_asked(request_number):
    machine = Machine()
    machine.slips = lambda now, index: now.is_ik and index == request_number
    assert machine.tune(budget=None, skip=all_but("engine")) == IK  # of a built-in workload, which nobody relies on
    machine.work = replace(machine.work, name="orders.jsonl")
    assert machine.tune(budget=None, skip=all_but("engine")) is None and machine.rows("suggested") == [IK]
    assert "1 answer(s) wrong" in machine.report.conclusion
    assert machine.tune(skip=all_but("engine")) == IK and "1 answer(s) wrong" in machine.report.conclusion


class SlowAtTimes(Machine):
    """No setting makes any difference, but something else has the machine while the reference answers."""

    def __init__(self, is_slow, **settings):
        super().__init__(**settings)
        self.is_slow = is_slow

    def run(self, round, is_enough):
        self.cost = lambda now: 1.6 if self.is_slow(round) and now is self.situation(round.sides[0]) else 1
        return super().run(round, is_enough)


@pytest.mark.parametrize("engine", ["auto", "llama.cpp"])
def test_nothing_is_suggested_that_does_not_win_on_fresh_requests(engine):
    machine = SlowAtTimes(lambda round: round.label.startswith("engine"), engine=EngineSpec(name=engine))
    machine.other_costs["chat"] = lambda now: 2 if now.is_ik else 1  # which makes a suggestion of a winner
    assert machine.tune(skip=all_but("engine")) is None and not machine.rows("suggested")


def test_not_thinking_is_not_suggested_for_one_slow_round():
    machine = SlowAtTimes(lambda round: round.number == 0)
    machine.thinks, machine.length_of_a_thought = True, 1
    machine.tune(budget=None, skip=all_but("thinking"))
    assert machine.rows("no gain") == [{"reasoning": "off"}]


def test_no_file_is_recommended_that_gets_fewer_answers_right():
    machine = Machine(lambda now: 0.5 if now.settings.model else 1)
    files = [Quantisation("Q8_0", {}), Quantisation("Q4_0", {"model": "/small.gguf"})]
    assert quantisations.measure(machine, {}, files) == "Q4_0"
    machine.slips = lambda now, index: bool(now.settings.model) and index == 2
    assert quantisations.measure(machine, {}, files) is None
