"""Taking turns: trying a challenger in the incumbent's place, where two copies do not fit."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace

from ..errors import Inconclusive
from ..host import Host
from ..measure.client import Client
from ..measure.phases import Phase
from ..measure.ratios import FEWEST_PAIRS
from ..measure.speed import TOKENS_PER_WORD
from ..servers import transitions
from ..servers.state import state_of
from ..sizing.copies import two_copies_fit
from ..store.state import Generation
from ..system.clock import Expired, alarm
from .race import UNRACED, NoQuietTime, Sampler
from .tally import Floors, Tally
from .trial import on_trial

MOST_ROUNDS = 4
Block = dict[Phase, list[float]]  # the samples of one turn


class OutOfDowntime(Inconclusive):
    """What is left of `gate.max_downtime` is too little for a trial in the server's place."""


def seconds_for_a_turn(generation: Generation) -> float:
    """A trial in its place takes two loads, an exam and the fewest samples."""
    return 2 * generation.load_seconds + generation.exam_seconds + _sampling_seconds(generation)


def too_long_a_turn(host: Host, generation: Generation, spent: float = 0) -> Inconclusive | None:
    """Say why a trial in the generation's place cannot end in time, if it cannot."""
    needed = spent + seconds_for_a_turn(generation)
    if needed <= host.spec.gate.max_downtime:
        return None
    return OutOfDowntime(
        f"Two copies do not fit in memory, and taking turns needs over {needed:.0f} s of downtime.",
        f"Raise `gate.max_downtime`, to about {2 * needed + 60:.0f}s.",
    )


def obstacle_to_a_rebuild(host: Host, name: str) -> Inconclusive | None:
    """Foresee that from the server as it runs now, before anything is compiled."""
    incumbent = host.state.incumbent(name)
    if incumbent is None or not state_of(host, name).runs:
        return None
    obstacle = too_long_a_turn(host, incumbent)
    return obstacle if obstacle and not two_copies_fit(host, name, incumbent) else None


def _sampling_seconds(generation: Generation) -> float:
    size = generation.workload
    if size is None:
        return 0
    tokens = {"prompt": size.prompt_words * TOKENS_PER_WORD, "generation": size.generated_tokens}
    one_of_each = sum(tokens[phase] / speed for phase, speed in generation.gate_speeds.items())
    return (FEWEST_PAIRS + 1) * one_of_each


