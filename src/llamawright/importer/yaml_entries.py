"""The commands in a compose file or a llama-swap configuration, whole or in part."""

from typing import Any

from llamawright.importer import compose, llama_swap
from llamawright.importer.invocation import USUAL_NAME, USUAL_PORT, Invocation, listed, server_name
from llamawright.importer.surroundings import Surroundings
from llamawright.importer.yaml_values import block_of, parse_yaml


def in_yaml(text: str, around: Surroundings) -> list[Invocation]:
    top = block_of(parse_yaml(text))
    entries = _entries(top)
    # One entry's body has no name for a door to keep.
    front = None if "cmd" in top else llama_swap.front_of(top, list(entries))
    invocations = []
    others = []
    for index, (name, value) in enumerate(entries.items(), start=1 if front else 0):
        entry = block_of(value)
        if "cmd" in entry:
            started = llama_swap.in_model(top, name, entry, USUAL_PORT + index, around)
            for invocation in started:
                invocation.front = front
        else:
            started = compose.in_service(name, entry, around)
        for invocation in started:
            invocation.name = server_name(name)
            invocations.append(invocation)
        if not started:
            others.append(name)
    if invocations and others:
        note = f"These entries start no llama-server, and are left out: {listed(others)}."
        invocations[0].notes.append(note)
    return invocations


def _entries(top: dict[str, Any]) -> dict[str, Any]:
    """The services or models by name: of a whole file, of a part, or of one entry's body."""
    if entries := block_of(top.get("services") or top.get("models")):
        return entries
    is_one_entry = any(key in top for key in ("cmd", "image", "command"))
    return {USUAL_NAME: top} if is_one_entry else top
