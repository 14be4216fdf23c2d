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
from llamawright.agent.tuning import comparing
from llamawright.agent.tuning.search import Search
from llamawright.agent.tuning.situation import Situation
from llamawright.agent.tuning.verdict import Verdict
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
    length_of_a_thought = 5  # as a multiple of the answer's

    def __init__(self, cost=usual_costs, noise=0.0, seed=0, engine=None, facts=FACTS, shape=DENSE, **settings):
        self.cost, self.noise, self.dice, self.facts, self.shape = cost, noise, random.Random(seed), facts, shape
        self.settings, self.engine = ServerSpec(model=(), **settings), engine or EngineSpec(name="auto")
        self.trial_runs, self.lossy, self.wrong, self.thinks = [], False, lambda now: False, False
        self.other_costs = {}  # by the built-in workload, where they are not the same
        self.slips = lambda now, index: False
        self.earlier = ()
        self.may_race_vulkan = False

    def situation(self, values):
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

    def run(self, entry, rival=None):
        now, timings = self.situation(entry.values), {}
        self.trial_runs.append((entry.label, entry.values, timings))
        if (cost := self.other_costs.get(entry.work.name, self.cost)(now)) is None:
            return TrialRun({}, 2, "it does not start")
        luck = self.dice.gauss(0, self.noise)
        thought = self.thinks and now.settings.reasoning != "off"
        for index in entry.block[1:]:
            seconds = 3 * cost * math.exp(luck + self.dice.gauss(0, self.noise))
            length = self.length_of_a_thought if thought and entry.work.whole_answers else 1
            right = not (self.wrong(now) or self.slips(now, index))
            timings[str(index)] = Timing(seconds / 5, seconds * length, 30, 40 * length, right, thought=thought)
            if rival and comparing.is_hopeless(entry.work, rival.timings, timings):
                break
        return TrialRun(timings, 5 + sum(each.total for each in timings.values()))

    def tune(self, start=None, budget=900, skip=(), accept=()):
        self.report = Report("chat", "parsing")
        search = Search(self, start or {}, budget, self.report, Notes())
        search.explore(skip)
        return Verdict(search, 10, accept).winner()

    def rows(self, finding):
        return [row.change for row in self.report.rows if row.finding == finding]
