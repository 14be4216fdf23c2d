"""A service of a compose file."""

from collections.abc import Callable
from functools import partial
from typing import Any

from llamawright.importer import containers
from llamawright.importer.invocation import Container, Invocation
from llamawright.importer.shell.expansion import interpolated
from llamawright.importer.surroundings import Surroundings, variables_in
from llamawright.importer.words import UNKNOWN, without_a_shell
from llamawright.importer.yaml_values import block_of, items_of, text_of

READ_KEYS = """
    image command entrypoint environment env_file volumes ports network_mode working_dir
""".split()  # noqa: SIM905


def in_service(name: str, entry: dict[str, Any], around: Surroundings) -> list[Invocation]:
    notes: list[str] = []
    variables = variables_in(around.text_of(".env") or "")
    expand = partial(interpolated, variables=variables, notes=notes)
    container = Container(image=expand(text_of(entry.get("image"))) or name)
    container.shares_the_network = expand(text_of(entry.get("network_mode"))) == "host"
    for port in items_of(entry.get("ports")):
        container.ports += containers.published(expand(_short_port(port)))
    for volume in items_of(entry.get("volumes")):
        containers.add_volume(container, _from(around.folder, expand(_short_volume(volume))))

    invocation = Invocation([], container=container, notes=notes, backend=_backend(entry))
    invocation.folder = expand(text_of(entry.get("working_dir"))) or None
    for file in items_of(entry.get("env_file")):
        path = expand(text_of(file) or text_of(block_of(file).get("path")))
        invocation.environment |= around.environment_in(path, invocation)
    invocation.environment |= _environment(entry.get("environment"), expand)
    if "extends" in entry:
        invocation.lacks("The service that it extends")
    words = _words(entry.get("entrypoint"), expand) + _words(entry.get("command"), expand)
    return containers.with_command(invocation, words, sorted(entry.keys() - READ_KEYS), around)


def _words(value: Any, expand: Callable[[str], str]) -> list[str]:
    if isinstance(value, list):
        return [expand(text_of(word)) for word in value]
    return without_a_shell(expand(text_of(value)))


def _short_port(port: Any) -> str:
    parts = [text_of(block_of(port).get(key)) for key in ("host_ip", "published", "target")]
    protocol = text_of(block_of(port).get("protocol")) or "tcp"
    return text_of(port) or f"{':'.join(parts)}/{protocol}"


def _short_volume(volume: Any) -> str:
    parts = [text_of(block_of(volume).get(key)) for key in ("source", "target")]
    return text_of(volume) or ":".join(parts)


def _from(folder: str | None, volume: str) -> str:
    """A relative volume starts from the compose file's own folder."""
    return f"{folder}/{volume}" if folder and volume.startswith(".") else volume


def _environment(value: Any, expand: Callable[[str], str]) -> dict[str, str]:
    """Variables from a block, or a list of `NAME=value`. One with no value is handed through."""
    pairs = [text_of(item).partition("=")[::2] for item in items_of(value)]
    if isinstance(value, dict):
        pairs = [(name, text_of(text)) for name, text in value.items()]
    return {name: expand(text or f"${name}") or f"{UNKNOWN}${name}" for name, text in pairs}


def _backend(entry: dict[str, Any]) -> str | None:
    resources = block_of(block_of(entry.get("deploy")).get("resources"))
    reserved = items_of(block_of(resources.get("reservations")).get("devices"))
    drivers = [text_of(block_of(device).get("driver")) or "--gpus" for device in reserved]
    devices = [text_of(device) for device in items_of(entry.get("devices"))]
    others = [text_of(entry.get("runtime")), "--gpus" if "gpus" in entry else ""]
    return containers.backend_for(" ".join(drivers + devices + others))
