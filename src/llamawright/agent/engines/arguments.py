"""From a server's settings to the arguments that one particular binary accepts."""

import shlex
from collections.abc import Callable
from dataclasses import replace
from functools import cache

from ..errors import Unfit
from ..progress import Reporter
from ..spec import ServerSpec
from . import flags
from .engine import Engine, Option, Spelling
from .synonyms import with_synonyms

Complaint = Callable[[Spelling], str | None]


def wanted_options(engine: Engine, server: ServerSpec, cores: int) -> list[Option]:
    # The engines count every core of the machine, whatever affinity or a cgroup allows.
    if server.threads is None and not {"-t", "--threads"} & set(server.args):
        server = replace(server, threads=cores)
    if server.draft and server.speculation is None and not {"--spec-type", "-mtp"} & set(server.args):
        server = replace(server, speculation="draft")
    return [*engine.server_options(server), *(Option("args", (group,)) for group in flags.by_flag(server.args))]


def preferred(options: list[Option]) -> Spelling:
    return tuple(word for option in options if option.spellings for word in option.spellings[0])


def for_binary(
    engine: Engine, server: ServerSpec, cores: int, complaint: Complaint, in_use: Spelling, reporter: Reporter
) -> Spelling:
    """`args` stay as they were written wherever the binary accepts them."""
    complaint = cache(complaint)
    if server.args and complaint(server.args):
        refused = [group for group in flags.by_flag(server.args) if flags.family_of(group) and complaint(group)]
        translated = flags.lifted(server, {name for group in refused for name in flags.family_of(group)})
        for group in (group for group in refused if group not in flags.by_flag(translated.args)):
            reporter.note(
                f"this build does not accept `{shlex.join(group)}`, so it is read as `{flags.setting_of(group)}`"
            )
        server = translated
    return negotiate(wanted_options(engine, server, cores), complaint, in_use, reporter)


def negotiate(options: list[Option], complaint: Complaint, in_use: Spelling, reporter: Reporter) -> Spelling:
    everything_fits = complaint(preferred(options)) is None
    words: list[str] = []
    for option in (with_synonyms(each.spellings[0]) if each.setting == "args" else each for each in options):
        fitting = (each for each in option.spellings if everything_fits or not each or complaint(each) is None)
        spelling = next(fitting, None)
        title = shlex.join(option.spellings[0]) if option.setting == "args" else option.setting
        if spelling is not None:
            words += spelling
            if option.setting == "args" and spelling != option.spellings[0]:
                fate = f"is given to it as `{shlex.join(spelling)}`" if spelling else "is not needed there"
                reporter.note(f"this build does not accept `{title}`, which {fate}")
        elif option.speed_only and not any(each[0] in in_use for each in option.spellings):
            reporter.note(f"`{title}` is left out: this build has no such flag, and it only affects speed")
        else:
            cause = f"The engine has no flag for the setting `{option.setting}`."
            if option.spellings:
                flag, said = shlex.join(option.spellings[0]), complaint(option.spellings[0])
                cause = f"The build does not accept `{flag}`, from the setting `{option.setting}`: {said}"
            raise Unfit(cause, "Change or remove that setting, or choose an `engine.ref` that has the flag.")
    return tuple(words)
