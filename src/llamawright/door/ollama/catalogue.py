"""`/api/tags`, `/api/ps` and `/api/show`. None loads a model."""

import json
import re
import time
from collections.abc import Container
from typing import Any

from llamawright.agent.door.description import Serving
from llamawright.agent.door.table import Accepted, Local, Route, digest_of, shared_by
from llamawright.agent.spec.door_spec import NameSpec, loosely
from llamawright.agent.spec.traits import Traits
from llamawright.door import routing
from llamawright.door.call import Door
from llamawright.door.ollama.answers import Document, moment

FOR_EVER = 100 * 365 * 86400  # seconds
# Clients offer nothing that is not listed, and a remote refuses what it cannot do.
OF_A_REMOTE = Traits(abilities=("completion", "tools"))
OLLAMAS_NAMES = {"max_tokens": "num_predict"}


def tagged(name: str) -> str:
    return name if ":" in name.rpartition("/")[2] else f"{name}:latest"


def tags(door: Door, key: Accepted) -> Document:
    names = routing.names_of(door.dispatcher.table.open_to(key.models), key)
    entries: dict[str, Document] = {}
    for name, routes in names.items():
        traits = _traits_of(routes)
        # This API has no route for reranking.
        if "reranking" not in traits.abilities and not _is_a_respelling(name, routes[0], names):
            more = {"modified_at": moment(traits.acquired_at), "capabilities": traits.abilities}
            entries.setdefault(loosely(name), _entry(name, routes[0], traits) | more)
    return {"models": list(entries.values())}


def _is_a_respelling(name: str, route: Route, listed: Container[str]) -> bool:
    """Whether it is a server's own name that only stands for one, like `a:1b`, of its `names`."""
    if not isinstance(route, Local) or name != route.name or name in route.presets:
        return False
    titles = (loosely(each).rpartition("/")[2] for each in route.presets if each in listed)
    return name.lower() in (re.sub(r"\W+", "-", title) for title in titles)


async def loaded(door: Door, key: Accepted) -> Document:
    """Each server is listed once, under the name by which it was last used."""
    dispatcher = door.dispatcher
    servers = [each for each in dispatcher.table.open_to(key.models) if isinstance(each, Local)]
    host = await door.descriptions.latest(dispatcher)
    entries = []
    for server in filter(Local.is_loaded, servers):
        last = routing.name_meant(server, key, door.claims.last_name.get(server.name, ""))
        name = last or routing.name_meant(server, key, "") or server.name
        serving = host.servers.get(server.name, Serving())
        idle = dispatcher.servers.idle_for(server)
        left = max(1, server.idle_unload - idle) if server.idle_unload else FOR_EVER
        more = {
            "size": serving.ram + serving.vram or server.traits.size,
            "size_vram": serving.vram,
            "expires_at": moment(int(time.time() + left) + 1),
            "context_length": server.traits.context or 0,
        }
        entries.append(_entry(name, server, server.traits) | more)
    return {"models": entries}


def show(routes: list[Route], key: Accepted, asked: str) -> Document:
    first, traits = routes[0], _traits_of(routes)
    preset = routing.preset_of(first, key, asked)
    parameters = _parameters(first, preset, traits)
    info: Document = {"general.architecture": traits.family}
    if traits.family:
        info |= {"general.basename": traits.title, "general.parameter_count": traits.parameters}
        # Clients size their requests by this, so it is what the server holds.
        info[f"{traits.family}.context_length"] = traits.context or traits.trained_context
        info[f"{traits.family}.embedding_length"] = traits.width
    modelfile = [f"FROM {traits.title or asked}", *(f"PARAMETER {line}" for line in parameters)]
    modelfile += [f'SYSTEM """{preset.system}"""'] if preset.system else []
    return {
        "modelfile": "\n".join(modelfile) + "\n",
        "parameters": "\n".join(parameters),
        "template": "{{ .Prompt }}",  # as Ollama has it for a model that brings its own
        **({"system": preset.system} if preset.system else {}),
        "details": _details(traits),
        "model_info": info,
        "capabilities": traits.abilities,
        "modified_at": moment(traits.acquired_at),
    }


def _traits_of(routes: list[Route]) -> Traits:
    servers = [route for route in routes if isinstance(route, Local)]
    return shared_by(servers) if servers else OF_A_REMOTE


def _entry(name: str, route: Route, traits: Traits) -> Document:
    # Clients take names with one digest for one model.
    own = name if isinstance(route, Local) and name in route.presets else ""
    return {
        "name": tagged(name),
        "model": tagged(name),
        "size": traits.size,
        "digest": digest_of(f"{traits.identity or route.name} {own}"),
        "details": _details(traits),
    }


def _details(traits: Traits) -> Document:
    return {
        "parent_model": "",
        "format": "gguf" if traits.family else "",
        "family": traits.family,
        "families": [traits.family] if traits.family else [],
        "parameter_size": traits.parameter_size,
        "quantization_level": traits.quantisation,
    }


def _parameters(route: Route, preset: NameSpec, traits: Traits) -> list[str]:
    values: dict[str, Any] = {"num_ctx": traits.context} if traits.context else {}
    values |= (route.sampling if isinstance(route, Local) else {}) | preset.parameters
    return [
        f"{OLLAMAS_NAMES.get(key, key):30} {json.dumps(each, separators=(',', ':'))}"
        for key, value in values.items()
        for each in (value if isinstance(value, list) else [value])
    ]
