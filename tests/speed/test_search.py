"""The search, on a simulated machine whose true speeds are known."""

import math
import random
from dataclasses import replace

import pytest

from llamawright.agent.candidates import overlay
from llamawright.agent.engines.defaults import with_defaults
from llamawright.agent.errors import Inconclusive
from llamawright.agent.hardware.facts import read_facts
from llamawright.agent.hardware.gpu import Gpu
from llamawright.agent.hardware.resources import Cores, Memory
from llamawright.agent.measure.work import Timing
from llamawright.agent.models.gguf import Header
from llamawright.agent.models.shape import Shape
from llamawright.agent.spec import EngineSpec, ServerSpec
from llamawright.agent.tuning import comparing
from llamawright.agent.tuning.levers import Situation
from llamawright.agent.tuning.search import Search
from llamawright.agent.tuning_records import Lap, Report
from llamawright.config.profiles import profile
from tests.lab.reporter import Notes

GIB = 1 << 30
FACTS = replace(read_facts(), cores=Cores(16, 8, 1), memory=Memory(64 * GIB, 60 * GIB), gpus=())
DENSE = Shape(Header({"general.architecture": "a", "a.block_count": 32}, {"blk.0.ffn": 4 * GIB}))
IK = {"engine.name": "ik_llama.cpp"}


def usual_costs(now):
    return (0.75 if now.is_ik else 1) * {None: 1, "none": 1, "ngram-mod": 0.8}.get(now.settings.speculation, 1.3)


class Machine:
    """Each start of a server has its own luck, and each request some more."""

    work = profile("parsing")

    def __init__(self, cost=usual_costs, noise=0.0, seed=0, engine=None, facts=FACTS, shape=DENSE, **settings):
        self.cost, self.noise, self.dice, self.facts, self.shape = cost, noise, random.Random(seed), facts, shape
        self.settings, self.engine = ServerSpec(model=(), **settings), engine or EngineSpec(name="auto")
        self.laps, self.lossy, self.wrong = [], False, lambda now: False

    def situation(self, values):
        settings, engine = overlay.laid_over(values, self.settings, self.engine)
        return Situation(with_defaults(settings, engine, self.facts, 0), engine, self.facts, self.shape, self.lossy)

    def identity(self, values):
        now = self.situation(values)
        return repr((now.settings, replace(now.engine, name=now.is_ik)))

    def is_users(self, key):
        return not overlay.is_unset(key, self.settings, self.engine)

    def downtime_left(self):
        return math.inf

    def divergence(self, reference, other):
        return 0.02

    def run(self, label, values, indexes, rival=None):
        now, timings = self.situation(values), {}
        self.laps.append((label, values, timings))
        if (cost := self.cost(now)) is None:
            return Lap({}, 2, "it does not start")
        luck = self.dice.gauss(0, self.noise)
        for index in indexes[1:]:
            seconds = 3 * cost * math.exp(luck + self.dice.gauss(0, self.noise))
            timings[str(index)] = Timing(seconds / 5, seconds, 30, 40, right=not self.wrong(now))
            if rival and comparing.is_hopeless(self.work, rival.timings, timings):
                break
        return Lap(timings, 5 + sum(each.total for each in timings.values()))

    def tune(self, start=None, budget=900, skip=()):
        self.report = Report("chat", "parsing")
        search = Search(self, start or {}, budget, self.report, Notes())
        search.explore(skip)
        return search.best if search.prove() else None

    def rows(self, finding):
        return [row.change for row in self.report.rows if row.finding == finding]


def test_it_finds_what_is_there_within_the_budget_and_proves_it_on_fresh_requests():
    machine = Machine()
    assert machine.tune() == IK | {"speculation": "ngram-mod", "ngram_lookup": 3, "draft_length": 4}
    assert machine.report.speedup.value == pytest.approx(1 / 0.6) and machine.report.seconds < 900
    searched, proved = (
        {index for label, _, timings in machine.laps if label.startswith("proof") == proof for index in timings}
        for proof in (False, True)
    )
    assert len(proved) >= 9 and not searched & proved
    assert [len(timings) for _, values, timings in machine.laps if values.get("speculation") == "ngram-simple"] == [1]


def test_in_noise_it_finds_real_gains_and_leaves_a_tuned_server_alone():
    best = Machine().tune()
    found = [Machine(noise=0.05, seed=seed).tune() or {} for seed in range(40)]
    assert sum(IK.items() <= values.items() for values in found) >= 38
    assert sum(Machine(noise=0.05, seed=seed).tune(best) is None for seed in range(40)) >= 38


def test_a_gain_that_needs_both_the_other_engine_and_speculation_is_found():
    machine = Machine(lambda now: 0.7 if now.is_ik and now.settings.speculation == "ngram-simple" else 1)
    assert machine.tune() == IK | {"speculation": "ngram-simple", "ngram_lookup": 2, "draft_length": 4}
    assert machine.tune(skip=["engine"]) is None


def test_no_lap_is_spent_on_what_the_engine_would_refuse():
    machine = Machine(engine=EngineSpec(name="ik_llama.cpp"), parallel=2)
    machine.tune()
    speculating = [values for _, values, _ in machine.laps if "speculation" in values]
    assert [values["engine.name"] for values in speculating] == ["llama.cpp"] and len(machine.rows("not tried")) == 2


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
    assert IK.items() <= machine.tune(budget=220).items()
    assert {"engine.lto": True} in machine.rows("not tried") and machine.report.seconds < 220
    with pytest.raises(Inconclusive, match=r"--budget leaves no room.*\nFix: Raise it to \d+m"):
        machine.tune(budget=60)


def test_a_winner_must_win_every_round_of_the_proof():
    class Fickle(Machine):
        def run(self, label, values, indexes, rival=None):
            gain = 0.95 if label.startswith("proof 3") else 1.4
            self.cost = lambda now: 1 / gain if now.is_ik else 1
            return super().run(label, values, indexes, rival)

    machine = Fickle()
    assert machine.tune(budget=3600) is None and "lost round 3" in machine.report.conclusion
    assert [len(timings) for label, _, timings in machine.laps if label.startswith("proof")] == [8] * 6
