"""Going back by hand."""

from ..generations.rollback import roll_back, target_of
from ..generations.runs import Ledger
from ..history import Run
from ..host import Host
from .queries import chosen_server


def pending(host: Host) -> list[str]:
    name = chosen_server(host)
    return [f"put `{name}` back on {target_of(host, name, host.arguments.generation).title}"]


def apply(host: Host) -> Run:
    name = chosen_server(host)
    target = target_of(host, name, host.arguments.generation)
    ledger = Ledger(host, "rollback", ["asked for by hand"])
    with ledger.entry(name) as outcome:
        roll_back(host, name, target, outcome)
    return ledger.close()
