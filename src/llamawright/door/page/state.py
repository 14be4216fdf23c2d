"""What the page shows to one viewer. It asks no server and no remote anything."""

import time
from dataclasses import replace
from datetime import date, timedelta
from typing import Any

from llamawright.agent.door.description import Description, News, Serving
from llamawright.agent.door.table import Local, RemoteRoute, Route, names_open_to
from llamawright.agent.door.usage import Total
from llamawright.agent.store import codec
from llamawright.door.call import Door
from llamawright.door.page.viewer import Viewer
from llamawright.door.usage import DAYS_SHOWN

LONGEST_QUEUE_SHOWN = 30
ABILITIES = {
    "thinking": "thinks",
    "tools": "uses tools",
    "vision": "sees images",
    "audio": "hears audio",
    "embedding": "embeds text for search",
    "reranking": "ranks search results",
}
Document = dict[str, Any]


async def seen_by(viewer: Viewer, door: Door) -> Any:
    host = await door.descriptions.latest(door.dispatcher)
    await door.counts.catch_up()
    return codec.plain(
        {
            "key": viewer.key.name,
            "is_an_owner": viewer.is_an_owner,
            "alerts": _news_for(viewer, host.alerts),
            "runs": _news_for(viewer, host.runs),
            "memory": host.memory,
            "models": [_model(viewer, door, route, host) for route in viewer.routes],
            **_queue(viewer, door),
            **_usage(viewer, door),
        }
    )


def _news_for(viewer: Viewer, news: list[News]) -> list[News]:
    """The details may name other keys, other models and the owner's files."""
    seen = [each for each in news if viewer.sees(each.server)]
    return seen if viewer.is_an_owner else [replace(each, detail="") for each in seen]


def _queue(viewer: Viewer, door: Door) -> Document:
    queue = door.dispatcher.queue
    waiting = [each for each in queue.waiting if viewer.sees(each.backends[0])]
    named = [each for each in waiting if viewer.is_an_owner or each.client == viewer.client]
    now = time.monotonic()
    return {
        "running": sum(queue.running[route.name] for route in viewer.routes),
        "waiting": len(waiting),
        "queue": [
            {"who": each.client, "model": each.backends[0], "seconds": now - each.since}
            for each in named[:LONGEST_QUEUE_SHOWN]
        ],
    }


def _usage(viewer: Viewer, door: Door) -> Document:
    """Clients with no key cannot be told apart in the counts, so none is shown any as its own."""
    usage = door.counts.ledger.usage(DAYS_SHOWN, None if viewer.is_an_owner else viewer.key.name)
    days = [str(date.today() - timedelta(days=ago)) for ago in reversed(range(DAYS_SHOWN))]
    return {
        "days": [{"day": day, "requests": usage.days.get(day, Total()).requests} for day in days],
        "by_key": usage.keys,
        "by_model": usage.models,
        "requests": usage.last[::-1],
    }


def _model(viewer: Viewer, door: Door, route: Route, host: Description) -> Document:
    if isinstance(route, Local):
        own = _server(viewer, door, route, host.servers.get(route.name, Serving()))
    else:
        own = _remote(viewer, door, route)
    names = names_open_to(viewer.key.models, route)
    chat_names = names[:1]
    if isinstance(route, Local):  # an alias is the same model, but a preset answers otherwise
        presets = [name for name in names[1:] if name in route.presets]
        chat_names = (*chat_names, *presets) if route.kind == "chat" else ()
    speeds = {
        "now": door.counts.speed_now(route.name),
        "last": door.counts.ledger.speeds.get(route.name),
        "measured": route.speed if isinstance(route, Local) else None,
    }
    best_known = next((source for source in speeds if speeds[source]), "")
    return own | {
        "name": route.name,
        "other_names": [name for name in names if name != route.name],
        "chat_names": chat_names,
        "running": door.dispatcher.queue.running[route.name],
        "speed": speeds.get(best_known),
        "speed_is": best_known,
    }


def _server(viewer: Viewer, door: Door, server: Local, serving: Serving) -> Document:
    failure = door.dispatcher.servers.failure_of(server)
    actions = {"unloaded": "load", "loaded": None if serving.is_pinned else "unload"}
    is_being_emptied = serving.state == "loading" and door.dispatcher.servers.is_held(server)
    traits = server.traits
    about = [traits.parameter_size, traits.quantisation]
    title = [traits.title, *(each for each in about if each.lower() not in traits.title.lower())]
    abilities = ", ".join(ABILITIES[each] for each in traits.abilities if each in ABILITIES)
    return {
        "title": " · ".join(title),
        "remarks": [abilities.capitalize(), serving.is_pinned and "Always loaded"],
        "build": serving.build,
        "state": "unloading" if is_being_emptied else serving.state,
        "fault": failure and f"It cannot be loaded: {failure}.",
        "context": traits.context,
        "ram": serving.ram,
        "vram": serving.vram,
        "last_use": serving.last_use,
        "action": actions.get(serving.state) if viewer.is_an_owner else None,
    }


def _remote(viewer: Viewer, door: Door, remote: RemoteRoute) -> Document:
    finding = door.dispatcher.remotes.findings.get(remote.name)
    place = remote.origin.partition("://")[2] if viewer.is_an_owner else "another machine"
    has_a_fallback = remote.fallback and viewer.sees(remote.fallback)
    return {
        "title": f"{remote.model} on {place}",
        "remarks": [has_a_fallback and f"While it is away, {remote.fallback} answers for it"],
        "state": ("away" if finding.fault else "answered") if finding else "unasked",
    }
