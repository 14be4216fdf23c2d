"""Compiling the engine at the commit that the host has settled on. Only a rebuild moves that commit."""

from ..builds.recipe import source_key
from ..candidates.candidate import from_host_file
from ..generations.runs import Ledger
from ..host import Host


def pending(host: Host) -> list[str]:
    unbuilt = [wanted for wanted in from_host_file(host) if not wanted.finished_build()]
    return list(dict.fromkeys(f"compile {each.recipe.engine.name} from {each.source.title}" for each in unbuilt))


def apply(host: Host) -> None:
    for wanted in from_host_file(host):
        ledger = Ledger(host, "provision", ["the host file asks for a new build"])
        with ledger.entry(wanted.name) as outcome:
            outcome.commit = wanted.settled_commit() or wanted.source.newest()
            wanted.build(outcome.commit)
            host.state.commits[source_key(wanted.engine)] = outcome.commit
        if ledger.went_well:
            ledger.discard()  # a build has no verdict until it has been tried
        else:
            ledger.close()
