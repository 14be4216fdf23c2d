"""Paired, interleaved speed samples of the server on trial against the one in service."""

import statistics
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from ..errors import Inconclusive
from ..host import Host
from ..measure import ratios, speed
from ..measure.client import Activity, BadAnswer, Client, NoAnswer
from ..measure.phases import Phase, SampleSize
from ..measure.ratios import Ratio
from ..servers import serving
from ..system.waiting import wait_until

SAMPLE_SECONDS = 0.2


@dataclass
class Tally:
    """Speeds in pairs, the challenger's and the incumbent's, and the ratio that each phase must reach."""

    floors: Mapping[Phase, float]
    pairs: dict[Phase, list[tuple[float, float]]] = field(default_factory=dict)

    def add(self, phase: Phase, challenger: float, incumbent: float) -> None:
        self.pairs.setdefault(phase, []).append((challenger, incumbent))

    def ratio(self, phase: Phase) -> Ratio:
        return ratios.estimate([challenger / incumbent for challenger, incumbent in self.pairs[phase]])

    def meets(self, phase: Phase) -> bool | None:
        return self.ratio(phase).meets(self.floors[phase]) if phase in self.pairs else None

    def lost(self) -> list[Phase]:
        return [phase for phase in self.floors if self.meets(phase) is False]

    def undecided(self) -> list[Phase]:
        return [] if self.lost() else [phase for phase in self.floors if self.meets(phase) is None]

    def speeds(self, side: int) -> dict[Phase, float]:
        return {phase: statistics.median(pair[side] for pair in pairs) for phase, pairs in self.pairs.items()}


class Sampler:
    """Takes samples, and throws away those that real traffic overlapped."""

    def __init__(self, host: Host, name: str, workload: SampleSize) -> None:
        self.host = host
        self.name = name
        self.workload = workload
        self.in_service = serving.running_clients(host)
        self.discarded = 0
        self._waits: dict[Phase, list[float]] = {}

    def shorten(self) -> None:
        """So that samples fit between the requests of a client that calls often."""
        self.workload = speed.halved(self.workload)

    def sample(self, phase: Phase, challenger: Client | None = None) -> float | None:
        """Of the challenger, or else of the incumbent."""
        value = self._undisturbed(phase, challenger)
        if not value:
            self.discarded += 1
            return None
        return value

    def _undisturbed(self, phase: Phase, challenger: Client | None) -> float | None:
        before = serving.activity(self.in_service)
        if any(each.busy for each in before.values()):
            wait_until(lambda: not any(each.busy for each in serving.activity(self.in_service).values()), 1)
            return None
        taken = speed.take(challenger, phase, self.workload) if challenger else self._of_incumbent(phase)
        after = serving.activity(self.in_service)
        for name, now in after.items():
            ours = int(name == self.name and not challenger)
            used = sum(old != new for old, new in zip(before[name].tasks, now.tasks, strict=False))
            if now.busy or used > ours:
                return None
        return None if not challenger and self._queued(phase, taken, after[self.name]) else taken.speed

    def _queued(self, phase: Phase, taken: speed.Sample, activity: Activity) -> bool:
        """With one slot, a request just ahead of ours leaves no trace there. It shows as time spent waiting."""
        recent = self._waits[phase] = [*self._waits.get(phase, [])[-2:], taken.waited]
        return len(activity.tasks) == 1 and taken.waited - min(recent) > max(0.02, taken.seconds / 10)

    def _of_incumbent(self, phase: Phase) -> speed.Sample:
        try:
            return speed.take(self.in_service[self.name], phase, self.workload)
        except (NoAnswer, BadAnswer) as error:
            raise Inconclusive(f"The incumbent stopped answering during the trial: {error.cause}") from None


def race(sampler: Sampler, challenger: Client, floors: Mapping[Phase, float]) -> Tally:
    tally, limit, started = Tally(floors), sampler.host.spec.gate.time_limit, time.monotonic()
    while phases := tally.undecided():
        fewest = min(len(tally.pairs.get(phase, ())) for phase in phases)
        # A machine too slow for the fewest pairs to fit in the limit could never be judged.
        if time.monotonic() - started > limit and (fewest >= ratios.FEWEST_PAIRS or sampler.discarded > fewest):
            break
        sampler.host.reporter.progress(f"comparing speeds: {fewest} pairs")
        for phase in phases:
            # Who goes first alternates, so that a drift in the machine favours neither.
            order = [challenger, None][:: -1 if len(tally.pairs.get(phase, ())) % 2 else 1]
            speeds = {side: sampler.sample(phase, side) or sampler.sample(phase, side) for side in order}
            ours, theirs = speeds[challenger], speeds[None]
            if ours and theirs:
                tally.add(phase, ours, theirs)
            else:
                sampler.shorten()
    return tally
