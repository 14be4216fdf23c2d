"""A run's bookkeeping: one verdict for each server, one line of history and one message."""

from collections.abc import Iterator
from contextlib import contextmanager

from .. import history
from ..errors import BadInput, Failure, Inconclusive, NotPromoted, Unfit, as_failure
from ..history import Outcome, Run
from ..host import Host
from ..state import LastRun, Verdict
from ..upkeep.notify import notify
from . import serving

VERDICTS: dict[type, Verdict] = {Unfit: "rejected", Inconclusive: "inconclusive"}


class Ledger:
    def __init__(self, host: Host, action: str, reasons: list[str]) -> None:
        self.host = host
        self.run = Run(action, reasons)
        self._failures: dict[str, Failure] = {}

    @contextmanager
    def entry(self, server: str) -> Iterator[Outcome]:
        """One server's failure does not keep the next from its turn."""
        outcome = Outcome(server)
        self.run.outcomes.append(outcome)
        try:
            yield outcome
        except Exception as error:
            failure = self._failures[server] = as_failure(error)
            outcome.verdict = VERDICTS.get(type(failure), "failed")
            outcome.cause, outcome.fix = failure.cause, failure.fix
        incumbent = self.host.state.incumbent(server)
        outcome.generation = incumbent.id if incumbent else None

    @property
    def went_well(self) -> bool:
        return not self._failures

    def close(self) -> Run:
        """Raises the worst failure, with the exit status that it deserves."""
        host, worst = self.host, self.run.worst
        host.state.last_run = LastRun(self.run.at, worst.verdict, worst.cause)
        try:
            host.save()
            history.append(host.layout.history, self.run)
        except OSError as error:
            host.reporter.warn(f"This run could not be recorded: {error}")
        notify(host, self.run)
        failure = self._failures.get(worst.server)
        if failure is None:
            return self.run
        incumbent = host.state.incumbent(worst.server)
        if worst.verdict != "failed" and incumbent and serving.is_running(host, worst.server):
            raise NotPromoted(f"{failure.cause}\n`{worst.server}` goes on serving {incumbent.title}.", failure.fix)
        raise (BadInput if isinstance(failure, BadInput) else Failure)(failure.cause, failure.fix)
