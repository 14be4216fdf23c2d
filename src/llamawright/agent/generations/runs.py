"""A run's bookkeeping: one outcome for each attempt, one line of history and one message."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ..errors import BadInput, Failure, Inconclusive, NotPromoted, Unfit, as_failure
from ..host import Host
from ..notify import metrics
from ..notify.outbox import notify
from ..servers.state import state_of
from ..store import history, stored
from ..store.history import Outcome, Run
from ..store.state import LastRun, OpenRun, Verdict
from ..system.debug_log import log, log_failure
from . import garbage

UNDECIDED: tuple[Verdict, ...] = ("inconclusive", "failed")
NO_BEARING_ON_REBUILDS = ("tune",)  # actions whose failure must not delay the next one
CUT_SHORT = "The run was cut short: it was killed or cancelled, or the host went down."


class Recorder:
    """Gathers a run's outcomes, and then records and announces them."""

    def __init__(
        self, host: Host, action: str, reasons: list[str], unattended: bool = False
    ) -> None:
        self.host = host
        self._unattended = unattended
        self.run = Run(action, reasons)
        self._failures: dict[str, Failure] = {}

    @contextmanager
    def attempt(self, server: str) -> Iterator[Outcome]:
        """Work on one server. A failure becomes its outcome, so the next still gets its turn."""
        self.run.outcomes.append(Outcome(server))
        reasons = tuple(self.run.reasons)
        self.host.state.open_run = OpenRun(self.run.action, reasons, server, self._unattended)
        if len(self.run.outcomes) == 1:  # for the others, once there proves to be work to do
            note_the_attempt(self.host)
        try:
            yield self.run.outcomes[-1]
        except Exception as error:
            self._failures[server] = as_failure(error)
        self._end_attempt(self._failures.get(server))

    def next_attempt(self, failure: Failure | None) -> Outcome:
        """End the attempt that is under way, and begin another on the same server."""
        self._end_attempt(failure)
        server = self.run.outcomes[-1].server
        self.run.outcomes.append(Outcome(server))
        return self.run.outcomes[-1]

    @property
    def went_well(self) -> bool:
        return not self._failures

    def discard(self) -> None:
        """Leave no record, for work that has no verdict of its own."""
        self.host.state.open_run = None
        self.host.save()

    def record(self) -> None:
        """Write the run down, tidy up after it, and tell the owner."""
        host = self.host
        is_news = self._note_whether_stalled()
        host.state.last_run = self._as_last_run()
        host.state.open_run = None
        try:
            host.save()
            _add_to_history(host, self.run)
            garbage.collect(host, thorough=False)
            metrics.publish(host)
        except OSError as error:
            host.reporter.warn(f"This run could not be recorded and tidied up after: {error}")
        if is_news:
            notify(host, self.run)

    def close(self) -> Run:
        """Record the run, then raise its worst failure with the exit status that it deserves."""
        self.record()
        worst = self.run.worst
        failure = self._failures.get(worst.server)
        if failure is None:
            return self.run
        if worst.verdict != "failed" and state_of(self.host, worst.server).is_available:
            incumbent = self.host.state.incumbents()[worst.server]
            cause = f"{failure.cause}\n`{worst.server}` goes on serving {incumbent.title}."
            raise NotPromoted(cause, failure.fix) from failure
        if isinstance(failure, BadInput | NotPromoted):
            raise failure
        raise Failure(failure.cause, failure.fix) from failure

    def _end_attempt(self, failure: Failure | None) -> None:
        outcome = self.run.outcomes[-1]
        if failure:
            log_failure(f"the {self.run.action} of {outcome.server}", failure)
            outcome.verdict = _verdict_on(failure)
            outcome.cause = failure.cause
            outcome.fix = failure.fix
        if incumbent := self.host.state.incumbent(outcome.server):
            outcome.describe(incumbent)
        log.info("%s of %s: %s", self.run.action, outcome.server, outcome.verdict)

    def _note_whether_stalled(self) -> bool:
        """Return whether the owner should hear of this run: not if it fails as the last one did."""
        state = self.host.state
        verdicts = {outcome.verdict for outcome in self.run.final_outcomes}
        is_undecided = bool(verdicts & set(UNDECIDED))
        has_a_verdict = bool(verdicts - {*UNDECIDED, "unchanged"})
        is_a_repeat = self._unattended and state.stalled and is_undecided and not has_a_verdict
        if self.run.action == "rebuild":
            state.stalled = is_undecided and (self._unattended or state.stalled)
        return not is_a_repeat

    def _as_last_run(self) -> LastRun:
        worst = self.run.worst
        last = self.host.state.last_run
        setbacks = last.setbacks if last else 0
        undecided = last.undecided if last else ()
        if self.run.action not in NO_BEARING_ON_REBUILDS:
            setbacks = setbacks + 1 if worst.verdict in UNDECIDED else 0
            undecided = tuple(
                outcome.commit
                for outcome in self.run.outcomes
                if outcome.commit and outcome.verdict in UNDECIDED
            )
        return LastRun(self.run.at, worst.verdict, worst.cause, setbacks, undecided)


def note_the_attempt(host: Host) -> None:
    """Save which server the run is at, so that it is known should the run be killed."""
    with suppress(OSError):
        host.save()


def record_interruption(host: Host) -> None:
    """Give a run that was killed its line and its message."""
    if cut_short := host.state.open_run:
        recorder = Recorder(host, cut_short.action, list(cut_short.reasons), cut_short.unattended)
        with recorder.attempt(cut_short.server):
            raise Failure(CUT_SHORT)
        recorder.record()


def record_check(host: Host, reason: str, failure: Failure | None = None) -> None:
    """Record a check that began no rebuild, and that the owner should hear of all the same."""
    recorder = Recorder(host, "rebuild", [reason], unattended=True)
    for name in host.state.incumbents():
        with recorder.attempt(name):
            if failure:
                raise failure
    if recorder.run.outcomes:
        recorder.record()


def record_repair(host: Host, headline: str, cause: str) -> None:
    """Tell the owner of a fault in the host's own files that is already mended."""
    host.reporter.warn(cause)
    outcome = Outcome(server="", cause=cause)
    run = Run("watch", [headline], outcomes=[outcome], alert="state", headline=headline)
    with suppress(OSError):
        _add_to_history(host, run)
    notify(host, run)


def record_key_changes(host: Host, changes: list[str]) -> None:
    """The history says whose key changed, and when."""
    outcome = Outcome(server="", cause="; ".join(changes))
    with suppress(OSError):
        _add_to_history(host, Run("keys", changes, outcomes=[outcome], headline="keys changed"))


def record_removal(host: Host, name: str) -> None:
    headline = f"`{name}` was removed"
    with suppress(OSError):
        _add_to_history(
            host, Run("remove", [headline], outcomes=[Outcome(name)], headline=headline)
        )


def _add_to_history(host: Host, run: Run) -> None:
    stored.with_the_reserve(host.layout, lambda: history.append(host.layout.history, run))


def _verdict_on(failure: Failure) -> Verdict:
    if isinstance(failure, Unfit | NotPromoted):
        return "rejected"
    return "inconclusive" if isinstance(failure, Inconclusive) else "failed"