class Turns:
    """Keeps account of the incumbent's downtime, and holds it within `gate.max_downtime`."""

    def __init__(self, host: Host, name: str, downtime: float = 0.0) -> None:
        self.host = host
        self.name = name
        self.downtime = downtime
        self._stopped_for_good_at: float | None = None

    def trial(
        self, challenger: Generation, is_examined: bool = True
    ) -> AbstractContextManager[Client]:
        """Run the challenger beside the incumbent, or else in its place."""
        has_rival = state_of(self.host, self.name).runs
        if not has_rival or two_copies_fit(self.host, self.name, challenger):
            return on_trial(self.host, challenger)
        return self.in_place_of_incumbent(challenger, is_examined)

    def race(
        self,
        sampler: Sampler,
        challenger: Generation,
        floors: Floors,
        examine: Callable[[Client], None],
        once_back: Callable[[], None],
    ) -> Tally:
        """Compare speeds in turns. `examine` gets the challenger once, during its first."""
        _settle_sample_size(sampler, floors)
        rounds = _Rounds(floors)
        before = self._block(sampler, floors)
        for round_number in range(MOST_ROUNDS):
            downtime_before = self.downtime
            is_first = round_number == 0
            with self.in_place_of_incumbent(challenger, is_examined=is_first) as client:
                if is_first:
                    examine(client)
                of_challenger = self._block(sampler, floors, client)
            if is_first:
                once_back()
            after = self._block(sampler, floors)
            rounds.add(of_challenger, before, after)
            if rounds.are_decisive():
                return rounds.against_both
            cost_of_a_round = self.downtime - downtime_before
            if self.downtime + cost_of_a_round > self._allowance:
                break
            before = after
        if rounds.against_both.undecided():
            return rounds.against_both
        raise Inconclusive(
            "The machine's own speed changed between the turns, so they cannot be compared."
        )

    @contextmanager
    def in_place_of_incumbent(self, challenger: Generation, is_examined: bool) -> Iterator[Client]:
        host = self.host
        self._require_time_for_a_turn(is_examined)
        consent = replace(host.consent, no_way_back=False)  # a turn is nothing without one
        with (
            transitions.ready_to_stop(host, self.name, consent),
            self._in_its_place(challenger) as client,
        ):
            yield client

    @contextmanager
    def _in_its_place(self, challenger: Generation) -> Iterator[Client]:
        host = self.host
        stopped_at = time.monotonic()
        try:
            # Outermost, so that no alarm cuts the incumbent's return short.
            with transitions.paused(host, self.name):
                seconds_left = self._allowance - self.downtime
                with alarm(seconds_left), on_trial(host, challenger) as client:
                    yield client
        except Expired:
            raise OutOfDowntime(
                f"The trial did not fit in {host.spec.gate.max_downtime} s of downtime.",
                "Raise `gate.max_downtime`.",
            ) from None
        finally:
            self.downtime += time.monotonic() - stopped_at

    def stop_for_good(self) -> None:
        """Stop an incumbent that may not start again. If nothing replaces it, recovery tries."""
        with transitions.ready_to_stop(self.host, self.name, self.host.consent):
            self._stopped_for_good_at = time.monotonic()
            transitions.pause(self.host, [self.name])

    def add_time_since_the_stop(self) -> None:
        if self._stopped_for_good_at is not None:
            self.downtime += time.monotonic() - self._stopped_for_good_at

    def _require_time_for_a_turn(self, is_examined: bool) -> None:
        """Begin no outage for a trial that cannot end in time."""
        incumbent = self._incumbent
        if not is_examined:
            incumbent = replace(incumbent, exam_seconds=0)
        if obstacle := too_long_a_turn(self.host, incumbent, self.downtime):
            raise obstacle

    @property
    def _allowance(self) -> float:
        """The limit, less the time that the incumbent needs to come back."""
        return self.host.spec.gate.max_downtime - self._incumbent.load_seconds

    @property
    def _incumbent(self) -> Generation:
        return self.host.state.incumbents()[self.name]

    def _block(self, sampler: Sampler, floors: Floors, challenger: Client | None = None) -> Block:
        limits = self.host.spec.gate
        deadline = time.monotonic() + limits.idle_wait + limits.time_limit
        block: Block = {phase: [] for phase in floors}
        whose_turn = "new version" if challenger else "old version"
        self.host.reporter.progress(f"measuring the {whose_turn} in its turn")
        # The first sample of each phase only warms the server up.
        while wanting := [phase for phase in floors if len(block[phase]) <= FEWEST_PAIRS]:
            if time.monotonic() > deadline:
                raise NoQuietTime("Real traffic left no quiet time to measure in.", UNRACED)
            for phase in wanting:
                if speed := sampler.sample(phase, challenger):
                    block[phase].append(speed)
        return {phase: speeds[1:] for phase, speeds in block.items()}


class _Rounds:
    """The challenger against the incumbent's turns before it, those after it, and their mean."""

    def __init__(self, floors: Floors) -> None:
        self._floors = floors
        self._against_before = Tally(floors)
        self._against_after = Tally(floors)
        self.against_both = Tally(floors)

    def add(self, challenger: Block, before: Block, after: Block) -> None:
        for phase in self._floors:
            samples = zip(challenger[phase], before[phase], after[phase], strict=True)
            for speed, earlier, later in samples:
                self._against_before.add(phase, speed, earlier)
                self._against_after.add(phase, speed, later)
                self.against_both.add(phase, speed, math.sqrt(earlier * later))

    def are_decisive(self) -> bool:
        """Whether one phase is lost or all are won."""
        verdicts = [self._agreed_verdict(phase) for phase in self._floors]
        return False in verdicts or all(verdicts)

    def _agreed_verdict(self, phase: Phase) -> bool | None:
        """Return None unless all three agree, since otherwise the machine has drifted."""
        tallies = (self._against_before, self._against_after, self.against_both)
        verdicts = {tally.meets(phase) for tally in tallies}
        return verdicts.pop() if len(verdicts) == 1 else None


def _settle_sample_size(sampler: Sampler, floors: Floors) -> None:
    """Shorten the samples now if traffic calls for it, since all turns must use the same size."""
    for phase in (*floors, *floors):
        if sampler.sample_with_a_retry(phase) is None:
            sampler.shorten()
