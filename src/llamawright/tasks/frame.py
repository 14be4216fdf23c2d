"""What every task shares. Only Invoke is imported here, so that --help answers at once."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from invoke.context import Context
from invoke.exceptions import Exit, ParseError
from invoke.program import Program
from invoke.tasks import Task

if TYPE_CHECKING:
    from llamawright.commands.frame import Frame

COMMON_HELP = {
    "host": "The host file's name, without .yaml.",
    "group": "Every host in this group, all at once.",
    "json": "Print one JSON document, and nothing else, on standard output.",
    "yes": "Answer yes to every question.",
    "server": "Which server, where the host has several.",
}
SEVERAL_HOSTS = {"host": "Host files' names, without .yaml, with commas."}


def command(**flags: str) -> Callable[[Callable[..., None]], Task[Any]]:
    """A task with no short flags, or `-h` would mean `--host`."""

    def declare(body: Callable[..., None]) -> Task[Any]:
        parameters = inspect.signature(body).parameters
        common = COMMON_HELP | (SEVERAL_HOSTS if "group" in parameters else {})
        its_own = {name: text for name, text in common.items() if name in parameters}
        return Task(body, help=its_own | flags, auto_shortflags=False)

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


@contextmanager
def framed(context: Context, json: bool = False, quiet: bool = False, dry: bool = False) -> Iterator["Frame"]:
    from llamawright.commands.frame import running

    # --dry is Invoke's own flag, and would otherwise stop only its shell commands.
    with running(json, quiet, dry or bool(context.config.run.dry)) as frame:
        yield frame
    if frame.exit_status:
        raise Exit(code=frame.exit_status)
