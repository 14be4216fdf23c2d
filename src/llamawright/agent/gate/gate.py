"""The trial that a candidate must pass: it loads, is right, and is not slower."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from ..errors import Inconclusive, Slow, Unfit
from ..host import Host
from ..measure import speed
from ..measure.client import BadAnswer, Client, NoAnswer
from ..measure.phases import Phase, SampleSize
from ..servers import serving, transitions
from ..servers.state import (
    state_of,
)
from ..sizing.copies import two_copies_fit
from ..store.history import Outcome
from ..store.state import Generation, SpeedRecord
from .answers import Answers
from .policy import Policy, Purpose
from .race import SAMPLE_SECONDS, UNRACED, NoQuietTime, Sampler, race
from .tally import Floors, Tally
from .trial import on_trial, working_client
from .turns import Turns

Records = dict[Phase, SpeedRecord]
INHERITED = (
    "checks_passed",
    "checks_answered",
    "exam_seconds",
    "workload",
    "gate_speeds",
    "gate_speeds_busy",
    "speeds",
    "speeds_busy",
)


class Gate:
    """One candidate's trial.

    `rival` is the server that it would replace: its own, unless that has been renamed. `outcome`
    is filled in as the trial goes, so that a rejection has its numbers too. `earlier_downtime` is
    what the run's earlier attempts have used of the limit.
    """

    def __init__(
        self,
        host: Host,
        rival: str,
        candidate: Generation,
        purpose: Purpose,
        outcome: Outcome,
        earlier_downtime: float = 0.0,
    ) -> None:
        self.host = host
        self.rival = rival
        self.candidate = candidate
        self.outcome = outcome
        self.incumbent = host.state.incumbent(rival)
        self.floor = 1 - host.spec.gate.tolerance / 100
        self.policy = Policy.of(purpose, self.incumbent, candidate)
        self.answers = Answers(host, candidate, self.incumbent, self.policy, outcome)
        self.turns = Turns(host, rival, earlier_downtime + outcome.downtime)
        self._earlier_downtime = earlier_downtime
        self.in_service: Client | None = None
        self.phases = serving.client_of(candidate).phases

    def judge(self, against_record: bool = True, computes_the_same: bool = False) -> Records:
        """Return the speed records as they stand once the candidate serves.

        Raises `Unfit` or `Inconclusive` if it may not. One that `computes_the_same` as the
        incumbent has only to load, and to answer once.
        """
        try:
            return self._judge(against_record, computes_the_same)
        finally:
            self.turns.add_time_since_the_stop()
            self.outcome.downtime = self.turns.downtime - self._earlier_downtime
            self.outcome.busy = self.candidate.gate_speeds_busy

    def _judge(self, against_record: bool, computes_the_same: bool) -> Records:
        incumbent = self.incumbent
        if incumbent:
            self.in_service = working_client(
                self.host, self.rival, needed_for_a_race=self.policy.races
            )
            self._make_way_if_allowed()
        if incumbent and computes_the_same:
            return self._try_briefly(incumbent)
        if not (incumbent and self.policy.races):
            self._try_alone()
            return {phase: SpeedRecord(self.candidate.id) for phase in self.phases}
        if not self.in_service:
            return self._without_a_race(incumbent, "the old version does not run")
        try:
            tally = self._try_new_build(incumbent)
        except NoQuietTime:
            if not self.host.consent.unmeasured_speed:
                raise
            return self._without_a_race(incumbent, "the server was never idle")
        if not against_record:
            return {}
        return {
            phase: self._record_after(incumbent, phase, tally.ratio(phase).value)
            for phase in self.phases
        }

    def _make_way_if_allowed(self) -> None:
        """Stop an incumbent that cannot take turns, where the owner has said to go ahead."""
        host = self.host
        if not host.consent.no_way_back or two_copies_fit(host, self.rival, self.candidate):
            return
        if state_of(host, self.rival).runs and not transitions.has_a_way_back(host, self.rival):
            self.turns.stop_for_good()
            self.in_service = None

    def _try_briefly(self, incumbent: Generation) -> Records:
        """All that the incumbent has proved holds for the candidate too."""
        candidate = self.candidate
        with self.turns.trial(candidate, is_examined=False) as client:
            self.answers.take_one(client)
        self._judge_answers()
        for proved in INHERITED:
            setattr(candidate, proved, getattr(incumbent, proved))
        records = {phase: self._record_of(incumbent, phase) for phase in self.phases}
        return {
            phase: SpeedRecord(candidate.id) if record.generation == incumbent.id else record
            for phase, record in records.items()
        }

    def _without_a_race(self, incumbent: Generation, why: str) -> Records:
        """Let being right be enough. The records stand, so that a later gate sees any loss."""
        self._try_alone(incumbent.workload)
        self._warn(f"Its speed could not be compared, since {why}.")
        records = {}
        for phase, now in self.candidate.gate_speeds.items():
            record = self._record_of(incumbent, phase)
            is_comparable = not (incumbent.gate_speeds_busy or self.candidate.gate_speeds_busy)
            then = incumbent.gate_speeds.get(phase, now) if is_comparable else now
            if self._is_clearly_slower(now, then):
                self._warn(f"Its {phase} speed is {now:.1f} tokens/s; the last was {then:.1f}.")
            records[phase] = replace(record, standing=record.standing * min(1, now / then))
        return records

    def _try_alone(self, size: SampleSize | None = None) -> None:
        """Take a few samples: there is nothing to beat, or the cost is the user's to accept."""
        with self.turns.trial(self.candidate) as client:
            self.answers.take(client)
            fitting = speed.workload_for(client, SAMPLE_SECONDS)  # which also warms it up
            size = size or fitting
            self.candidate.workload = size
            self._keep_speeds(speed.benchmark(client, size))
        self._judge_answers()
        if self.in_service:
            self._warn_of_slower_settings(self.in_service, size)

    def _warn_of_slower_settings(self, in_service: Client, size: SampleSize) -> None:
        try:
            of_incumbent = speed.benchmark(in_service, size)
        except (NoAnswer, BadAnswer):
            self._warn("Its speed could not be compared, since the old version stopped answering.")
            return
        for phase, before in of_incumbent.items():
            now = self.candidate.gate_speeds.get(phase, before)
            if self._is_clearly_slower(now, before):
                self._warn(
                    f"With the new settings, {phase} speed "
                    f"falls from {before:.1f} to {now:.1f} tokens/s."
                )

    def _try_new_build(self, incumbent: Generation) -> Tally:
        assert incumbent.workload and self.in_service
        self.candidate.workload = incumbent.workload
        with suppress(NoAnswer, BadAnswer):  # the race will say so
            self.candidate.workload = speed.filling_a_batch(self.in_service, incumbent.workload)
        floors = dict.fromkeys(self.phases, self.floor)
        tally = self._compare(self.candidate, floors, self.answers.take)
        self._report(tally, incumbent)
        if lost := tally.lost():
            losses = " and ".join(f"{phase} speed is {tally.ratio(phase)}" for phase in lost)
            raise Slow(
                f"The build got slower: its {losses} of the old build's, where {self.floor:.2f} "
                "is allowed."
            )
        if undecided := tally.undecided():
            raise NoQuietTime(
                f"Time ran out before {' and '.join(undecided)} speed was clear; "
                f"{self.outcome.discarded} samples were discarded for overlapping real traffic.",
                UNRACED,
            )
        return tally

    def _compare(
        self, challenger: Generation, floors: Floors, examine: Callable[[Client], None]
    ) -> Tally:
        """Measure the challenger against the incumbent: side by side, or else in turns."""
        assert self.candidate.workload
        sampler = Sampler(self.host, self.rival, self.candidate.workload)
        if two_copies_fit(self.host, self.rival, challenger):
            with on_trial(self.host, challenger) as client:
                examine(client)
                self._judge_answers()  # no time is spent on the speed of nonsense
                tally = race(sampler, client, floors)
        else:
            self.host.reporter.note("two copies do not fit in memory, so they take turns")
            tally = self.turns.race(sampler, challenger, floors, examine, self._judge_answers)
        self.candidate.workload = sampler.size
        self.outcome.discarded += sampler.discarded
        return tally

    def _judge_answers(self) -> None:
        self.answers.judge(self.in_service)

    def _keep_speeds(self, speeds: dict[Phase, float]) -> None:
        self.candidate.gate_speeds = speeds
        self.outcome.speeds = speeds

    def _report(self, tally: Tally, incumbent: Generation) -> None:
        self._keep_speeds(tally.challenger_speeds())
        self.outcome.ratios = {phase: tally.ratio(phase) for phase in tally.pairs}
        same_samples = incumbent.workload == self.candidate.workload
        is_a_yardstick = same_samples and not incumbent.gate_speeds_busy
        for phase, now in tally.incumbent_speeds().items():
            self.host.reporter.note(f"{phase} speed against the old version: {tally.ratio(phase)}")
            then = incumbent.gate_speeds.get(phase, 0)
            if is_a_yardstick and self._is_clearly_slower(now, then):
                self._warn(
                    f"The machine got slower, not the build: the old version's own {phase} speed "
                    f"was {then:.1f} tokens/s when it began to serve, and is {now:.1f} now."
                )

    def _is_clearly_slower(self, now: float, then: float) -> bool:
        """Compare speeds from separate occasions, which takes twice the tolerance."""
        return now < then * self.floor**2

    def _record_of(self, incumbent: Generation, phase: Phase) -> SpeedRecord:
        return self.host.state.servers[self.rival].records.get(phase, SpeedRecord(incumbent.id))

    def _record_after(self, incumbent: Generation, phase: Phase, ratio: float) -> SpeedRecord:
        """Hold the candidate to the fastest generation so far, so that losses do not add up."""
        record = self._record_of(incumbent, phase)
        is_a_new_commit = self.candidate.build.commit != incumbent.build.commit
        if is_a_new_commit and record.standing * ratio < self.floor:
            # A product of old estimates has gathered their errors, so measure before rejecting.
            remeasured = self._race_the_holder(record, phase, ratio)
            if remeasured is None:
                return SpeedRecord(self.candidate.id)
            record = remeasured
        standing = record.standing * ratio
        if standing >= 1:
            return SpeedRecord(self.candidate.id)
        return replace(record, standing=standing)

    def _race_the_holder(
        self, record: SpeedRecord, phase: Phase, ratio: float
    ) -> SpeedRecord | None:
        """Measure the record anew, and fail if it is too far ahead. None if it no longer runs."""
        holder = replace(self.host.state.generations[record.generation])  # a trial writes on it
        try:
            lead = self._compare(holder, {phase: ratio / self.floor}, examine=lambda client: None)
        except Unfit:
            self._warn(
                f"The best {phase} speed so far is forgotten, since {holder.title} no longer runs."
            )
            return None
        if phase not in lead.pairs:
            raise Inconclusive("Real traffic left no quiet time to measure in.")
        record = replace(record, standing=1 / lead.ratio(phase).value)
        if record.standing * ratio < self.floor:
            verdict = Slow if lead.meets(phase) else Inconclusive
            raise verdict(
                f"Small losses have added up: {phase} speed is {record.standing * ratio:.2f} "
                f"of that of {holder.title}, where {self.floor:.2f} is allowed.",
                "To accept that, raise `gate.tolerance`.",
            )
        return record

    def _warn(self, text: str) -> None:
        self.outcome.warnings.append(text)
        self.host.reporter.warn(text)
