"""The commands in a compose file or a llama-swap configuration, whole or in part."""

import re
from typing import Any

import yaml

from llamawright.config.importing import containers
from llamawright.config.importing.invocation import (
    LONGEST_NAME_SHOWN,
    MOST_NAMES_SHOWN,
    USUAL_NAME,
    USUAL_PORT,
    Invocation,
)
from llamawright.config.importing.scripts import in_script
from llamawright.config.importing.words import Script, Unreadable

LLAMA_SWAP_KEYS = {"cmd", "env", "ttl"}
COMPOSE_KEYS = {"image", "command", "entrypoint", "environment", "volumes", "ports", "<<"}
LONGEST_SERVER_NAME = 60
LONGEST_EXPANSION = 1 << 20


def parse_yaml(text: str) -> Any:
    try:
        return yaml.load(text, yaml.BaseLoader)  # every value as text
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line = mark.line + 1 if mark else 1
        problem = getattr(error, "problem", "it is not text")
        raise Unreadable(line, f"not YAML: {problem}") from None


def in_yaml(text: str) -> list[Invocation]:
    top = _block(parse_yaml(text))
    macros = _macros(top)
    invocations = []
    others = []
    for index, (name, value) in enumerate(_entries(top).items()):
        entry = _block(value)
        if "cmd" in entry:
            started = _in_llama_swap_model(entry, macros, port=USUAL_PORT + index)
        else:
            started = _in_compose_service(name, entry)
        for invocation in started:
            invocation.name = _server_name(name)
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
    if entries := _block(top.get("services") or top.get("models")):
        return entries
    is_one_entry = any(key in top for key in ("cmd", "image", "command"))
    return {USUAL_NAME: top} if is_one_entry else top


def _server_name(entry_name: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_]+", "-", entry_name).strip("-_")
    return name[:LONGEST_SERVER_NAME] or USUAL_NAME


def _in_llama_swap_model(
    entry: dict[str, Any], macros: dict[str, str], port: int
) -> list[Invocation]:
    script = Script(variables={"PORT": [str(port)]})
    command = _with_macros(_text(entry["cmd"]), macros)
    words = _all_words(script.read(command))
    script.commands = [words] if words else []
    ttl = _text(entry.get("ttl"))
    unloads_when_idle = ttl.isdecimal() and ttl.strip("0") != ""
    left_out = sorted(entry.keys() - LLAMA_SWAP_KEYS)

    invocations = in_script(script)
    for invocation in invocations:
        invocation.environment |= _environment(entry.get("env"))
        invocation.idle_seconds = ttl if unloads_when_idle else None
        invocation.notes.append("Each model gets a port of its own, in place of llama-swap's one.")
        if left_out:
            invocation.notes.append(f"These keys of the entry are left out: {', '.join(left_out)}.")
    return invocations


def _macros(top: dict[str, Any]) -> dict[str, str]:
    """llama-swap's macros, each with those before it expanded."""
    macros: dict[str, str] = {}
    for name, value in _block(top.get("macros")).items():
        macros[name] = _with_macros(_text(value), macros)
    return macros


def _with_macros(text: str, macros: dict[str, str]) -> str:
    longest_macro = max(map(len, macros.values()), default=0)
    if text.count("${") * longest_macro > LONGEST_EXPANSION:
        raise Unreadable(1, "its macros make it too long for a command")
    return re.sub(r"\$\{([\w-]+)\}", lambda match: macros.get(match[1], match[0]), text)


def _in_compose_service(name: str, entry: dict[str, Any]) -> list[Invocation]:
    entry = _block(entry.get("<<")) | entry  # YAML's merge key
    words = _compose_words(entry.get("entrypoint")) + _compose_words(entry.get("command"))
    image = _text(entry.get("image"))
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
        return [_interpolated(_text(word)) for word in value]
    return _all_words(Script().read(_text(value)))


def _mappings(value: Any, outside_key: str) -> list[str]:
    """Volumes or ports as `OUTSIDE:INSIDE`, from compose's short form or its long one."""
    if not isinstance(value, list):
        return []
    mappings = []
    for item in value:
        mapping = _text(item)
        if not mapping:
            outside = _text(_block(item).get(outside_key))
            inside = _text(_block(item).get("target"))
            mapping = f"{outside}:{inside}"
        mappings.append(_interpolated(mapping))
    return mappings


def _environment(value: Any) -> dict[str, str]:
    """Variables from a block, or from a list of `NAME=value`."""
    if not isinstance(value, list):
        return {name: _interpolated(_text(text)) for name, text in _block(value).items()}
    environment = {}
    for assignment in value:
        name, _, text = _text(assignment).partition("=")
        environment[name] = _interpolated(text)
    return environment


def _interpolated(text: str) -> str:
    """Expand variables as compose does when none is set."""

    def meaning(match: re.Match[str]) -> str:
        return "$" if match[0] == "$$" else Script().expanded(match[0])

    return re.sub(r"\$(\$|\{[^{}]*\}|\w+)", meaning, text)


def _all_words(script: Script) -> list[str]:
    """A script's lines as one command, since in YAML they need no backslashes."""
    return [word for command in script.commands for word in command]


def _block(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _text(value: Any) -> str:
    return value if isinstance(value, str) else ""
