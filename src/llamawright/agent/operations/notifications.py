"""Storing whom to tell, with the secrets for it, where only the agent can read them."""

from contextlib import suppress

from ..errors import Failure
from ..host import Host
from ..notify.channels import kind_of, send, stored_notifiers
from ..notify.delivery import Undelivered
from ..notify.messages import Delivery, Message, message_of
from ..spec import request
from ..spec.request import Notifier
from ..store import codec, stored
from ..store.history import Outcome, Run
from .changes import StoreNotifiers
from .operation import Planned
from .queries import TryNotifiers


def pending_notifications(host: Host, asked: StoreNotifiers) -> list[Planned]:
    with suppress(Failure):  # damaged ones are replaced
        if stored_notifiers(host.layout) == asked.notifiers:
            return []
    return [Planned("store whom to notify")]


def apply_notifications(host: Host, asked: StoreNotifiers) -> None:
    text = codec.dumps({"format": request.FORMAT, "notifiers": asked.notifiers})
    stored.save(host.layout, host.layout.notifiers, text)


def try_each(host: Host, asked: TryNotifiers) -> list[Delivery]:
    """Send a test message through each stored notifier. One that fails is not kept."""
    notifiers = stored_notifiers(host.layout)
    if asked.dry:
        return [Delivery(kind_of(notifier), sent=False) for notifier in notifiers]
    outcome = Outcome("", cause="You asked for this test. Messages from this host reach you.")
    run = Run("notify", ["asked for"], outcomes=[outcome], headline="a test message")
    message = message_of(host.spec.name, run)
    return [_try_one(notifier, message) for notifier in notifiers]


def _try_one(notifier: Notifier, message: Message) -> Delivery:
    try:
        send(notifier, message)
    except Undelivered as failure:
        return Delivery(kind_of(notifier), sent=False, error=failure.cause, fix=failure.fix)
    return Delivery(kind_of(notifier), sent=True)
