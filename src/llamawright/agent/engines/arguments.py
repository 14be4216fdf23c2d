"""From a server's settings to the arguments that one particular binary accepts."""

import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import replace

from ..errors import Unfit
from ..progress import Reporter
from ..spec import ServerSpec
from .engine import Engine, Option, Spelling

Complaint = Callable[[Spelling], str | None]


def wanted_options(engine: Engine, server: ServerSpec, cores: int) -> list[Option]:
    # The engines count every core of the machine, whatever affinity or a cgroup allows.
    if server.threads is None and not {"-t", "--threads"} & set(server.args):
        server = replace(server, threads=cores)
    if server.draft and server.speculation is None and "--spec-type" not in server.args:
        server = replace(server, speculation="draft")
    return [*engine.server_options(server), *(Option("args", (group,)) for group in _by_flag(server.args))]


def preferred(options: list[Option]) -> Spelling:
    return tuple(word for option in options if option.spellings for word in option.spellings[0])


def negotiate(options: list[Option], complaint: Complaint, in_use: Spelling, reporter: Reporter) -> Spelling:
    everything_fits = complaint(preferred(options)) is None
    words: list[str] = []
    for option in options:
        fitting = (each for each in option.spellings if everything_fits or not each or complaint(each) is None)
        spelling = next(fitting, None)
        if spelling is not None:
            words += spelling
        elif option.speed_only and not any(each[0] in in_use for each in option.spellings):
            reporter.note(f"`{option.setting}` is left out: this build has no such flag, and it only affects speed")
        else:
            cause = f"The engine has no flag for the setting `{option.setting}`."
            if option.spellings:
                flag, said = shlex.join(option.spellings[0]), complaint(option.spellings[0])
                cause = f"The build does not accept `{flag}`, from the setting `{option.setting}`: {said}"
            raise Unfit(cause, "Change or remove that setting, or choose an `engine.ref` that has the flag.")
    return tuple(words)


def _by_flag(args: tuple[str, ...]) -> Iterator[Spelling]:
    """Each flag with its values, so that a refusal can name the one at fault."""
    starts = [index for index, word in enumerate(args) if index == 0 or re.fullmatch(r"--?[A-Za-z][\w-]*", word)]
    for start, end in zip(starts, [*starts[1:], len(args)], strict=False):
        yield args[start:end]
