"""A run's bookkeeping: one outcome for each attempt, one line of history and one message."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .. import history
from ..debug_log import log, log_failure
from ..errors import BadInput, Failure, Inconclusive, NotPromoted, Unfit, as_failure
from ..history import Outcome, Run
from ..host import Host
from ..servers import serving, transitions
from ..state import LastRun, OpenRun, Verdict
from ..upkeep import metrics
from ..upkeep.notify import notify
from . import garbage

UNDECIDED: tuple[Verdict, ...] = ("inconclusive", "failed")
NO_BEARING_ON_REBUILDS = ("tune", "recover")  # actions whose failure must not delay the next one


class Recorder:
    """Gathers a run's outcomes, and then records and announces them."""

    def __init__(self, host: Host, action: str, reasons: list[str]) -> None:
        self.host = host
        self.run = Run(action, reasons)
        self._failures: dict[str, Failure] = {}

    @contextmanager
    def attempt(self, server: str) -> Iterator[Outcome]:
        """Work on one server. A failure becomes its outcome, so the next still gets its turn."""
        self.run.outcomes.append(Outcome(server))
        self.host.state.open_run = OpenRun(self.run.action, tuple(self.run.reasons), server)
        with suppress(OSError):
            self.host.save()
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
        host.state.last_run = self._as_last_run()
        host.state.open_run = None
        try:
            host.save()
            history.append(host.layout.history, self.run)
            garbage.collect(host, thorough=False)
            metrics.publish(host)
        except OSError as error:
            host.reporter.warn(f"This run could not be recorded and tidied up after: {error}")
        notify(host, self.run)

    def close(self) -> Run:
        """Record the run, then raise its worst failure with the exit status that it deserves."""
        self.record()
        worst = self.run.worst
        failure = self._failures.get(worst.server)
        if failure is None:
            return self.run
        if worst.verdict != "failed" and serving.is_available(self.host, worst.server):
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
        if isinstance(failure, transitions.NotReady):
            transitions.mark_as_reported(self.host, outcome.server)
        if incumbent := self.host.state.incumbent(outcome.server):
            outcome.generation = incumbent.id
            outcome.build = incumbent.build.title
            outcome.model = incumbent.model.name
        log.info("%s of %s: %s", self.run.action, outcome.server, outcome.verdict)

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


def record_interruption(host: Host) -> None:
    """Give a run that was killed its line and its message."""
    if cut_short := host.state.open_run:
        cause = "The run was cut short: it was killed or cancelled, or the host went down."
        failures = {cut_short.server: Failure(cause)}
        _record_failures(host, cut_short.action, list(cut_short.reasons), failures)


def record_failed_starts(host: Host, failures: dict[str, Failure]) -> None:
    if failures:
        reason = "a server that was stopped did not come back"
        _record_failures(host, "recover", [reason], failures)


def record_comeback(host: Host, name: str) -> None:
    """Tell the owner that a server which was reported down is serving again."""
    recorder = Recorder(host, "recover", ["a server that was down has come back"])
    with recorder.attempt(name) as outcome:
        outcome.cause = "It is serving again."
    recorder.record()


def _record_failures(
    host: Host, action: str, reasons: list[str], failures: dict[str, Failure]
) -> None:
    recorder = Recorder(host, action, reasons)
    for server, failure in failures.items():
        with recorder.attempt(server):
            raise failure
    recorder.record()


def _verdict_on(failure: Failure) -> Verdict:
    if isinstance(failure, Unfit | NotPromoted):
        return "rejected"
    return "inconclusive" if isinstance(failure, Inconclusive) else "failed"
