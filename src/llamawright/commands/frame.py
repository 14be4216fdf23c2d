"""One run of a command, and the one place where failures become exit statuses."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from llamawright.agent.errors import BadInput, Failure, as_failure
from llamawright.agent.operations.operation import Planned, texts_of
from llamawright.agent.store import codec
from llamawright.agent.system import debug_log
from llamawright.config.host_file import HostFile
from llamawright.display.terminal import Terminal, with_hints
from llamawright.steps.session import Session

INTERRUPTED = 130


@dataclass
class Frame:
    """Where a command's output goes, and how it is to end. Among several hosts, each has one."""

    terminal: Terminal
    dry: bool
    json: bool
    document: dict[str, Any] = field(default_factory=dict)  # what --json prints
    exit_status: int = 0

    def session(self, host: HostFile, **options: Any) -> Session:
        self.terminal.hosts.add(host.name)
        return Session(host, self.terminal, self.dry, **options)

    def show(self, view: Callable[..., None], *values: Any) -> None:
        if not self.json:
            self.terminal.show(lambda: view(*values))

    def require_consent(self, host: str, changes: list[str], yes: bool) -> None:
        if yes:
            return
        listed = "; ".join(changes)
        agreed = self.terminal.confirm(f"On {host}: {listed}?")
        if agreed is None:
            fix = "Add --yes, since there is no terminal to ask on."
            raise BadInput(f"This would {listed}.", fix)
        if not agreed:
            raise Failure("Nothing was changed.")

    def require_consent_to_downtime(self, host: str, planned: list[Planned], yes: bool) -> None:
        if any(change.stops_server for change in planned):
            self.require_consent(host, texts_of(planned), yes)

    def end_with(self, exit_status: int) -> None:
        """Set the exit status. Of several, the lowest that is not 0 stands."""
        failures = [status for status in (self.exit_status, exit_status) if status]
        self.exit_status = min(failures, default=0)

    @contextmanager
    def catching(self, document: dict[str, Any]) -> Iterator[None]:
        """Report a failure and note it in `document`, so that the command can go on."""
        try:
            yield
        except Exception as error:
            debug_log.log_failure("the command", error)
            failure = as_failure(error)
            self.terminal.fail(failure)
            fix = with_hints(failure.fix, self.terminal.host)
            document.update(error=failure.cause, fix=fix, exit_status=failure.exit_status)
            self.end_with(failure.exit_status)


@contextmanager
def running(json: bool, quiet: bool, dry: bool, debug: bool) -> Iterator[Frame]:
    frame = Frame(Terminal(quiet), dry, json)
    showing_the_log = debug_log.relayed_to(frame.terminal.debug) if debug else nullcontext()
    try:
        with showing_the_log, frame.catching(frame.document):
            yield frame
    except KeyboardInterrupt:
        cause = (
            "Interrupted. A job that had started on the host goes on. "
            "The same command attaches to it, or resumes."
        )
        frame.terminal.fail(Failure(cause))
        frame.document["error"] = "interrupted"
        frame.exit_status = INTERRUPTED
    frame.terminal.stop()
    if json:
        sys.stdout.write(codec.dumps(frame.document, indent=2) + "\n")
