"""Compiling the engine at the commit that the host has settled on. Only a rebuild moves that commit."""

from ..builds.recipe import source_key
from ..candidates.candidate import from_host_file
from ..generations.runs import Recorder
from ..host import Host


def pending(host: Host) -> list[str]:
    unbuilt = [
        wanted
        for wanted in from_host_file(host, host.arguments.restore)
        if not wanted.finished_build()
    ]
    return list(
        dict.fromkeys(
            f"compile {each.recipe.engine.name} from {each.source.title}" for each in unbuilt
        )
    )


def apply(host: Host) -> None:
    for wanted in from_host_file(host, host.arguments.restore):
        recorder = Recorder(host, "provision", ["the host file asks for a new build"])
        with recorder.attempt(wanted.name) as outcome:
            outcome.commit = wanted.settled_commit() or wanted.source.newest()
            wanted.build(outcome.commit)
            host.state.commits[source_key(wanted.engine)] = outcome.commit
        if recorder.went_well:
            recorder.discard()  # a build has no verdict until it has been tried
        else:
            recorder.close()
