"""The search on a host like ironkeep, with room for one copy, in simulated time."""

from dataclasses import replace

import pytest

from llamawright.agent.hardware.resources import Cores, Memory
from llamawright.agent.measure.work import Timing
from llamawright.agent.spec import EngineSpec, GateSpec, ModelSource, WorkloadSpec
from llamawright.agent.store.codec import fingerprint
from llamawright.agent.tuning.idle_period import Paused
from tests.speed.machine import FACTS, GIB, Machine

PROMPT_SPEED, GENERATION_SPEED = 75, 15
LOAD_SECONDS = 15
TOKENS = {"parsing": (25, 37), "chat": (30, 96), "long-context": (2000, 60)}
IRONKEEP = replace(FACTS, cores=Cores(8, 8, 1), memory=Memory(16 * GIB, 4 * GIB))


class Ironkeep(Machine):
    """Every trial stops the server. The machine's own speed is another in each idle period."""

    def __init__(self):
        draft = (ModelSource(source="/mtp.gguf"),)
        settings = {"draft": draft, "speculation": "mtp", "speculation_autotune": True, "context": 65536}
        engine = EngineSpec(name="ik_llama.cpp")
        super().__init__(self.true_cost, engine=engine, facts=IRONKEEP, flash_attention=True, **settings)
        self.journal, self.downtimes = {}, []

    @staticmethod
    def true_cost(now):
        return 0.6 if now.settings.lookup_first == "suffix" else 1

    def takes_a_turn(self, values):
        return True

    def run(self, round, is_enough):
        key = fingerprint(round.label, round.number, [self.identity(values) for values in round.sides])
        if key not in self.journal:
            runs = super().run(round, is_enough)
            seconds = [2 * LOAD_SECONDS + run.seconds for run in runs]
            if self.downtimes[-1] + sum(seconds) > GateSpec().max_downtime:
                raise Paused("out of downtime")
            self.downtimes[-1] += sum(seconds)
            self.journal[key] = runs
        return self.journal[key]

    def timing(self, round, now, index, factor, seen):
        drift = (1, 0.7, 1.2)[len(self.downtimes) % 3]
        read, written = TOKENS[round.work.name]
        first = drift * read / PROMPT_SPEED
        return Timing(first, first + drift * self.cost(now) * written / GENERATION_SPEED, read, written, right=True)

    def tune_itself(self):
        start = {}
        while len(self.downtimes) < 30:  # nights, after which a journal is too old
            self.downtimes.append(0)
            try:
                return self.tune(start, None, WorkloadSpec(requests="parsing").skip) or start
            except Paused:
                if self.served and not start:
                    self.first_served_in, self.first_report, start = (
                        len(self.downtimes),
                        self.earlier_report,
                        self.served[0],
                    )
        raise AssertionError("the search never ended")


def test_every_lever_is_tried_within_the_limit_and_drift_between_idle_periods_fools_nobody():
    host = Ironkeep()
    found = host.tune_itself()
    assert found.keys() == {"lookup_first", "ngram_lookup", "lookup_length"} and found["lookup_first"] == "suffix"
    assert host.rows("not tried") == [] and host.rows("suggested") == []
    tried = {row.lever for row in host.first_report.rows + host.report.rows}
    assert tried >= {"engine", "speculation", "first-stage", "draft-length", "drafting", "corpus", "repack"}
    assert tried >= {"memory", "threads", "flash-attention", "batch"}
    assert host.first_served_in <= 3 and 1 < len(host.downtimes) <= 12 and max(host.downtimes) <= 600
    assert host.first_report.speedup.value == pytest.approx(1.54, abs=0.01)
