"""The trial that a candidate must pass: it loads, is right, and is not slower."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

from ..candidates.candidate import choices_of
from ..errors import Failure, Inconclusive, Slow, Unfit
from ..history import Outcome
from ..host import Host
from ..measure import speed
from ..measure.checks import checks_for
from ..measure.client import BadAnswer, Client, KeyRefused, NoAnswer
from ..measure.phases import Phase
from ..servers import serving
from ..services.supervisor import is_alive
from ..sizing.copies import two_copies_fit
from ..state import Generation, SpeedRecord
from .exam import Exam
from .race import SAMPLE_SECONDS, Sampler, Tally, race
from .trial import on_trial
from .turns import Turns

PATIENCE_SECONDS = 3


class Gate:
    def __init__(self, host: Host, rival: str, candidate: Generation, outcome: Outcome) -> None:
        """`rival` is the server that the candidate would replace: its own, unless that has been renamed."""
        self.host = host
        self.rival = rival
        self.candidate = candidate
        self.outcome = outcome  # filled in as the trial goes, so that a rejection has its numbers too
        self.incumbent = host.state.incumbent(rival)
        self.floor = 1 - host.spec.gate.tolerance / 100
        self.exam = Exam(checks_for(host.spec.gate, outcome.server, candidate.settings), candidate, host.reporter)
        self.turns = Turns(host, rival, outcome.downtime)
        self.in_service: Client | None = None
        self.phases = serving.client_of(candidate).phases

    def judge(self, against_record: bool = True) -> dict[Phase, SpeedRecord]:
        """Raises `Unfit` or `Inconclusive`. Otherwise returns the speed records as they stand once it serves."""
        incumbent, candidate = self.incumbent, self.candidate
        self.in_service = self._working(incumbent) if incumbent else None
        try:
            if incumbent and self.in_service and choices_of(candidate) == choices_of(incumbent):
                tally = self._try_new_build(incumbent)
                phases = self.phases if against_record else ()
                return {phase: self._record_after(incumbent, phase, tally.ratio(phase).value) for phase in phases}
            self._try_alone()
            return {phase: SpeedRecord(candidate.id) for phase in self.phases}
        finally:
            self.outcome.downtime = self.turns.downtime

    def _working(self, incumbent: Generation) -> Client | None:
        client = serving.client_of(incumbent)
        try:
            pid = serving.revive(self.host, self.rival)
        except Failure:
            self.host.reporter.note("the incumbent no longer runs, so being right is enough")
            return None
        try:
            _prove_patiently(client)
        except KeyRefused:
            raise Inconclusive("The server refuses the key in its key file.", "Restart it to load the key.") from None
        except Failure as failure:
            if is_alive(pid) and choices_of(self.candidate) == choices_of(incumbent):
                raise Inconclusive(
                    f"The incumbent is running, but does not answer, so no speed can be compared: {failure.cause}",
                    "It will be tried again. If the server goes on failing, restart it or roll back.",
                ) from None
            self.host.reporter.note("the incumbent no longer works, so being right is enough")
            return None
        return client

    def _try_alone(self) -> None:
        """With nothing to beat, or with settings whose cost is the user's to accept, a few samples are enough."""
        candidate = self.candidate
        with self.turns.trial(candidate) as client:
            self.exam.sit(client)
            workload = candidate.workload = speed.workload_for(client, SAMPLE_SECONDS)
            candidate.gate_speeds = self.outcome.speeds = speed.benchmark(client, workload)
        self._mark_exam()
        with suppress(NoAnswer, BadAnswer):
            for phase, before in speed.benchmark(self.in_service, workload).items() if self.in_service else ():
                if (now := candidate.gate_speeds.get(phase, before)) < before * self.floor**2:
                    self._warn(f"With the new settings, {phase} speed falls from {before:.1f} to {now:.1f} tokens/s.")

    def _try_new_build(self, incumbent: Generation) -> Tally:
        self.candidate.workload = incumbent.workload
        tally = self._compare(self.candidate, dict.fromkeys(self.phases, self.floor), self.exam.sit)
        self._report(tally, incumbent)
        if lost := tally.lost():
            losses = " and ".join(f"{phase} speed is {tally.ratio(phase)}" for phase in lost)
            raise Slow(f"The build got slower: its {losses} of the incumbent's, where {self.floor:.2f} is allowed.")
        if undecided := tally.undecided():
            raise Inconclusive(
                f"Time ran out before {' and '.join(undecided)} speed was clear; "
                f"{self.outcome.discarded} samples were discarded for overlapping real traffic.",
                "It will be tried again. A quieter `rebuild.window` or a longer `gate.time_limit` would help.",
            )
        return tally

    def _fits(self, challenger: Generation) -> bool:
        assert self.incumbent
        if not (fits := two_copies_fit(self.host, self.rival, challenger, self.incumbent)):
            self.host.reporter.note("two copies do not fit in memory, so they take turns")
        return fits

    def _compare(
        self, challenger: Generation, floors: Mapping[Phase, float], examine: Callable[[Client], None]
    ) -> Tally:
        assert self.candidate.workload
        sampler = Sampler(self.host, self.rival, self.candidate.workload)
        if self._fits(challenger):
            with on_trial(self.host, challenger) as client:
                examine(client)
                self._mark_exam()  # no time is spent on the speed of nonsense
                tally = race(sampler, client, floors)
        else:
            tally = self.turns.race(sampler, challenger, floors, examine, once_back=self._mark_exam)
        self.candidate.workload = sampler.workload
        self.outcome.discarded += sampler.discarded
        return tally

    def _mark_exam(self) -> None:
        self.exam.mark(self.incumbent, self.in_service, self._warn)

    def _report(self, tally: Tally, incumbent: Generation) -> None:
        self.candidate.gate_speeds = self.outcome.speeds = tally.speeds(0)
        self.outcome.ratios = {phase: tally.ratio(phase) for phase in tally.pairs}
        for phase, now in tally.speeds(1).items():
            self.host.reporter.note(f"{phase} speed against the incumbent: {tally.ratio(phase)}")
            then = incumbent.gate_speeds.get(phase, 0) if incumbent.workload == self.candidate.workload else 0
            if now < then * self.floor**2:  # two separate occasions, so twice the tolerance
                self._warn(
                    f"The machine got slower, not the build: the incumbent's own {phase} speed "
                    f"was {then:.1f} tokens/s when it was promoted, and is {now:.1f} now."
                )

    def _record_after(self, incumbent: Generation, phase: Phase, ratio: float) -> SpeedRecord:
        """Losses that each pass must not add up, so the fastest generation so far stays the yardstick."""
        record = self.host.state.servers[self.rival].records.get(phase, SpeedRecord(incumbent.id))
        if record.standing * ratio < self.floor and self.candidate.build.commit != incumbent.build.commit:
            # A product of old estimates has gathered their errors, so it only calls for a new measurement.
            holder = self.host.state.generations[record.generation]
            try:
                lead = self._compare(holder, {phase: ratio / self.floor}, lambda client: None)
            except Unfit:
                return SpeedRecord(self.candidate.id)  # the holder no longer runs here
            if phase not in lead.pairs:
                raise Inconclusive("Real traffic left no quiet time to measure in.")
            record = replace(record, standing=1 / lead.ratio(phase).value)
            if record.standing * ratio < self.floor:
                kind = Slow if lead.meets(phase) else Inconclusive
                raise kind(
                    f"Small losses have added up: {phase} speed is {record.standing * ratio:.2f} "
                    f"of that of {holder.title}, where {self.floor:.2f} is allowed.",
                    "To accept that, raise `gate.tolerance`.",
                )
        standing = record.standing * ratio
        return SpeedRecord(self.candidate.id) if standing >= 1 else replace(record, standing=standing)

    def _warn(self, text: str) -> None:
        self.outcome.warnings.append(text)
        self.host.reporter.warn(text)


def _prove_patiently(client: Client) -> None:
    """Have the server answer one request. An error may be a passing one, so it gets a few seconds."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not client.activity().busy:
        try:
            client.prove()
            return
        except (NoAnswer, BadAnswer):
            if time.monotonic() > deadline:
                raise
        time.sleep(0.5)
