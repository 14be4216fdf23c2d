"""`/v1/models`, which the door answers by itself. It loads no model."""

from typing import Any

from aiohttp import web

from llamawright.agent.door.table import Accepted, Local, Route, shared_by
from llamawright.door import routing
from llamawright.door.dispatch import Dispatcher

LISTS = ("/models", "/v1/models")
ONE = "/v1/models/"


def is_for_us(path: str) -> bool:
    return path in LISTS or path.startswith(ONE)


def answer(door: Dispatcher, key: Accepted, path: str) -> web.Response:
    if path in LISTS:
        return list_of(door, door.table.open_to(key.models), key)
    name = path.removeprefix(ONE)
    routes = routing.backends_for(door.table, key, name, "GET", path)
    return web.json_response(_entry(door, name, routes))


def list_of(door: Dispatcher, routes: list[Route], key: Accepted) -> web.Response:
    names = routing.names_of(routes, key)
    data = [_entry(door, name, names[name]) for name in names]
    return web.json_response({"object": "list", "data": data})


def _entry(door: Dispatcher, name: str, routes: list[Route]) -> dict[str, Any]:
    described: dict[str, Any] = {"id": name, "object": "model", "created": 0}
    described["owned_by"] = "llamawright"
    if servers := [route for route in routes if isinstance(route, Local)]:
        described["kind"] = servers[0].kind
        described["loaded"] = any(map(Local.is_loaded, servers))
        traits = shared_by(servers)
        described["capabilities"] = traits.abilities
        described["meta"] = {
            "name": traits.title,
            "family": traits.family,
            "quantisation": traits.quantisation,
            "size": traits.size,
            "n_params": traits.parameters,
            "n_embd": traits.width,
        }
        if traits.context:  # as llama.cpp, OpenRouter and vLLM each name it
            described["meta"]["n_ctx"] = traits.context
            described["context_length"] = described["max_model_len"] = traits.context
    return described
