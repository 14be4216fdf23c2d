"""A llama-server in a container, and the options of `docker run` or `podman run`."""

import re
from collections.abc import Iterator

from llamawright.config.importing.invocation import PROGRAM, Invocation
from llamawright.config.importing.words import UNKNOWN

LLAMA_IMAGE = re.compile(r"llama[-_.]?(cpp|server)", re.IGNORECASE)
SWITCH = re.compile(r"-[dit]+|--(rm|detach|interactive|tty|privileged|init|read-only|replace)")
JOINED_SHORT_OPTION = re.compile(r"-[pve][^=]")  # as in -p8080:8080
MOUNT_SOURCE = re.compile(r"\b(?:source|src)=([^,]*)")
MOUNT_TARGET = re.compile(r"\b(?:target|dst|destination)=([^,]*)")


def in_run_command(words: list[str]) -> list[Invocation]:
    """The server, if any, that the words after `docker run` start."""
    invocation = Invocation(args=[])
    left_out = []
    remaining = iter(words)
    for word in remaining:
        if not word.startswith("-"):  # the image, after which come its own arguments
            invocation.origin = f"{word} {invocation.origin}"
            break
        flag, value = _option(word, remaining)
        if flag in ("-v", "--volume"):
            invocation.volumes.append(value)
        elif flag == "--mount":
            if volume := _mount_as_volume(value):
                invocation.volumes.append(volume)
        elif flag in ("-p", "--publish"):
            invocation.ports.append(value)
        elif flag in ("-e", "--env"):
            name, equals, text = value.partition("=")
            invocation.environment[name] = text if equals else f"{UNKNOWN}${name}"
        else:
            left_out.append(flag)
            if flag == "--gpus":
                invocation.origin += "cuda"
    if not runs_llama_server(invocation.origin, words):
        return []
    invocation.args = without_program(list(remaining))
    invocation.has_environment_file = "--env-file" in left_out
    image = invocation.origin.partition(" ")[0]
    invocation.notes.append(replacement_note(image, left_out))
    return [invocation]


def _option(word: str, remaining: Iterator[str]) -> tuple[str, str]:
    """An option's flag and value. A value that is a word of its own is taken from `remaining`."""
    if JOINED_SHORT_OPTION.match(word):
        return word[:2], word[2:]
    flag, equals, value = word.partition("=")
    if equals or SWITCH.fullmatch(word):
        return flag, value
    return flag, next(remaining, "")


def _mount_as_volume(mount: str) -> str | None:
    source = MOUNT_SOURCE.search(mount)
    target = MOUNT_TARGET.search(mount)
    return f"{source[1]}:{target[1]}" if source and target else None


def runs_llama_server(image: str, words: list[str]) -> bool:
    """Whether a container's image or command shows that it is a llama-server."""
    if LLAMA_IMAGE.search(image):
        return True
    return any(PROGRAM.fullmatch(word) or ".gguf" in word for word in words)


def without_program(words: list[str]) -> list[str]:
    """A container's command without the word, if there is one, that selects the server."""
    if words and (PROGRAM.fullmatch(words[0]) or words[0] == "--server"):
        return words[1:]
    return words


def replacement_note(image: str, left_out: list[str]) -> str:
    note = f"The engine is compiled on the host, in place of the container {image}."
    if left_out:
        note += f" Its other options are left out: {', '.join(left_out)}."
    return note
