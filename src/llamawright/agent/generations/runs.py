"""A run's bookkeeping: one verdict for each server, one line of history and one message."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .. import history
from ..errors import BadInput, Failure, Inconclusive, NotPromoted, Unfit, as_failure
from ..history import Outcome, Run
from ..host import Host
from ..servers import serving
from ..state import LastRun, OpenRun, Verdict
from ..upkeep import metrics
from ..upkeep.notify import notify
from . import garbage

VERDICTS: dict[type, Verdict] = {Unfit: "rejected", NotPromoted: "rejected", Inconclusive: "inconclusive"}
UNDECIDED = ("inconclusive", "failed")


class Ledger:
    def __init__(self, host: Host, action: str, reasons: list[str]) -> None:
        self.host = host
        self.run = Run(action, reasons)
        self._failures: dict[str, Failure] = {}

    @contextmanager
    def entry(self, server: str) -> Iterator[Outcome]:
        """One server's failure does not keep the next from its turn."""
        host, outcome = self.host, Outcome(server)
        self.run.outcomes.append(outcome)
        host.state.open_run = OpenRun(self.run.action, tuple(self.run.reasons), server)
        with suppress(OSError):
            host.save()
        try:
            yield outcome
        except Exception as error:
            self._failures[server] = as_failure(error)
        self._end_attempt(self._failures.get(server))

    def next_attempt(self, failure: Failure | None) -> Outcome:
        """Within an entry: end the attempt that is under way, and begin another on the same server."""
        self._end_attempt(failure)
        self.run.outcomes.append(Outcome(self.run.outcomes[-1].server))
        return self.run.outcomes[-1]

    def _end_attempt(self, failure: Failure | None) -> None:
        outcome = self.run.outcomes[-1]
        if failure:
            outcome.verdict = next((word for kind, word in VERDICTS.items() if isinstance(failure, kind)), "failed")
            outcome.cause, outcome.fix = failure.cause, failure.fix
        incumbent = self.host.state.incumbent(outcome.server)
        if incumbent:
            outcome.generation, outcome.build, outcome.model = incumbent.id, incumbent.build.title, incumbent.model.name

    @property
    def went_well(self) -> bool:
        return not self._failures

    def discard(self) -> None:
        """For work that has no verdict of its own."""
        self.host.state.open_run = None
        self.host.save()

    def close(self) -> Run:
        """Raises the worst failure, with the exit status that it deserves."""
        host, worst = self.host, self.run.worst
        self._record()
        notify(host, self.run)
        failure = self._failures.get(worst.server)
        if failure is None:
            return self.run
        incumbent = host.state.incumbent(worst.server)
        if worst.verdict != "failed" and incumbent and serving.is_available(host, worst.server):
            raise NotPromoted(f"{failure.cause}\n`{worst.server}` goes on serving {incumbent.title}.", failure.fix)
        raise failure if isinstance(failure, BadInput | NotPromoted) else Failure(failure.cause, failure.fix)

    def _record(self) -> None:
        host, worst, last = self.host, self.run.worst, self.host.state.last_run
        undecided = tuple(each.commit for each in self.run.outcomes if each.commit and each.verdict in UNDECIDED)
        setbacks = (last.setbacks if last else 0) + 1 if worst.verdict in UNDECIDED else 0
        if self.run.action in ("tune", "recover"):  # it says nothing about whether rebuilds are going well
            setbacks, undecided = (last.setbacks, last.undecided) if last else (0, ())
        host.state.last_run = LastRun(self.run.at, worst.verdict, worst.cause, setbacks, undecided)
        try:
            self.discard()
            history.append(host.layout.history, self.run)
            garbage.collect(host, thorough=False)
            metrics.publish(host)
        except OSError as error:
            host.reporter.warn(f"This run could not be recorded and tidied up after: {error}")


def record_interruption(host: Host) -> None:
    """A run that was killed still gets its line and its message."""
    if cut_short := host.state.open_run:
        ledger = Ledger(host, cut_short.action, list(cut_short.reasons))
        with ledger.entry(cut_short.server):
            raise Failure("The run was cut short: it was killed or cancelled, or the host went down.")
        with suppress(Failure):
            ledger.close()


def record_failed_starts(host: Host, failures: dict[str, Failure]) -> None:
    ledger = Ledger(host, "recover", ["a server that was stopped for a job did not come back"])
    for name, failure in failures.items():
        with ledger.entry(name):
            raise failure
    if failures:
        with suppress(Failure):
            ledger.close()
