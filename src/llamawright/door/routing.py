"""Where a request goes."""

import re
from enum import Enum, auto
from typing import Any

from llamawright.agent.door.table import Accepted, Local, Route, Routes, names_open_to
from llamawright.agent.spec.door_spec import NameSpec, loosely
from llamawright.door.refusals import Refusal


class Need(Enum):
    """What a request needs of a server."""

    GLANCE = auto()  # a monitor's: it never waits
    RUNNING = auto()  # it waits out an update, but loads nothing
    LOADED = auto()  # it loads the model, but takes none of its slots
    SLOT = auto()

    @property
    def is_work(self) -> bool:
        return self in (Need.LOADED, Need.SLOT)


GENERATING = re.compile(r"(/v1)?/(chat/completions|completions?|responses|messages|infill)")
NEEDS = {
    Need.SLOT: re.compile(rf"{GENERATING.pattern}|(/v1)?/(embeddings?|rerank(ing)?|audio/\w+|tts)"),
    Need.LOADED: re.compile(r"/((de)?tokenize|apply-template)|/.*/(count|input)_tokens"),
}
GLANCES = re.compile(r"(/v1)?/(health|models|metrics|slots)|/favicon.*|/api/.*")
EMBEDDING = re.compile(r"(/v1)?/embeddings?")
CHAT = re.compile(r"(/v1)?/chat/completions")
# These change what later clients are told, or write another's prompt to a file.
SHARED_STATE = re.compile(r"/(props|lora-adapters|control-vectors.*|slots/.*)")


def plain_path(path: str) -> str:
    """Spell a path one way, so that no other spelling gets past a rule."""
    parts: list[str] = []
    for part in path.split("/"):
        if part == "..":
            del parts[-1:]
        elif part not in ("", "."):
            parts.append(part)
    return "/" + "/".join(parts)


def need_of(method: str, path: str, is_a_websocket: bool = False) -> Need:
    if is_a_websocket:
        return Need.LOADED
    if method in ("GET", "HEAD"):
        return Need.GLANCE if GLANCES.fullmatch(path) else Need.RUNNING
    matching = [need for need, paths in NEEDS.items() if paths.fullmatch(path)]
    return matching[0] if matching and method == "POST" else Need.RUNNING


def backends_for(table: Routes, key: Accepted, asked: str, method: str, path: str) -> list[Route]:
    """List those that may answer a request at the door's own port."""
    if method not in ("GET", "HEAD") and SHARED_STATE.fullmatch(path):
        message = "That would affect other clients. Send it to the server's own port."
        raise Refusal("route_forbidden", message)
    allowed = table.open_to(key.models)
    found = _named(table, asked) if asked else _usual(allowed, path)
    if not found:
        known = ", ".join(names_of(allowed, key)) or "none"
        raise Refusal(
            "model_not_found", f"There is no model {asked[:200]!r}. The models are: {known}."
        )
    if usable := [each for each in found if name_meant(each, key, asked) is not None]:
        return usable
    raise Refusal("model_forbidden", f"The key `{key.name}` may not use {asked!r}.")


def names_of(routes: list[Route], key: Accepted) -> dict[str, list[Route]]:
    names: dict[str, list[Route]] = {}
    for route in routes:
        for name in names_open_to(key.models, route):
            names.setdefault(name, []).append(route)
    return names


def name_meant(route: Route, key: Accepted, asked: str) -> str | None:
    """Return which of its names a request is for, or None if the key may not use that one.

    A request that names another model, as one for a fallback does, is for its first.
    """
    usable = names_open_to(key.models, route)
    alike = [name for name in route.names if loosely(name) == loosely(asked)]
    meant = [asked] if asked in alike else alike or usable
    return next((name for name in meant if name in usable), None)


def preset_of(route: Route, key: Accepted, asked: str) -> NameSpec:
    presets = route.presets if isinstance(route, Local) else {}
    return presets.get(name_meant(route, key, asked) or route.name, NameSpec())


def name_at(route: Route, asked: str) -> str | None:
    """Return what the request must call the model there, or None if its own word will do."""
    if isinstance(route, Local):
        return None if asked in route.names else route.name
    return None if asked == route.model else route.model


def without_text(value: Any) -> Any:
    """Keep only the counts and switches of `/slots`, which may have other clients' prompts."""
    if isinstance(value, list):
        return [without_text(each) for each in value if isinstance(each, dict)]
    if isinstance(value, dict):
        return {key: without_text(each) for key, each in value.items() if not isinstance(each, str)}
    return value


def _named(table: Routes, asked: str) -> list[Route]:
    exact = [route for route in table.everyone if asked in route.names]
    return exact or [
        route for route in table.everyone if loosely(asked) in map(loosely, route.names)
    ]


def _usual(allowed: list[Route], path: str) -> list[Route]:
    kind = "chat"
    if re.search(r"/embeddings?$", path):
        kind = "embedding"
    elif re.search(r"/rerank(ing)?$", path):
        kind = "reranking"
    of_that_kind: list[Route] = [
        route for route in allowed if isinstance(route, Local) and route.kind == kind
    ]
    return (of_that_kind or allowed)[:1]
