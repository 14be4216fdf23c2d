"""Measuring in turn, when the machine has no room for two copies."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager

from ..errors import Inconclusive
from ..host import Host
from ..launcher import slot_of
from ..measure.client import Client
from ..measure.phases import Phase
from ..measure.ratios import FEWEST_PAIRS
from ..servers import serving
from ..sizing.copies import two_copies_fit
from ..state import Generation
from ..system.alarm import Expired, alarm
from .race import Sampler, Tally
from .trial import on_trial

MOST_ROUNDS = 4
Block = dict[Phase, list[float]]


class Turns:
    """Keeps account of the incumbent's downtime, and brings it back whatever happens."""

    def __init__(self, host: Host, name: str, downtime: float = 0.0) -> None:
        self.host = host
        self.name = name
        self.downtime = downtime

    def race(
        self,
        sampler: Sampler,
        challenger: Generation,
        floors: Mapping[Phase, float],
        examine: Callable[[Client], None],
        once_back: Callable[[], None],
    ) -> Tally:
        """The incumbent is measured before and after. The two must agree, or the machine has drifted."""
        both, sides = Tally(floors), (Tally(floors), Tally(floors))
        # The size of a sample is settled first, since the turns must all use the same.
        for phase in (*floors, *floors):
            if not (sampler.sample(phase) or sampler.sample(phase)):
                sampler.shorten()
        before = self._block(sampler, floors)
        for round_number in range(MOST_ROUNDS):
            started = self.downtime
            with self.in_place_of_incumbent(challenger) as client:
                if round_number == 0:
                    examine(client)
                ours = self._block(sampler, floors, client)
            once_back()
            after = self._block(sampler, floors)
            for phase in floors:
                for speed, first, second in zip(ours[phase], before[phase], after[phase], strict=True):
                    sides[0].add(phase, speed, first)
                    sides[1].add(phase, speed, second)
                    both.add(phase, speed, math.sqrt(first * second))
            agreed = [phase for phase in floors if sides[0].meets(phase) == sides[1].meets(phase) == both.meets(phase)]
            if set(agreed) & set(both.lost()) or all(phase in agreed and both.meets(phase) for phase in floors):
                return both
            if self.downtime + (self.downtime - started) > self._allowance:
                break
            before = after
        if both.undecided():
            return both
        raise Inconclusive("The machine's own speed changed between the turns, so they cannot be compared.")

    def trial(self, challenger: Generation) -> AbstractContextManager[Client]:
        """Beside the incumbent, or else in its place."""
        if serving.is_running(self.host, self.name) and not two_copies_fit(
            self.host, self.name, challenger, self._incumbent
        ):
            return self.in_place_of_incumbent(challenger)
        return on_trial(self.host, challenger)

    @contextmanager
    def in_place_of_incumbent(self, challenger: Generation) -> Iterator[Client]:
        host, server = self.host, self.host.state.servers[self.name]
        incumbent = self._incumbent
        needed = self.downtime + 2 * incumbent.load_seconds + incumbent.exam_seconds
        if needed > host.spec.gate.max_downtime:  # no outage for a trial that cannot end in time
            raise Inconclusive(
                f"Two copies do not fit in memory, and taking turns needs over {needed:.0f} s of downtime.",
                f"Raise `gate.max_downtime`, to about {2 * needed + 60:.0f}s.",
            )
        if not serving.wait_for_idle(host, serving.client_of(incumbent)):
            raise Inconclusive("Two copies do not fit in memory, and the server was never idle.")
        server.paused = True
        host.save()
        stopped = time.monotonic()
        try:
            host.supervisor.stop(slot_of(self.name))
            with alarm(self._allowance - self.downtime), on_trial(host, challenger) as client:
                yield client
        except Expired:
            raise Inconclusive(
                f"The trial did not fit in {host.spec.gate.max_downtime} s of downtime.", "Raise `gate.max_downtime`."
            ) from None
        finally:
            host.reporter.progress("bringing the incumbent back")
            serving.revive(host, self.name)
            self.downtime += time.monotonic() - stopped
            server.paused = False
            host.save()

    @property
    def _allowance(self) -> float:
        """The limit, less the time that the incumbent needs to come back."""
        return self.host.spec.gate.max_downtime - self._incumbent.load_seconds

    @property
    def _incumbent(self) -> Generation:
        return self.host.state.incumbents()[self.name]

    def _block(self, sampler: Sampler, floors: Mapping[Phase, float], challenger: Client | None = None) -> Block:
        deadline = time.monotonic() + self.host.spec.gate.idle_wait + self.host.spec.gate.time_limit
        block: Block = {phase: [] for phase in floors}
        self.host.reporter.progress(f"measuring the {'candidate' if challenger else 'incumbent'} in its turn")
        # The first sample of each phase only warms the server up.
        while wanting := [phase for phase in floors if len(block[phase]) <= FEWEST_PAIRS]:
            if time.monotonic() > deadline:
                raise Inconclusive("Real traffic left no quiet time to measure in.")
            for phase in wanting:
                if speed := sampler.sample(phase, challenger):
                    block[phase].append(speed)
        return {phase: speeds[1:] for phase, speeds in block.items()}
