"""Storing whom to tell, with the secrets for it, where only the agent can read them."""

from .. import codec
from ..host import Host
from ..state import FORMAT
from ..system.files import replace_file
from ..upkeep.notify import stored_notifiers
from .changes import StoreNotifiers
from .operation import Planned


def pending(host: Host, asked: StoreNotifiers) -> list[Planned]:
    if stored_notifiers(host.layout) == asked.notifiers:
        return []
    return [Planned("store whom to notify")]


def apply(host: Host, asked: StoreNotifiers) -> None:
    text = codec.dumps({"format": FORMAT, "notifiers": asked.notifiers})
    replace_file(host.layout.notifiers, text, 0o600)
