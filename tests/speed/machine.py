"""A simulated machine whose true speeds are known."""

import math
import random
from dataclasses import replace

from llamawright.agent.engines.defaults import with_defaults
from llamawright.agent.generations import overlay
from llamawright.agent.hardware.facts import read_facts
from llamawright.agent.hardware.resources import Cores, Memory
from llamawright.agent.measure.profiles import profile
from llamawright.agent.measure.work import Timing
from llamawright.agent.models.gguf import Header
from llamawright.agent.models.shape import Shape
from llamawright.agent.spec import EngineSpec, ServerSpec
from llamawright.agent.store.records import Report, TrialRun
from llamawright.agent.tuning.search import Search
from llamawright.agent.tuning.situation import Situation
from llamawright.agent.tuning.verdict import find_a_winner
from tests.lab.reporter import Notes

GIB = 1 << 30
FACTS = replace(read_facts(), cores=Cores(16, 8, 1), memory=Memory(64 * GIB, 60 * GIB), gpus=())
METADATA = {"general.architecture": "a", "a.block_count": 32, "a.context_length": 8192}
DENSE = Shape(Header(METADATA, {"blk.0.ffn": 4 * GIB}))
IK = {"engine.name": "ik_llama.cpp"}


def usual_costs(now):
    return (0.75 if now.is_ik else 1) * {None: 1, "none": 1, "ngram-mod": 0.8}.get(now.settings.speculation, 1.3)


class Machine:
    """Each start of a server has its own luck, and each request some more."""

    work = profile("parsing")
    share_of_luck = 1  # a start's noise, against a request's
    length_of_a_thought = 5  # as a multiple of the answer's

    def __init__(self, cost=usual_costs, noise=0.0, seed=0, engine=None, facts=FACTS, shape=DENSE, **settings):
        self.cost, self.noise, self.dice, self.facts, self.shape = cost, noise, random.Random(seed), facts, shape
        self.settings, self.engine = ServerSpec(model=(), **settings), engine or EngineSpec(name="auto")
        self.rounds, self.lossy, self.wrong, self.thinks = [], False, lambda now: False, False
        self.other_costs = {}  # by the built-in workload, where they are not the same
        self.slips = lambda now, index: False
        self.earlier, self._situations = (), {}
        self.may_race_vulkan = False

    def situation(self, values):
        if repr(values) not in self._situations:
            self._situations[repr(values)] = self._situation(values)
        return self._situations[repr(values)]

    def _situation(self, values):
        settings, engine = overlay.laid_over(values, self.settings, self.engine)
        settings = with_defaults(settings, engine, self.facts, 0)
        more = {"at_once": self.work.at_once, "corpus": "/answers.json", "earlier": self.earlier}
        return Situation(
            settings, engine, self.facts, self.shape, self.lossy, **more, may_race_vulkan=self.may_race_vulkan
        )

    def identity(self, values):
        now = self.situation(values)
        return repr((now.settings, replace(now.engine, name=now.is_ik)))

    def is_users(self, key):
        return not overlay.is_unset(key, self.settings, self.engine)

    def obstacle(self, values):
        return None

    def takes_a_turn(self, values):
        return False

    def downtime_left(self):
        return 600

    def divergence(self, reference, other):
        return 0.02

    def run(self, round, is_enough):
        runs = TrialRun({}, 0), TrialRun({}, 0)
        self.rounds.append((round, runs))
        sides = [self.situation(values) for values in round.sides]
        for side, now in enumerate(sides):
            if self.other_costs.get(round.work.name, self.cost)(now) is None:
                return tuple(TrialRun({}, 2, "it does not start" * (each == side)) for each in (0, 1))
        lucks = [self.dice.gauss(0, self.noise * self.share_of_luck) for _ in sides]
        for batch in (*round.lessons, *round.timed):
            for side, (now, luck, run) in enumerate(zip(sides, lucks, runs, strict=True)):
                if round.is_needed(side, batch, run.timings):
                    factor = math.exp(luck + self.dice.gauss(0, self.noise))
                    seen = len(run.timings)
                    run.timings.update({str(index): self.timing(round, now, index, factor, seen) for index in batch})
            if is_enough(runs):
                break
        return tuple(replace(run, seconds=5 + sum(each.total for each in run.timings.values())) for run in runs)

    def timing(self, round, now, index, factor, seen):
        """`seen` counts the requests that this start has answered."""
        seconds = factor * self.other_costs.get(round.work.name, self.cost)(now)
        thought = self.thinks and now.settings.reasoning != "off"
        length = self.length_of_a_thought if thought and round.work.whole_answers else 1
        right = not (self.wrong(now) or self.slips(now, index))
        return Timing(seconds / 5, seconds * length, 30, 40 * length, right, thought=thought)

    def tune(self, start=None, budget=900, skip=(), accept=()):
        """With no budget it is the host's own search, which serves a first gain and goes on from it."""
        self.served, earlier, self._situations = [], None, {}
        while True:
            self.report = Report("chat", self.work.name)
            search = Search(self, (self.served or [start or {}])[-1], budget, self.report, Notes(), skip)
            winner, goes_on = find_a_winner(search, 10, accept)
            self.served += [winner] if winner is not None else []
            self.report.adopted = winner is not None
            if earlier:
                self.report.follow(earlier)
            if not goes_on:
                return self.served[-1] if self.served else None
            earlier = self.earlier_report = self.report

    def timed(self, *labels):
        """The challenger's values and the requests that it was timed on, for each round with such a label."""
        return [
            (round.sides[1], [batch[0] for batch in round.timed if str(batch[0]) in runs[1].timings])
            for round, runs in self.rounds
            if round.label.startswith(labels or "")
        ]

    def rows(self, finding):
        return [row.change for row in self.report.rows if row.finding == finding]
