"""What every task shares: its flags' help, and the one place where failures become exit statuses."""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from invoke.context import Context
from invoke.exceptions import Exit, ParseError
from invoke.program import Program
from invoke.tasks import Task

from llamawright.agent import codec
from llamawright.agent.errors import BadInput, Failure, as_failure
from llamawright.agent.models.reference import kind_of, parse_hub
from llamawright.agent.settings import Rules, Unit
from llamawright.agent.spec import ServerSpec
from llamawright.config import scalars
from llamawright.config.host_file import HostFile, SshSpec
from llamawright.config.loading import known_hosts, load_host
from llamawright.config.reader import value_of
from llamawright.display.terminal import Terminal
from llamawright.remote.record import Record
from llamawright.steps.session import Session

COMMON_HELP = {
    "host": "The host file's name, without .yaml.",
    "json": "Print one JSON document, and nothing else, on standard output.",
    "yes": "Answer yes to every question.",
    "server": "Which server, where the host has several.",
}
INTERRUPTED = 130
PASSING = "(passing)"  # which no host file can be named


def command(**flags: str) -> Callable[[Callable[..., None]], Task[Any]]:
    """A task with no short flags, or `-h` would mean `--host`."""

    def declare(body: Callable[..., None]) -> Task[Any]:
        common = {name: text for name, text in COMMON_HELP.items() if name in inspect.signature(body).parameters}
        return Task(body, help=common | flags, auto_shortflags=False)

    return declare


def usage_errors_exit_2() -> None:
    """Invoke exits 1 for an unknown flag or task. Patched, because `invoke` itself makes the Program."""
    parse = Program.parse_tasks

    def parse_or_exit(program: Program) -> None:
        try:
            parse(program)
        except ParseError as error:
            raise Exit(f"{error}\nFix: add --help to see the flags, or --list to see the tasks.", 2) from None

    Program.parse_tasks = parse_or_exit  # type: ignore[method-assign, assignment]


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
        self.terminal.stop()
        if not self.json:
            view(*values)

    @contextmanager
    def catching(self, document: dict[str, Any]) -> Iterator[None]:
        """A failure is reported and noted in `document`, and the command goes on to its next host."""
        try:
            yield
        except Exception as error:
            failure = as_failure(error)
            self.terminal.fail(failure)
            document.update(error=failure.cause, fix=failure.fix, exit_status=failure.exit_status)
            self.exit_status = min(filter(None, (self.exit_status, failure.exit_status)))


@contextmanager
def framed(context: Context, json: bool = False, quiet: bool = False, dry: bool = False) -> Iterator[Frame]:
    # --dry is Invoke's own flag, and would otherwise stop only its shell commands.
    frame = Frame(Terminal(quiet), dry or bool(context.config.run.dry), json)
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
    if frame.exit_status:
        raise Exit(code=frame.exit_status)


def named_or_provisioned(host: str | None) -> list[str]:
    return [host] if host is not None else [name for name in sorted(known_hosts()) if Record(name).provisioned]


def named_or_passing(frame: Frame, host: str | None, ssh: str | None) -> Session:
    """With no host file, a session with that machine or this one, which leaves no trace on either side."""
    if host and ssh:
        raise BadInput("Give --host or --ssh, not both.")
    if host:
        return frame.session(load_host(host))
    place = SshSpec(address=value_of(SshSpec, "address", ssh)) if ssh else None
    file = HostFile(name=PASSING, local=not ssh, ssh=place, scope="user", servers={"chat": ServerSpec(model=())})
    return Session(file, frame.terminal, dry=True)


def model_source(text: str) -> str:
    if not (text.startswith(("/", "~/")) or parse_hub(text) or (kind_of(text) == "url" and "@" not in text)):
        raise BadInput("--model takes paths on the host, URLs with no login, or hf:OWNER/REPO:QUANT.")
    return text


def listed(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def quantity(text: str, flag: str, unit: Unit = "count", minimum: int = 1, maximum: int | None = None) -> int:
    """A flag's value, written as it would be in a host file."""
    try:
        return int(scalars.convert(text, int, Rules("", unit, minimum, maximum), Path()))
    except scalars.Invalid as invalid:
        raise BadInput(f"{flag}: {invalid.cause}", invalid.fix) from None
