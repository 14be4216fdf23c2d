"""Comparing speeds side by side, by pairs of samples that no real request disturbed."""

import time
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from ..engines import engine_named, flags
from ..errors import Inconclusive
from ..host import Host
from ..measure import speed
from ..measure.client import Activity, BadAnswer, Client, NoAnswer
from ..measure.phases import Phase, SampleSize
from ..measure.ratios import FEWEST_PAIRS
from ..models.heads import with_its_speculation
from ..servers import activity, serving
from ..system.clock import wait_until
from .tally import Floors, Tally

SAMPLE_SECONDS = 0.2
WAITS_REMEMBERED = 3
LEAST_SIGN_OF_A_QUEUE = 0.02  # seconds
DISCARDS_BEFORE_HOLDING = 2
SECONDS_FOR_THE_WAITING = 0.1  # to get in between two holds
UNRACED = (
    "It will be tried again. A quieter `rebuild.window` or a longer `gate.time_limit` would help. "
    "To serve the build without knowing its speed, run `llamawright rebuild --unmeasured-speed`."
)


class NoQuietTime(Inconclusive):
    """Clients' requests kept the speeds from being compared."""


class Sampler:
    """Takes samples, and throws away those that real traffic overlapped."""

    def __init__(self, host: Host, name: str, size: SampleSize) -> None:
        self.host = host
        self.name = name
        self.size = size
        self.discarded = 0
        self._in_service = serving.running_clients(host)
        # What autotuning has learnt, or learns from our samples, would favour one side.
        incumbent = host.state.incumbents()[name]
        settings = flags.lifted(with_its_speculation(incumbent.settings, incumbent.models_by_role))
        self._steady_drafts = engine_named(incumbent.build.engine).steady_drafts(settings)
        self._waits: dict[Phase, deque[float]] = defaultdict(lambda: deque(maxlen=WAITS_REMEMBERED))

    def shorten(self) -> None:
        """Halve the samples, so that they fit between the requests of a client that calls often."""
        self.size = speed.halved(self.size)

    def sample(self, phase: Phase, challenger: Client | None = None) -> float | None:
        """Measure the challenger, or else the incumbent. Returns None for a sample thrown away."""
        with self._clients_kept_away():
            measured = self._undisturbed(phase, challenger)
        if not measured:
            self.discarded += 1
            return None
        return measured

    def sample_with_a_retry(self, phase: Phase, challenger: Client | None = None) -> float | None:
        measured = self.sample(phase, challenger)
        if measured is None:
            measured = self.sample(phase, challenger)
        return measured

    @contextmanager
    def _clients_kept_away(self) -> Iterator[None]:
        """Where they leave no quiet time, a door makes some: they wait for one sample."""
        incumbents = self.host.state.incumbents()
        held = [name for name in self._in_service if incumbents[name].settings.behind_door]
        if not held or self.discarded < DISCARDS_BEFORE_HOLDING:
            yield
            return
        with ExitStack() as stack:
            for name in held:
                stack.enter_context(activity.emptied(self.host, name, activity.BRIEF))
            yield
        time.sleep(SECONDS_FOR_THE_WAITING)

    def _undisturbed(self, phase: Phase, challenger: Client | None) -> float | None:
        before = activity.snapshot(self._in_service)
        if activity.any_is_busy(before):
            wait_until(lambda: not activity.any_is_busy(activity.snapshot(self._in_service)), 1)
            return None
        if challenger:
            taken = self._take(challenger, phase)
        else:
            taken = self._of_incumbent(phase)
        after = activity.snapshot(self._in_service)
        for name in after:
            our_requests = 1 if name == self.name and not challenger else 0
            if after[name].busy or _slots_used(before[name], after[name]) > our_requests:
                return None
        if not challenger and self._was_queued(phase, taken, after[self.name]):
            return None
        return taken.speed

    def _take(self, client: Client, phase: Phase) -> speed.Sample:
        try:
            return speed.take(client, phase, self.size, **self._steady_drafts)
        except BadAnswer:
            if not self._steady_drafts:
                raise
        taken = speed.take(client, phase, self.size)
        self._steady_drafts = {}
        self.host.reporter.warn("A build refuses a fixed draft length, so autotuning has its say.")
        return taken

    def _was_queued(self, phase: Phase, taken: speed.Sample, activity: Activity) -> bool:
        """Whether a request was just ahead of ours. With one slot, only our wait shows that."""
        recent = self._waits[phase]
        recent.append(taken.waited)
        extra_wait = taken.waited - min(recent)
        noticeable = max(LEAST_SIGN_OF_A_QUEUE, taken.seconds / 10)
        return len(activity.tasks) == 1 and extra_wait > noticeable

    def _of_incumbent(self, phase: Phase) -> speed.Sample:
        try:
            return self._take(self._in_service[self.name], phase)
        except (NoAnswer, BadAnswer) as error:
            cause = f"The old version stopped answering during the test: {error.cause}"
            raise Inconclusive(cause) from None


def _slots_used(before: Activity, after: Activity) -> int:
    return sum(1 for old, new in zip(before.tasks, after.tasks, strict=False) if old != new)


def race(sampler: Sampler, challenger: Client, floors: Floors) -> Tally:
    tally = Tally(floors)
    deadline = time.monotonic() + sampler.host.spec.gate.time_limit
    while phases := tally.undecided():
        fewest = min(tally.count(phase) for phase in phases)
        # A quiet machine that is too slow for the fewest pairs to fit in the limit gets longer.
        had_its_chance = fewest >= FEWEST_PAIRS
        is_disturbed = sampler.discarded > fewest
        if time.monotonic() > deadline and (had_its_chance or is_disturbed):
            break
        sampler.host.reporter.progress(f"comparing speeds: {fewest} pairs")
        for phase in phases:
            _take_pair(sampler, challenger, phase, tally)
    return tally


def _take_pair(sampler: Sampler, challenger: Client, phase: Phase, tally: Tally) -> None:
    # Who goes first alternates, so that a drift in the machine favours neither.
    if tally.count(phase) % 2 == 0:
        of_challenger = sampler.sample_with_a_retry(phase, challenger)
        of_incumbent = sampler.sample_with_a_retry(phase)
    else:
        of_incumbent = sampler.sample_with_a_retry(phase)
        of_challenger = sampler.sample_with_a_retry(phase, challenger)
    if of_challenger and of_incumbent:
        tally.add(phase, of_challenger, of_incumbent)
    else:
        sampler.shorten()
