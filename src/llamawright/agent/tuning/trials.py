"""Starting and stopping a search's servers, within the downtime that it may cause."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ..errors import Inconclusive
from ..gate.trial import on_trial
from ..gate.turns import OutOfDowntime, Turns
from ..measure.client import Client
from ..servers import activity, loaded
from ..store.programs import TRIAL
from ..store.records import Values
from ..store.state import Generation
from .gaps import Gaps
from .idle_period import IN_USE, IdlePeriod, Paused
from .setups import Setups

IDLE_BEFORE_AN_UNLOAD = 120  # seconds


@dataclass(frozen=True)
class Trial:
    service: str
    client: Client
    pid: int | None
    is_a_turn: bool = False


class Trials:
    def __init__(self, setups: Setups, may_stop: bool, idle_period: IdlePeriod | None) -> None:
        self.host = setups.host
        self.setups = setups
        self.turns = Turns(
            self.host, setups.base.name, idle_period.backoff.downtime if idle_period else 0
        )
        self._may_stop = may_stop
        self._idle_period = idle_period

    @property
    def is_attended(self) -> bool:
        return self._idle_period is None

    def gaps(self, *trials: Trial) -> Gaps:
        is_a_turn = any(trial.is_a_turn for trial in trials)
        pids = [trial.pid for trial in trials if trial.pid]
        return Gaps(self.host, self._idle_period, pids, is_a_turn)

    @contextmanager
    def started(self, values: Values, service: str = TRIAL) -> Iterator[Trial]:
        """Only the first service can take the incumbent's place."""
        generation = self.setups.on_trial(values)
        is_a_turn = service == TRIAL and self.setups.takes_a_turn(values)
        if self._idle_period:
            self._idle_period.require_the_window()
            self._spare_the_models_in_use(generation)
        if is_a_turn:
            self._require_leave_to_stop()
        self.gaps().wait()
        running = self._turn(generation) if is_a_turn else on_trial(self.host, generation, service)
        with running as client:
            yield Trial(service, client, self.host.supervisor.pid(service), is_a_turn)

    @contextmanager
    def _turn(self, generation: Generation) -> Iterator[Client]:
        downtime_before = self.turns.downtime
        try:
            with self.turns.in_place_of_incumbent(generation, is_examined=False) as client:
                yield client
        except OutOfDowntime:
            if self._idle_period and downtime_before:  # it may fit in a whole allowance
                raise self._idle_period.out_of_downtime() from None
            raise
        finally:
            if self._idle_period:
                self._idle_period.note_downtime(self.turns.downtime)

    def _spare_the_models_in_use(self, generation: Generation) -> None:
        since = time.time() - IDLE_BEFORE_AN_UNLOAD
        in_the_way = loaded.plan_for(self.host, generation).unload
        if any(activity.last_use(self.host, name) > since for name in in_the_way):
            raise Paused(IN_USE)

    def _require_leave_to_stop(self) -> None:
        if self._idle_period:
            self._idle_period.require_leave_to_stop()
        elif not self._may_stop:
            cause = f"It does not fit in memory beside `{self.turns.name}`."
            raise Inconclusive(cause, "To stop the server for such trials, add --yes.")
