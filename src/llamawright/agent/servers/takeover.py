"""Putting our first generation in the place of the user's own server, and giving that place back."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..errors import Failure, Inconclusive, NotPromoted, Unfit
from ..hardware.gpu import cards_for, read_gpus
from ..hardware.resources import parse_sizes, read_memory
from ..history import Outcome
from ..host import Host
from ..launcher import slot_of
from ..sizing.copies import HEADROOM, cards_hold_two
from ..state import Generation
from ..system.files import read_text, replace_private_file
from . import predecessors
from .switch import recover


@contextmanager
def taking_over(host: Host, name: str, candidate: Generation) -> Iterator[Callable[[], None]]:
    """Around the gate and the switch. What it yields frees the port, and is called between the two."""
    process = predecessors.holder_of(candidate.settings.port) if host.arguments.take_over else None
    if process is None:
        yield lambda: None
        return
    theirs = predecessors.remember(host, name, process)
    if theirs.keys and candidate.key_file:  # so that their clients keep working
        replace_private_file(candidate.key_file, "".join(f"{key}\n" for key in theirs.keys), host.server_group)
    try:
        if not _fits_beside(host, candidate, process.pid):
            predecessors.stop(host, name)
        yield lambda: predecessors.stop(host, name)
    except (Unfit, Inconclusive) as failure:
        recover(host)
        kind = NotPromoted if theirs.client.health() else Failure
        raise kind(f"{failure.cause}\nYour own server was not replaced.", failure.fix) from None
    except BaseException:
        recover(host)
        raise
    predecessors.retire(host, name)


def can_hand_back(host: Host, name: str) -> bool:
    theirs = predecessors.remembered(host.layout).get(name)
    return theirs is not None and theirs.stopped and not host.state.servers[name].previous


def hand_back(host: Host, name: str, outcome: Outcome) -> None:
    del host.state.servers[name]
    host.save()  # from here on, any recovery finishes the work
    host.supervisor.stop(slot_of(name))
    host.supervisor.remove_proxy(slot_of(name))
    predecessors.bring_back(host, name)
    outcome.verdict = "rolled back"


def _fits_beside(host: Host, candidate: Generation, pid: int) -> bool:
    if host.spec.gate.side_by_side is not None:
        return host.spec.gate.side_by_side
    usage = parse_sizes(read_text(f"/proc/{pid}/status"))
    needed = sum(model.size for model in candidate.models) + usage.get("RssAnon", 0)
    spare = read_memory().available - usage.get("RssFile", 0)
    return needed * HEADROOM < spare and cards_hold_two(cards_for(candidate.engine.backend, read_gpus()))
