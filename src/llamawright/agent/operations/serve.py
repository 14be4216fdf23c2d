"""Making each server run what the host file says, by way of the gate."""

from ..errors import Failure
from ..generations import garbage, serving
from ..generations.candidate import from_host_file
from ..generations.promote import advance
from ..generations.runs import Ledger
from ..history import Run
from ..host import Host
from ..launcher import slot_of


def pending(host: Host) -> list[str]:
    changes = []
    for wanted in from_host_file(host):
        incumbent = host.state.incumbent(wanted.name)
        if not incumbent or not wanted.is_serving():
            changes.append(f"try a new generation of `{wanted.name}`, and serve it if it passes")
        elif not serving.is_running(host, wanted.name):
            changes.append(f"start `{wanted.name}`")
        elif (incumbent.engine, incumbent.settings) != (wanted.engine, wanted.settings):
            changes.append(f"record the settings of `{wanted.name}`")
    return changes + [f"remove the server `{name}`" for name in _retired(host)]


def apply(host: Host) -> Run:
    ledger = Ledger(host, "provision", ["the host file was applied"])
    for wanted in from_host_file(host):
        with ledger.entry(wanted.name) as outcome:
            commit = wanted.settled_commit()
            if commit is None:
                raise Failure("Nothing has been built yet.", "Put `build` before `serve` in the playbook.")
            advance(wanted, commit, outcome)
    if ledger.went_well:
        for name in _retired(host):
            host.supervisor.forget(slot_of(name))
            del host.state.servers[name]
        garbage.collect(host, thorough=False)
    return ledger.close()


def _retired(host: Host) -> list[str]:
    return [name for name in host.state.servers if name not in host.spec.servers]
