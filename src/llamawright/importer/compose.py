"""The services of a compose file."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from llamawright.importer import containers
from llamawright.importer.invocation import Container, Invocation
from llamawright.importer.shell.expansion import interpolated
from llamawright.importer.starts import in_container
from llamawright.importer.surroundings import Surroundings, variables_in
from llamawright.importer.words import UNKNOWN, without_a_shell
from llamawright.importer.yaml_values import block_of, items_of, text_of

READ_KEYS = """
    image command entrypoint environment env_file volumes configs ports network_mode working_dir
""".split()  # noqa: SIM905
ADDING_UP = ("ports", "volumes", "configs", "env_file", "devices")
USUAL_FILE = re.compile(r"((?:docker-)?compose)\.ya?ml")
ALL_IN_ONE = "For all of it in one file, import what `docker compose config` prints."


def in_services(
    top: dict[str, Any], services: dict[str, Any], around: Surroundings
) -> dict[str, list[Invocation]]:
    """What each service starts. One whose end another waits for is no server."""
    jobs = {
        name
        for service in services.values()
        for name, wait in block_of(block_of(service).get("depends_on")).items()
        if block_of(wait).get("condition") == "service_completed_successfully"
    }
    if "include" in top:
        around.omissions.append(f"The files in `include` are not read. {ALL_IN_ONE}")
    configs = block_of(top.get("configs"))
    return {
        name: [] if name in jobs else _in_service(name, _whole(name, services), configs, around)
        for name in services
    }


def _whole(name: str, services: dict[str, Any]) -> dict[str, Any]:
    """A service with all that it has from the one that it extends, if that is in this file."""
    own = dict(block_of(services[name]))
    own["environment"] = _variables(own.get("environment"))
    extends = own.get("extends")
    parent = text_of(extends) or text_of(block_of(extends).get("service"))
    if not parent or parent not in services or "file" in block_of(extends):
        return own
    del own["extends"]
    base = _whole(parent, services)
    whole = base | own | {"environment": base["environment"] | own["environment"]}
    for key in ADDING_UP:
        if own.get(key):  # the first of the ports counts, and the last of the others
            lists = (own, base) if key == "ports" else (base, own)
            whole[key] = [item for each in lists for item in items_of(each.get(key))]
    return whole


def _in_service(
    name: str, entry: dict[str, Any], configs: dict[str, Any], around: Surroundings
) -> list[Invocation]:
    notes: list[str] = []
    variables = variables_in(around.text_of(".env") or "")
    expand = partial(interpolated, variables=variables, notes=notes)
    container = Container(image=expand(text_of(entry.get("image"))) or name)
    container.shares_the_network = expand(text_of(entry.get("network_mode"))) == "host"
    for port in items_of(entry.get("ports")):
        container.ports += containers.published(expand(_short_port(port)))
    for volume in items_of(entry.get("volumes")):
        containers.add_volume(container, _from(around.folder, expand(_short_volume(volume))))
    for use in items_of(entry.get("configs")):
        source = text_of(use) or text_of(block_of(use).get("source"))
        target = expand(text_of(block_of(use).get("target"))) or f"/{source}"
        config = block_of(configs.get(source))
        if file := expand(text_of(config.get("file"))):
            container.volumes[target] = _from(around.folder, file)
        elif content := text_of(config.get("content")):
            container.files[target] = expand(content)

    invocation = Invocation([], container=container, notes=notes, backend=_backend(entry))
    invocation.folder = expand(text_of(entry.get("working_dir"))) or None
    for file in items_of(entry.get("env_file")):
        path = expand(text_of(file) or text_of(block_of(file).get("path")))
        invocation.environment |= around.environment_in(path, invocation)
    invocation.environment |= {
        key: expand(text or f"${key}") or f"{UNKNOWN}${key}"  # with no value it is handed through
        for key, text in entry["environment"].items()
    }
    if "extends" in entry:
        invocation.lacks("The service that it extends")
        around.omissions.append(f"`{name}` extends a service of another file. {ALL_IN_ONE}")
    if re.search(rf"(?m)^\s+\W?{re.escape(name)}\W?:", _override_of(around)):
        invocation.may_be_private = True
        invocation.lacks("The override file beside this one")
        around.omissions.append(f"An override file changes `{name}`. {ALL_IN_ONE}")
    container.entrypoint = _words(entry.get("entrypoint"), expand)
    container.left_out = sorted(entry.keys() - READ_KEYS)
    invocation.args = _words(entry.get("command"), expand)
    return in_container(invocation, around)


def _override_of(around: Surroundings) -> str:
    """The text of the file that compose lays over this one unasked, if there is one."""
    usual = USUAL_FILE.fullmatch(around.file.name)
    names = [f"{usual[1]}.override.{ending}" for ending in ("yaml", "yml")] if usual else []
    return "".join(filter(None, map(around.text_of, names)))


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


def _variables(value: Any) -> dict[str, str]:
    """Variables from a block, or from a list of `NAME=value`."""
    if isinstance(value, dict):
        return {name: text_of(text) for name, text in value.items()}
    return dict(text_of(item).partition("=")[::2] for item in items_of(value))


def _backend(entry: dict[str, Any]) -> str | None:
    resources = block_of(block_of(entry.get("deploy")).get("resources"))
    reserved = items_of(block_of(resources.get("reservations")).get("devices"))
    drivers = [text_of(block_of(device).get("driver")) or "--gpus" for device in reserved]
    devices = [text_of(device) for device in items_of(entry.get("devices"))]
    others = [text_of(entry.get("runtime")), "--gpus" if "gpus" in entry else ""]
    return containers.backend_for(" ".join(drivers + devices + others))
