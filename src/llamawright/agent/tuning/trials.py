"""Starting and stopping a search's servers, within the downtime that it may cause."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from ..engines import engine_named
from ..engines.engine import REQUEST_SETTINGS
from ..errors import Inconclusive
from ..gate.trial import on_trial
from ..gate.turns import OutOfDowntime, Turns
from ..measure.client import Client
from ..store.records import Values, applied
from .idle_period import IdlePeriod
from .setups import Setups


class Trials:
    """A server whose drafts a request can change stays up for the next trial run."""

    def __init__(self, setups: Setups, may_stop: bool, idle_period: IdlePeriod | None) -> None:
        self.host = setups.host
        self.setups = setups
        self.turns = Turns(
            self.host, setups.base.name, idle_period.backoff.downtime if idle_period else 0
        )
        self._may_stop = may_stop
        self._idle_period = idle_period
        self._running = ExitStack()
        self._kept: tuple[str, Client] | None = None  # with what it is but for its drafts
        self._started_with: Values = {}

    @contextmanager
    def session(self) -> Iterator[None]:
        """Leave no trial running after the block."""
        with self._running:
            yield

    def by_request(self, values: Values) -> dict[str, object]:
        """Return what a request must say to get these drafts, if no restart is needed for them."""
        if self.setups.shape.recurrent_bytes:  # room to wind its state back is made at the start
            return {}
        wanted = self.setups.wanted(values)
        return engine_named(wanted.engine.name).drafts_by_request(wanted.settings)

    def can_reuse(self, values: Values) -> bool:
        """A request cannot take away a setting with which the server was started."""
        if self._kept is None or self._kept[0] != self._but_for_its_drafts(values):
            return False
        return all(key in values for key in REQUEST_SETTINGS if key in self._started_with)

    @contextmanager
    def started(self, values: Values, reusing: bool = False) -> Iterator[Client]:
        kept = self._kept if reusing else None
        self._kept = None
        if not kept:
            self._running.close()
            self._started_with = values
        with ExitStack() as running:
            running.push(self._running.pop_all())
            client = kept[1] if kept else running.enter_context(self._trial(values))
            yield client
            if self.by_request(values):
                self._kept = (self._but_for_its_drafts(values), client)
                self._running.push(running.pop_all())

    def _but_for_its_drafts(self, values: Values) -> str:
        return self.setups.identity(applied(values, dict.fromkeys(REQUEST_SETTINGS)))

    @contextmanager
    def _trial(self, values: Values) -> Iterator[Client]:
        generation = self.setups.on_trial(values)
        if self._idle_period:
            self._idle_period.require_the_window()
        if not self.setups.takes_a_turn(values):
            with on_trial(self.host, generation) as client:
                yield client
            return
        self._require_leave_to_stop()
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

    def _require_leave_to_stop(self) -> None:
        if self._idle_period:
            self._idle_period.require_leave_to_stop()
        elif not self._may_stop:
            cause = f"It does not fit in memory beside `{self.turns.name}`."
            raise Inconclusive(cause, "To stop the server for such trials, add --yes.")
