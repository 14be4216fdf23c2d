"""Storing whom to tell, with the secrets for it, where only the agent can read them."""

from .. import codec
from ..host import Host
from ..state import FORMAT
from ..system.files import replace_file
from ..upkeep.notify import stored_notifiers


def pending(host: Host) -> list[str]:
    return [] if stored_notifiers(host.layout) == host.arguments.notifiers else ["store whom to notify"]


def apply(host: Host) -> None:
    replace_file(host.layout.notifiers, codec.dumps({"format": FORMAT, "notifiers": host.arguments.notifiers}), 0o600)
