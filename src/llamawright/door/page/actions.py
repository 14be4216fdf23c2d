"""All that the page can change, which only an owner may."""

from contextlib import suppress

from llamawright.agent.door.table import Local
from llamawright.door.call import Call
from llamawright.door.dispatch import Rerouted
from llamawright.door.page.viewer import Viewer
from llamawright.door.queue import Ticket
from llamawright.door.refusals import Refusal


async def do(verb: str, name: str, call: Call, viewer: Viewer) -> None:
    if not viewer.is_an_owner:
        raise Refusal("route_forbidden", f"Only an owner may {verb} a model.")
    await BY_VERB[verb](name, call)
    call.door.descriptions.doubt()


async def _load(name: str, call: Call) -> None:
    """Wait for the server as a request does, so that it makes room and takes turns alike."""
    dispatcher = call.door.dispatcher
    ticket = Ticket(call.client, "normal", call.began, takes_a_slot=False)
    while True:
        server = _server_named(name, call)
        dispatcher.servers.note_use(server)
        try:
            with suppress(Rerouted):
                await dispatcher.admission(ticket, [server], True, call.began, call.record)
                return
        finally:
            dispatcher.release(ticket)


async def _unload(name: str, call: Call) -> None:
    if reason := await call.door.dispatcher.servers.unload(_server_named(name, call)):
        raise Refusal("model_stays", reason)


def _server_named(name: str, call: Call) -> Local:
    if isinstance(server := call.door.dispatcher.table.named(name), Local):
        return server
    raise Refusal("model_not_found", f"The host has no server {name[:200]!r}.")


BY_VERB = {"load": _load, "unload": _unload}
