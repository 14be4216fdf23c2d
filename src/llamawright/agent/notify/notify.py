"""Telling the owner. A notifier that fails is only a warning."""

from ..errors import Failure
from ..host import Host
from ..store.history import Run
from .channels import ping, stored_notifiers
from .delivery import Undelivered
from .outbox import Outbox, warn_of


def notify(host: Host, run: Run) -> None:
    """Send one message for the run. What cannot be delivered now is left for the watch."""
    Outbox().post(host, run)


def heartbeat(host: Host, is_well: bool) -> None:
    """Call each `ping` notifier. It is never repeated, since a late one would be untrue."""
    try:
        notifiers = stored_notifiers(host.layout)
    except Failure:
        return  # its silence is what a dead man's switch reports
    text = f"{host.spec.name}: {'all is well' if is_well else 'something is wrong'}"
    for notifier in notifiers:
        if notifier.kind != "ping":
            continue
        try:
            ping(notifier, is_well, text)
        except Undelivered as failure:
            warn_of(host, notifier, failure)
