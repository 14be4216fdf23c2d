"""What every task shares. Only Invoke is imported here, so that --help answers at once."""

import inspect
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from invoke.context import Context
from invoke.exceptions import Exit
from invoke.tasks import Task

if TYPE_CHECKING:
    from llamawright.commands.frame import Frame

COMMON_HELP = {
    "host": "The host file's name, without .yaml.",
    "group": "Every host in this group, all at once.",
    "json": "Print one JSON document, and nothing else, on standard output.",
    "yes": "Answer yes to every question.",
    "force": "Go on with a model that seems not to fit, or that the engine seems unable to read.",
    "cut_requests": "Cut the open requests of a server that is never idle.",
    "no_way_back": "Stop a server even if it might not start again.",
    "unmeasured_speed": "Serve a build that is right, even if traffic kept it from being timed.",
    "server": "Which server, where the host has several.",
}
SEVERAL_HOSTS = {"host": "Host files' names, without .yaml, with commas."}


class Unchosen(str):
    """A flag's default, which can be told from the same text typed."""


def chosen(value: str) -> str | None:
    return None if isinstance(value, Unchosen) else value


class Command(Task[Any]):
    def arg_opts(self, name: str, default: Any, taken_names: set[str]) -> dict[str, Any]:
        options = super().arg_opts(name, default, taken_names)
        return options | {"kind": str} if isinstance(default, Unchosen) else options


def command(**flags: str) -> Callable[[Callable[..., None]], Task[Any]]:
    """Declare a task, with the help for its flags. It has no short ones, or -h would be --host."""

    def declare(body: Callable[..., None]) -> Task[Any]:
        parameters = inspect.signature(body).parameters
        usual = {name: text for name, text in COMMON_HELP.items() if name in parameters}
        if "group" in parameters and "host" in parameters:
            usual |= SEVERAL_HOSTS
        return Command(body, help=usual | flags, auto_shortflags=False)

    return declare


@contextmanager
def framed(
    context: Context, json: bool = False, quiet: bool = False, dry: bool = False
) -> Iterator["Frame"]:
    from llamawright.commands.frame import running

    # --dry is Invoke's own flag, and would otherwise stop only its shell commands.
    dry = dry or bool(context.config.run.dry)
    debug = bool(context.config.get("debug"))
    if debug:
        # Invoke has turned on every library's log, and those do not keep secrets out of it.
        logging.getLogger().setLevel(logging.WARNING)
    with running(json, quiet, dry, debug) as frame:
        yield frame
    if frame.exit_status:
        raise Exit(code=frame.exit_status)
