"""The trial that a candidate must pass: it loads, is right, and is not slower."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import replace

from ..errors import Failure, Inconclusive, Unfit
from ..history import Outcome
from ..host import Host
from ..measure import speed
from ..measure.checks import KNOWN_ANSWERS, USERS, Check, checks_for
from ..measure.client import BadAnswer, Client, NoAnswer
from ..state import PHASES, Generation, Phase, Record
from . import serving
from .race import SAMPLE_SECONDS, Tally, Track, race
from .trial import on_trial
from .turns import Turns, two_copies_fit


class Gate:
    def __init__(self, host: Host, name: str, candidate: Generation, outcome: Outcome) -> None:
        self.host = host
        self.name = name
        self.candidate = candidate
        self.outcome = outcome  # filled in as the trial goes, so that a rejection has its numbers too
        self.incumbent = host.state.incumbent(name)
        self.floor = 1 - host.spec.gate.tolerance / 100
        self.faults: dict[Check, str] = {}
        self.turns = Turns(host, name)

    def judge(self) -> dict[Phase, Record]:
        """Raises `Unfit` or `Inconclusive`. Otherwise returns the speed records as they stand once it serves."""
        try:
            if not self.incumbent or not self._incumbent_works():
                self._try_alone(on_trial(self.host, self.name, self.candidate), ask_incumbent=False)
            elif self._user_changed_it(self.incumbent):
                self._try_new_settings(self.incumbent)
            else:
                return self._try_new_build(self.incumbent)
            return {phase: Record(self.candidate.id) for phase in PHASES}
        finally:
            self.outcome.downtime += self.turns.downtime

    def _try_alone(self, trial: AbstractContextManager[Client], ask_incumbent: bool) -> None:
        with trial as client:
            self._examine(client)
            self.candidate.workload = speed.workload_for(client, SAMPLE_SECONDS)
            self.candidate.gate_speeds = self.outcome.speeds = speed.benchmark(client, self.candidate.workload)
        self._judge_answers(ask_incumbent)

    def _try_new_settings(self, incumbent: Generation) -> None:
        """A slowdown that the user asked for only warns, so a few samples of each are enough."""
        if self._fits(self.candidate):
            self._try_alone(on_trial(self.host, self.name, self.candidate), ask_incumbent=True)
        else:
            self._try_alone(self.turns.in_place_of_incumbent(self.candidate), ask_incumbent=True)
        assert self.candidate.workload
        with suppress(NoAnswer, BadAnswer):
            before = speed.benchmark(serving.client_of(self.host, self.name, incumbent), self.candidate.workload)
            for phase, now in self.candidate.gate_speeds.items():
                if now < before[phase] * self.floor**2:
                    self._warn(
                        f"With the new settings, {phase} speed falls from {before[phase]:.1f} to {now:.1f} tokens/s."
                    )

    def _try_new_build(self, incumbent: Generation) -> dict[Phase, Record]:
        self.candidate.workload = incumbent.workload
        tally = self._compare(self.candidate, dict.fromkeys(PHASES, self.floor), self._examine)
        self._report(tally, incumbent)
        self._judge_speed(tally)
        return {phase: self._record_after(phase, tally.ratio(phase).value) for phase in PHASES}

    def _fits(self, challenger: Generation) -> bool:
        assert self.incumbent
        if not (fits := two_copies_fit(self.host, self.name, challenger, self.incumbent)):
            self.host.reporter.note("two copies do not fit in memory, so they take turns")
        return fits

    def _incumbent_works(self) -> bool:
        assert self.incumbent
        try:
            serving.revive(self.host, self.name)
            client = serving.client_of(self.host, self.name, self.incumbent)
            client.complete("Hello", 2)
        except Failure:
            self.host.reporter.note("the incumbent no longer runs, so being right is enough")
            return False
        return True

    def _compare(
        self, challenger: Generation, floors: Mapping[Phase, float], examine: Callable[[Client], None]
    ) -> Tally:
        host = self.host
        assert self.candidate.workload
        track = Track(host, self.name, self.candidate.workload)
        if self._fits(challenger):
            with on_trial(host, self.name, challenger) as client:
                examine(client)
                self._judge_answers(ask_incumbent=True)  # no time is spent on the speed of nonsense
                tally = race(track, client, floors)
        else:
            tally = self.turns.race(track, challenger, floors, examine, lambda: self._judge_answers(ask_incumbent=True))
        self.candidate.workload = track.workload
        self.outcome.discarded += track.discarded
        return tally

    def _examine(self, client: Client) -> None:
        checks = checks_for(self.host.spec.gate, self.name)
        for done, check in enumerate(checks):
            self.host.reporter.progress("checking answers", done, len(checks))
            if fault := check.fault(client):
                self.faults[check] = fault
            else:
                self.candidate.checks_passed.append(check.name)

    def _judge_answers(self, ask_incumbent: bool) -> None:
        faults, self.faults = self.faults, {}
        lost = {check: fault for check, fault in faults.items() if self._incumbent_passes(check, ask_incumbent)}
        knows_nothing = not any(name.startswith(KNOWN_ANSWERS) for name in self.candidate.checks_passed)
        if self.incumbent and self.incumbent.model.identity != self.candidate.model.identity:
            # Another model may be weaker by choice, but not senseless, nor wrong where the user cares.
            binding = (USERS, KNOWN_ANSWERS) if knows_nothing else (USERS,)
            for check in [check for check in lost if check.kind not in binding]:
                self._warn(f"The new model fails a check that the old one passed ({check.name}): {lost.pop(check)}.")
        if lost:
            lines = [f"{check.name}: {fault}" for check, fault in lost.items()]
            raise Unfit("\n".join(["The candidate is wrong where the incumbent is right.", *lines]))
        for check in (check for check in faults if check.kind == USERS):
            self._warn(f"Neither build passes {check.name}: {faults[check]}.")
        if knows_nothing and any(check.kind == KNOWN_ANSWERS for check in faults):
            self._warn("The model gets no known answer right, so later builds cannot be checked for nonsense.")

    def _incumbent_passes(self, check: Check, ask: bool) -> bool:
        if not self.incumbent:
            return False
        if ask:
            with suppress(NoAnswer):
                return check.fault(serving.client_of(self.host, self.name, self.incumbent)) is None
        return check.name in self.incumbent.checks_passed

    def _user_changed_it(self, incumbent: Generation) -> bool:
        def choices(generation: Generation) -> object:
            engine = generation.engine
            build = (generation.build.engine, engine.backend, engine.openblas, engine.cmake)
            return generation.settings, [model.identity for model in generation.models], build

        return choices(self.candidate) != choices(incumbent)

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

    def _judge_speed(self, tally: Tally) -> None:
        if lost := tally.lost():
            losses = " and ".join(f"{phase} speed is {tally.ratio(phase)}" for phase in lost)
            raise Unfit(f"The build got slower: its {losses} of the incumbent's, where {self.floor:.2f} is allowed.")
        if undecided := tally.undecided():
            raise Inconclusive(
                f"Time ran out before {' and '.join(undecided)} speed was clear; "
                f"{self.outcome.discarded} samples were discarded for overlapping real traffic.",
                "It will be tried again. A quieter `rebuild.window` or a longer `gate.time_limit` would help.",
            )

    def _record_after(self, phase: Phase, ratio: float) -> Record:
        """Losses that each pass must not add up, so the fastest generation so far stays the yardstick."""
        assert self.incumbent
        record = self.host.state.servers[self.name].records.get(phase, Record(self.incumbent.id))
        same_code = self.candidate.build.commit == self.incumbent.build.commit
        if record.standing * ratio < self.floor and not same_code:
            # A product of old estimates has gathered their errors, so it only calls for a new measurement.
            holder = self.host.state.generations[record.generation]
            try:
                lead = self._compare(holder, {phase: ratio / self.floor}, lambda client: None)
            except Unfit:
                return Record(self.candidate.id)  # the holder no longer runs here
            if phase not in lead.pairs:
                raise Inconclusive("Real traffic left no quiet time to measure in.")
            record = replace(record, standing=1 / lead.ratio(phase).value)
            if record.standing * ratio < self.floor:
                kind = Unfit if lead.meets(phase) else Inconclusive
                raise kind(
                    f"Small losses have added up: {phase} speed is {record.standing * ratio:.2f} "
                    f"of that of {holder.title}, where {self.floor:.2f} is allowed.",
                    "To accept that, raise `gate.tolerance`.",
                )
        standing = record.standing * ratio
        return Record(self.candidate.id) if standing >= 1 else replace(record, standing=standing)

    def _warn(self, text: str) -> None:
        self.outcome.warnings.append(text)
        self.host.reporter.warn(text)
