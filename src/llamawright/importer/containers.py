"""A container's volumes, ports and variables, from the options of `docker run` or `podman run`."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from llamawright.importer.images import LLAMA
from llamawright.importer.invocation import Container, Invocation, Published
from llamawright.importer.surroundings import Surroundings
from llamawright.importer.words import MAYBE, SPREAD, UNKNOWN

RUNTIMES = ("docker", "podman", "nerdctl")
SWITCH = re.compile(
    r"-[ditPq]+|--(rm|detach|interactive|tty|privileged|init|read-only|replace|quiet|publish-all"
    r"|no-healthcheck|oom-kill-disable|rmi|sig-proxy)"
)
JOINED_SHORT_OPTION = re.compile(r"-[pvew][^=]")  # as in -p8080:8080
MOUNT_SOURCE = re.compile(r"\b(?:source|src)=([^,]*)")
MOUNT_TARGET = re.compile(r"\b(?:target|dst|destination)=([^,]*)")
PORT_RANGE = re.compile(r"(\d{1,5})-(\d{1,5})")
VOLUME_NAME = re.compile(r"\w[\w.-]*")
WINDOWS_DRIVE = re.compile(r"^([A-Za-z]):(?=/.*:)")
EVERY_ADDRESS = "0.0.0.0"
GPU_SIGNS = {"cuda": "nvidia|--gpus", "hip": "/dev/kfd", "auto": "/dev/dri|gpu"}


def options_of_a_run(words: list[str]) -> list[str] | None:
    """The words after `docker run`, or None if they are another command."""
    if PurePosixPath(words[0]).name not in RUNTIMES:
        return None
    rest = words[2:] if words[1:2] == ["container"] else words[1:]
    return rest[1:] if rest[:1] in (["run"], ["create"]) else None


def run_of(words: list[str], around: Surroundings, outer: dict[str, str]) -> Invocation:
    """Read the words after `docker run`, whose own environment is `outer`."""
    container = Container()
    invocation = Invocation(args=[], container=container)
    variables: dict[str, str] = {}
    remaining = iter(words)
    for word in remaining:
        if word.startswith((SPREAD, MAYBE)) and any(map(LLAMA.search, words)):
            invocation.lacks(f"`{word}`, among the container's options,")
            invocation.backend = invocation.backend or "auto"
            continue
        if not word.startswith("-"):  # the image, after which come its own arguments
            container.image = word
            break
        flag, value = _option(word, remaining)
        if flag in ("-v", "--volume"):
            add_volume(container, value)
        elif flag == "--mount":
            source, target = MOUNT_SOURCE.search(value), MOUNT_TARGET.search(value)
            add_volume(container, f"{source[1]}:{target[1]}" if source and target else "")
        elif flag in ("-p", "--publish"):
            container.ports += published(value)
        elif flag in ("--net", "--network"):
            container.shares_the_network = value == "host"
        elif flag in ("-e", "--env"):
            name, equals, text = value.partition("=")
            variables[name] = text if equals else outer.get(name, f"{UNKNOWN}${name}")
        elif flag == "--env-file":
            invocation.environment |= around.environment_in(value, invocation)
        elif flag in ("-w", "--workdir"):
            invocation.folder = value
        elif flag == "--entrypoint":
            container.entrypoint = [value] if value else []
        else:
            container.left_out.append(flag)
            if flag in ("--gpus", "--device", "--runtime"):
                invocation.backend = backend_for(f"{flag} {value}") or invocation.backend
            if flag == "--secret":
                invocation.lacks("The container's secret")
    invocation.environment |= variables
    invocation.args = list(remaining)
    return invocation


def backend_for(devices: str) -> str | None:
    """The backend that goes with what a container is given."""
    return next((name for name, sign in GPU_SIGNS.items() if re.search(sign, devices)), None)


def add_volume(container: Container, volume: str) -> None:
    """Add `OUTSIDE:INSIDE`. Only the runtime knows where it keeps one that has just a name."""
    outside, _, rest = WINDOWS_DRIVE.sub(rf"{UNKNOWN}\1", volume).partition(":")
    if rest:
        is_named = VOLUME_NAME.fullmatch(outside)
        container.volumes[rest.partition(":")[0]] = UNKNOWN + outside if is_named else outside


def published(mapping: str) -> list[Published]:
    """Read `[[ADDRESS:]OUTSIDE:]INSIDE[/tcp]`, whose ports may be ranges."""
    if mapping.endswith("/udp"):
        return []
    address, outside, inside = ["", "", *mapping.removesuffix("/tcp").rsplit(":", 2)][-3:]
    address = address.strip("[]") or EVERY_ADDRESS
    pairs = zip(_ports(inside), _ports(outside), strict=False)
    return [Published(inner, address, outer) for inner, outer in pairs]


def _ports(text: str) -> list[str]:
    if both := PORT_RANGE.fullmatch(text):
        return [str(port) for port in range(int(both[1]), int(both[2]) + 1)]
    return [text]


def _option(word: str, remaining: Iterator[str]) -> tuple[str, str]:
    """An option's flag and value. A value that is a word of its own is taken from `remaining`."""
    if JOINED_SHORT_OPTION.match(word):
        return word[:2], word[2:]
    flag, equals, value = word.partition("=")
    if equals or SWITCH.fullmatch(word):
        return flag, value
    if re.fullmatch(r"-[dit]+[pvew]", word):
        flag = f"-{word[-1]}"
    return flag, next(remaining, "")
