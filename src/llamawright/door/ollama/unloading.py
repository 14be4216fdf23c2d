"""`keep_alive: 0`. A client may free what it alone was using, and an owner anything."""

import asyncio

from llamawright.agent.door.table import Accepted, Local
from llamawright.door.call import Call
from llamawright.door.page.viewer import Viewer
from llamawright.door.refusals import Refusal


async def unload(call: Call, key: Accepted) -> None:
    """Raise why a server stays, if one does."""
    servers = call.door.dispatcher.servers
    for server in [route for route in call.routes() if isinstance(route, Local)]:
        if not server.is_loaded():
            continue
        if _is_wanted(call, server) and not Viewer.of(call, key).is_an_owner:
            message = f"`{server.name}` stays loaded, since other clients are using it."
            raise Refusal("model_stays", f"{message} Its owner can run `llamawright unload`.")
        if reason := await servers.unload(server):
            raise Refusal("model_stays", reason)


def unload_afterwards(call: Call) -> None:
    """This comes with every request of such a client, so not even an owner's disturbs others."""
    dispatcher, under_way = call.door.dispatcher, call.door.unloads
    server = dispatcher.table.named(call.record.model)
    if isinstance(server, Local) and not _is_wanted(call, server):
        task = asyncio.create_task(dispatcher.servers.unload(server))
        under_way.add(task)
        task.add_done_callback(under_way.discard)


def _is_wanted(call: Call, server: Local) -> bool:
    queue = call.door.dispatcher.queue
    is_awaited = any(server.name in ticket.backends for ticket in queue.waiting)
    is_claimed = call.door.claims.is_wanted_by_others(server.name, call.claimant)
    return is_claimed or is_awaited or bool(queue.running[server.name])
