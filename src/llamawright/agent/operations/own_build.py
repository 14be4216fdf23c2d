"""Replacing upstream's prebuilt archive with the host's own build of the same commit.

The compile is a job that gives way to every other, and resumes. The gate is then a rebuild's.
"""

from contextlib import suppress
from dataclasses import replace

from ..errors import Failure
from ..gate.policy import Purpose
from ..generations.candidate import Wanted
from ..generations.promote import advance
from ..generations.runs import Recorder
from ..host import Host
from ..jobs.lock import holder_of
from ..schedule import timing
from ..schedule.triggers import AWAITS_ITS_OWN, left_by_provision, wanted_unattended
from ..servers.state import is_stopped
from ..store.history import Run
from ..watch import maintenance
from .changes import BeginOwnBuild, CompileOwnBuild, ServeOwnBuild
from .operation import Planned


def pending_begin(host: Host, asked: BeginOwnBuild) -> list[Planned]:
    if holder_of(host.layout) or not left_by_provision(host.as_applied()):
        return []
    return [Planned("compile the engine in the background")]


def apply_begin(host: Host, asked: BeginOwnBuild) -> None:
    maintenance.check(host)


def pending_compile(host: Host, asked: CompileOwnBuild) -> list[Planned]:
    return [Planned(f"compile the engine for `{wanted.name}`") for wanted in _uncompiled(host)]


def apply_compile(host: Host, asked: CompileOwnBuild) -> None:
    timing.end_delay(host.layout, "rebuild")
    for wanted in _uncompiled(host):
        with suppress(Failure, OSError):  # the rebuild meets it again, and tells the owner
            wanted.build(_commit_of(wanted))


def pending_own_build(host: Host, asked: ServeOwnBuild) -> list[Planned]:
    return [
        Planned(f"serve `{wanted.name}` with this machine's own build, if that passes")
        for wanted in _on_an_archive(host.as_applied())
    ]


def apply_own_build(host: Host, asked: ServeOwnBuild) -> Run | None:
    host.consent = asked.consent
    host = host.as_applied()
    everyone = _on_an_archive(host)
    if not everyone:  # the host's own run was quicker
        return None
    recorder = Recorder(host, "rebuild", [AWAITS_ITS_OWN])
    for wanted in everyone:
        with recorder.attempt(wanted.name) as outcome:
            advance(wanted, _commit_of(wanted), Purpose.UPDATE, outcome)
    timing.end_delay(host.layout, "rebuild")
    return recorder.close()


def _uncompiled(host: Host) -> list[Wanted]:
    everyone = [replace(due.wanted, needs_own_build=True) for due in left_by_provision(host)]
    with suppress(Failure):  # such as a toolkit that has gone, of which the rebuild tells
        return [wanted for wanted in everyone if not wanted.existing_build(_commit_of(wanted))]
    return []


def _on_an_archive(host: Host) -> list[Wanted]:
    return [
        replace(wanted_unattended(host, name, incumbent), needs_own_build=True)
        for name, incumbent in host.state.incumbents().items()
        if incumbent.build.archive and not is_stopped(host, name)
    ]


def _commit_of(wanted: Wanted) -> str:
    return wanted.host.state.incumbents()[wanted.name].build.commit
