"""Whether the incumbent can be measured against."""

import time

from ..errors import Failure, Inconclusive
from ..host import Host
from ..measure.client import BadAnswer, Client, KeyRefused, NoAnswer
from ..servers import serving, transitions
from ..services.supervisor import is_alive

PATIENCE_SECONDS = 3


def working_client(host: Host, name: str, needed_for_a_race: bool) -> Client | None:
    """Return a client of the incumbent, or None if it no longer works.

    One that runs but fails is no excuse for a new build, so that is `Inconclusive`.
    """
    client = serving.client_of(host.state.incumbents()[name])
    pid = None
    try:
        pid = transitions.revive(host, name)
        _prove_patiently(client)
    except KeyRefused:
        cause = "The server refuses the key in its key file."
        raise Inconclusive(cause, "Restart it to load the key.") from None
    except Failure as failure:
        if needed_for_a_race and pid and is_alive(pid):
            raise Inconclusive(
                "The incumbent is running, but does not answer, "
                f"so no speed can be compared: {failure.cause}",
                "It will be tried again. If the server goes on failing, restart it or roll back.",
            ) from None
        host.reporter.note("the incumbent no longer runs, so being right is enough")
        return None
    return client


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
