"""Putting our first generation in the place of the user's own server, and giving it back."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from ..errors import Failure, Inconclusive, NotPromoted, Unfit
from ..host import Host
from ..sizing.copies import fits_beside_process
from ..spec.addresses import addresses_of
from ..store.history import Outcome
from ..store.state import Generation
from ..system.files import read_text
from . import predecessors, transitions
from .access import write_keys
from .recovery import recover_after


@contextmanager
def taking_over(
    host: Host, name: str, candidate: Generation, outcome: Outcome, agreed: bool
) -> Iterator[Callable[[], None]]:
    """Surround the gate and the switch. Call what this yields between the two, to free the port."""
    port = addresses_of(candidate.settings).public.port
    process = predecessors.holder_of(port) if agreed else None
    if process is None:
        yield lambda: None
        return
    theirs = predecessors.remember(host, name, process)
    if theirs.keys and candidate.key_file:  # so that their clients keep working, and ours
        incumbent = host.state.incumbent(name)
        ours = read_text(candidate.key_file).split() if incumbent and incumbent.key_file else []
        write_keys(host, candidate.key_file, list(dict.fromkeys([*ours, *theirs.keys])))
    try:
        if not fits_beside_process(host, candidate, process.pid):
            transitions.stop_predecessor(host, name, host.consent)
        proved = replace(host.consent, no_way_back=True)
        yield lambda: transitions.stop_predecessor(host, name, proved)
    except (Unfit, Inconclusive) as failure:
        recover_after(host, outcome)
        if theirs.client.health():
            raise NotPromoted(
                f"{failure.cause}\nYour own server was not replaced.", failure.fix
            ) from None
        raise Failure(f"{failure.cause}\nYour own server is down.", failure.fix) from None
    except BaseException:
        recover_after(host, outcome)
        raise
    predecessors.retire(host, name)


def can_hand_back(host: Host, name: str) -> bool:
    return name in predecessors.taken_over(host) and not host.state.servers[name].previous


def hand_back(host: Host, name: str, outcome: Outcome) -> None:
    del host.state.servers[name]
    host.save()  # from here on, any recovery finishes the work
    transitions.close(host, name)
    if failure := transitions.bring_back_predecessor(host, name):
        outcome.warnings.append(failure.cause)
    outcome.verdict = "rolled back"
