"""From a server's settings to the arguments that one particular binary accepts."""

import shlex
from collections.abc import Callable
from dataclasses import replace
from functools import cache

from ..errors import NotAccepted, Unfit
from ..progress import Reporter
from ..spec import ServerSpec
from . import flags
from .engine import Engine, Option, Spelling
from .synonyms import with_synonyms

Complaint = Callable[[Spelling], str | None]  # what a binary says against some arguments, if any


def wanted_options(engine: Engine, server: ServerSpec, cores: int) -> list[Option]:
    """List the options for a server's settings, and then one for each flag in its `args`."""
    # The engines count every core of the machine, whatever affinity or a cgroup allows.
    if server.threads is None and not {"-t", "--threads"} & set(server.args):
        server = replace(server, threads=cores)
    args_choose_speculation = {"--spec-type", "-mtp"} & set(server.args)
    if server.draft and server.speculation is None and not args_choose_speculation:
        server = replace(server, speculation="draft")
    from_args = [Option("args", (group,)) for group in flags.by_flag(server.args)]
    return [*engine.server_options(server), *from_args]


def preferred(options: list[Option]) -> Spelling:
    """Join the first spelling of each option."""
    return flags.words_of(option.spellings[0] for option in options if option.spellings)


def for_binary(
    engine: Engine,
    server: ServerSpec,
    cores: int,
    complaint: Complaint,
    in_use: Spelling,
    reporter: Reporter,
) -> Spelling:
    """Spell a server's settings as arguments that one binary accepts, or raise `Unfit`.

    `args` stay as they were written wherever the binary accepts them. A flag that only affects
    speed may be left out, unless it is `in_use`.
    """
    complaint = cache(complaint)
    if server.args and complaint(server.args):
        server = _with_refused_args_as_settings(server, complaint, reporter)
    return _negotiate(wanted_options(engine, server, cores), complaint, in_use, reporter)


def _with_refused_args_as_settings(
    server: ServerSpec, complaint: Complaint, reporter: Reporter
) -> ServerSpec:
    """Move each refused flag that belongs to a family into its setting, with all of its family."""
    groups = flags.by_flag(server.args)
    refused = [group for group in groups if flags.family_of(group) and complaint(group)]
    settings = {name for group in refused for name in flags.family_of(group)}
    translated = flags.lifted(server, only=settings)
    remaining = flags.by_flag(translated.args)
    for group in refused:
        if group not in remaining:
            reporter.note(
                f"this build does not accept `{shlex.join(group)}`, "
                f"so it is read as `{flags.setting_of(group)}`"
            )
    return translated


def _negotiate(
    options: list[Option], complaint: Complaint, in_use: Spelling, reporter: Reporter
) -> Spelling:
    """Join the first spelling of each option that the binary accepts."""
    all_accepted = complaint(preferred(options)) is None

    def accepts(spelling: Spelling) -> bool:
        return all_accepted or not spelling or complaint(spelling) is None

    words: list[str] = []
    for option in options:
        title = option.setting
        if option.setting == "args":
            option = with_synonyms(option.spellings[0])
            title = shlex.join(option.spellings[0])
        spelling = next(filter(accepts, option.spellings), None)
        if spelling is not None:
            words += spelling
            if option.setting == "args" and spelling != option.spellings[0]:
                reporter.note(_note_on_respelling(title, spelling))
        elif _can_be_left_out(option, in_use):
            reporter.note(
                f"`{title}` is left out: this build has no such flag, and it only affects speed"
            )
        else:
            raise _refusal(option, complaint)
    return tuple(words)


def _can_be_left_out(option: Option, in_use: Spelling) -> bool:
    return option.speed_only and not any(spelling[0] in in_use for spelling in option.spellings)


def _note_on_respelling(written: str, spelling: Spelling) -> str:
    fate = f"is given to it as `{shlex.join(spelling)}`" if spelling else "is not needed there"
    return f"this build does not accept `{written}`, which {fate}"


def _refusal(option: Option, complaint: Complaint) -> Unfit:
    fix = "Change or remove that setting, or choose an `engine.ref` that has the flag."
    if not option.spellings:
        return NotAccepted(f"The engine has no flag for the setting `{option.setting}`.", fix)
    spelling = option.spellings[0]
    return NotAccepted(
        f"The build does not accept `{shlex.join(spelling)}`, "
        f"from the setting `{option.setting}`: {complaint(spelling)}",
        fix,
    )
