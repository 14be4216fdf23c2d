"""One run of a command, and the one place where failures become exit statuses."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from llamawright.agent import codec
from llamawright.agent.errors import BadInput, Failure, as_failure
from llamawright.config.host_file import HostFile
from llamawright.display.terminal import Terminal
from llamawright.steps.session import Session

INTERRUPTED = 130


@dataclass
class Frame:
    terminal: Terminal
    dry: bool
    json: bool
    document: dict[str, Any] = field(default_factory=dict)  # what --json prints
    exit_status: int = 0

    def session(self, host: HostFile, **options: Any) -> Session:
        return Session(host, self.terminal, self.dry, **options)

    def show(self, view: Callable[..., None], *values: Any) -> None:
        if not self.json:
            self.terminal.show(lambda: view(*values))

    def require_consent(self, host: str, changes: list[str], yes: bool) -> None:
        agreed = yes or self.terminal.confirm(f"On {host}: {'; '.join(changes)}?")
        if agreed is None:
            raise BadInput(f"This would {'; '.join(changes)}.", "Add --yes, since there is no terminal to ask on.")
        if not agreed:
            raise Failure("Nothing was changed.")

    def end_with(self, exit_status: int) -> None:
        """Of several, the lowest that is not 0 stands."""
        self.exit_status = min(filter(None, (self.exit_status, exit_status)), default=0)

    @contextmanager
    def catching(self, document: dict[str, Any]) -> Iterator[None]:
        """A failure is reported and noted in `document`, and the command goes on to its next host."""
        try:
            yield
        except Exception as error:
            failure = as_failure(error)
            self.terminal.fail(failure)
            document.update(error=failure.cause, fix=failure.fix, exit_status=failure.exit_status)
            self.end_with(failure.exit_status)


@contextmanager
def running(json: bool, quiet: bool, dry: bool) -> Iterator[Frame]:
    frame = Frame(Terminal(quiet), dry, json)
    try:
        with frame.catching(frame.document):
            yield frame
    except KeyboardInterrupt:
        again = "A job that had started on the host goes on. The same command attaches to it, or resumes."
        frame.terminal.fail(Failure(f"Interrupted. {again}"))
        frame.document["error"], frame.exit_status = "interrupted", INTERRUPTED
    frame.terminal.stop()
    if json:
        sys.stdout.write(codec.dumps(frame.document, indent=2) + "\n")
