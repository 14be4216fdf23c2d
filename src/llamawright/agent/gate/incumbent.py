"""Whether the incumbent can be measured against."""

import time

from ..errors import Failure, Inconclusive
from ..host import Host
from ..measure.client import BadAnswer, Client, KeyRefused, NoAnswer
from ..servers import serving, transitions
from ..services.supervisor import is_alive
from ..store.programs import slot_of
from ..store.records import is_ailing
from ..system.processes import is_working

PATIENCE_SECONDS = 3


def working_client(host: Host, name: str, needed_for_a_race: bool) -> Client | None:
    """Return a client of the incumbent, or None if it no longer works.

    A new build is not excused its race by one crash or hang, so the incumbent gets another start.
    Nor is it by an incumbent that runs and fails, which is `Inconclusive`.
    """
    client = serving.client_of(host.state.incumbents()[name])
    starts = 2 if needed_for_a_race else 1
    for _ in range(starts):
        pid = None
        try:
            pid = transitions.revive(host, name)
            _prove_patiently(client)
            return client
        except KeyRefused:
            cause = "The server refuses the key in its key file."
            raise Inconclusive(cause, "Restart it to load the key.") from None
        except transitions.NotReady as failure:
            if needed_for_a_race:
                _stop_if_hung(host, name, failure)
        except Failure as failure:
            if needed_for_a_race and pid and is_alive(pid):
                raise _no_race(failure) from None
    return None


def _stop_if_hung(host: Host, name: str, failure: Failure) -> None:
    """Stop a server that never became ready, unless it is silent for being hard at work."""
    pid = host.supervisor.pid(slot_of(name))
    if pid is None:
        return
    if is_working(pid) and not is_ailing(host.layout, name):
        raise _no_race(failure) from None
    transitions.pause(host, [name])


def _no_race(failure: Failure) -> Inconclusive:
    return Inconclusive(
        "The incumbent is running, but does not answer, "
        f"so no speed can be compared: {failure.cause}",
        "It will be tried again. If the server goes on failing, restart it or roll back.",
    )


def _prove_patiently(client: Client) -> None:
    """Have the server answer one request, unless it is busy with another. Errors may pass."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not client.activity().busy:
        try:
            client.prove()
            return
        except (NoAnswer, BadAnswer):
            if time.monotonic() > deadline:
                raise
        time.sleep(0.5)
