"""Going back to the host file's settings alone, by way of the gate."""

from ..builds.recipe import source_key
from ..generations.candidate import Wanted
from ..generations.promote import advance
from ..generations.runs import Recorder
from ..host import Host
from ..store.records import Report
from . import tune
from .changes import ForgetTuning
from .operation import Planned


def pending(host: Host, asked: ForgetTuning) -> list[Planned]:
    wanted = tune.chosen(host, asked.server)
    return [Planned(f"forget the tuning of `{wanted.name}`")] if wanted.tuning else []


def apply(host: Host, asked: ForgetTuning) -> Report:
    tuned = tune.chosen(host, asked.server)
    recorder = Recorder(host, "tune", ["the tuning was forgotten"])
    with recorder.attempt(tuned.name) as outcome:
        wanted = tune.untuned(tuned)
        commit = wanted.settled_commit() or _last_commit(wanted) or wanted.source.newest()
        advance(wanted, commit, outcome)
    return tune.finish(recorder, Report(tuned.name, work=""))


def _last_commit(wanted: Wanted) -> str | None:
    """Return the one that served before tuning changed the engine, and so is proved."""
    for generation in reversed(wanted.host.state.generations.values()):
        if source_key(generation.engine) == source_key(wanted.engine):
            return generation.build.commit
    return None
