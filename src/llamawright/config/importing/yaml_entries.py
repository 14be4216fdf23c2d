"""The commands in a compose file or a llama-swap configuration, whole or in part."""

import re
from typing import Any

from llamawright.config.importing import containers, llama_swap
from llamawright.config.importing.invocation import (
    LONGEST_NAME_SHOWN,
    MOST_NAMES_SHOWN,
    USUAL_NAME,
    USUAL_PORT,
    Invocation,
    server_name,
)
from llamawright.config.importing.scripts import in_script
from llamawright.config.importing.words import Script
from llamawright.config.importing.yaml_values import all_words, block_of, parse_yaml, text_of

COMPOSE_KEYS = {"image", "command", "entrypoint", "environment", "volumes", "ports", "<<"}


def in_yaml(text: str) -> list[Invocation]:
    top = block_of(parse_yaml(text))
    entries = _entries(top)
    # One entry's body has no name for a door to keep.
    front = None if "cmd" in top else llama_swap.front_of(top, list(entries))
    invocations = []
    others = []
    for index, (name, value) in enumerate(entries.items(), start=1 if front else 0):
        entry = block_of(value)
        if "cmd" in entry:
            started = llama_swap.in_model(top, name, entry, port=USUAL_PORT + index)
            for invocation in started:
                invocation.environment |= _environment(entry.get("env"))
                invocation.front = front
        else:
            started = _in_compose_service(name, entry)
        for invocation in started:
            invocation.name = server_name(name)
            invocations.append(invocation)
        if not started:
            others.append(name[:LONGEST_NAME_SHOWN])
    if invocations and others:
        listed = ", ".join(others[:MOST_NAMES_SHOWN])
        note = f"These entries start no llama-server, and are left out: {listed}."
        invocations[0].notes.append(note)
    return invocations


def _entries(top: dict[str, Any]) -> dict[str, Any]:
    """The services or models by name: of a whole file, of a part, or of one entry's body."""
    if entries := block_of(top.get("services") or top.get("models")):
        return entries
    is_one_entry = any(key in top for key in ("cmd", "image", "command"))
    return {USUAL_NAME: top} if is_one_entry else top


def _in_compose_service(name: str, entry: dict[str, Any]) -> list[Invocation]:
    entry = block_of(entry.get("<<")) | entry  # YAML's merge key
    words = _compose_words(entry.get("entrypoint")) + _compose_words(entry.get("command"))
    image = text_of(entry.get("image"))
    if not containers.runs_llama_server(image or name, words):
        return []
    started = in_script(Script(commands=[words])) if words else []
    invocation = started[0] if started else Invocation(args=containers.without_program(words))
    invocation.origin += f" {image}"
    if "gpus" in entry or "deploy" in entry or entry.get("runtime") == "nvidia":
        invocation.origin += " cuda"
    invocation.environment |= _environment(entry.get("environment"))
    invocation.has_environment_file = "env_file" in entry
    invocation.volumes += _mappings(entry.get("volumes"), outside_key="source")
    invocation.ports += _mappings(entry.get("ports"), outside_key="published")
    left_out = sorted(entry.keys() - COMPOSE_KEYS)
    invocation.notes.append(containers.replacement_note(image or name, left_out))
    return [invocation]


def _compose_words(value: Any) -> list[str]:
    """The words of a command that is written as a list or as text."""
    if isinstance(value, list):
        return [_interpolated(text_of(word)) for word in value]
    return all_words(Script().read(text_of(value)))


def _mappings(value: Any, outside_key: str) -> list[str]:
    """Volumes or ports as `OUTSIDE:INSIDE`, from compose's short form or its long one."""
    if not isinstance(value, list):
        return []
    mappings = []
    for item in value:
        mapping = text_of(item)
        if not mapping:
            outside = text_of(block_of(item).get(outside_key))
            inside = text_of(block_of(item).get("target"))
            mapping = f"{outside}:{inside}"
        mappings.append(_interpolated(mapping))
    return mappings


def _environment(value: Any) -> dict[str, str]:
    """Variables from a block, or from a list of `NAME=value`."""
    if not isinstance(value, list):
        return {name: _interpolated(text_of(text)) for name, text in block_of(value).items()}
    environment = {}
    for assignment in value:
        name, _, text = text_of(assignment).partition("=")
        environment[name] = _interpolated(text)
    return environment


def _interpolated(text: str) -> str:
    """Expand variables as compose does when none is set."""

    def meaning(match: re.Match[str]) -> str:
        return "$" if match[0] == "$$" else Script().expanded(match[0])

    return re.sub(r"\$(\$|\{[^{}]*\}|\w+)", meaning, text)
