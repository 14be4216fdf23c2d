"""Compiling the engine at the commit that the host has settled on. Only a rebuild moves that."""

from ..builds.recipe import source_key
from ..generations.candidate import from_host_file
from ..generations.runs import Recorder
from ..host import Host
from .changes import Compile
from .operation import Planned


def pending(host: Host, asked: Compile) -> list[Planned]:
    planned = [
        Planned(f"compile {wanted.recipe.engine.name} from {wanted.source.title}")
        for wanted in from_host_file(host, asked.restore)
        if not wanted.finished_build()
    ]
    return list(dict.fromkeys(planned))


def apply(host: Host, asked: Compile) -> None:
    for wanted in from_host_file(host, asked.restore):
        recorder = Recorder(host, "provision", ["the host file asks for a new build"])
        with recorder.attempt(wanted.name) as outcome:
            outcome.commit = wanted.settled_commit() or wanted.source.newest()
            wanted.build(outcome.commit)
            host.state.commits[source_key(wanted.engine)] = outcome.commit
        if recorder.went_well:
            recorder.discard()  # a build has no verdict until it has been tried
        else:
            recorder.close()
