"""One start of a llama-server, found among other commands, wrappers and container options."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from llamawright.config.importing.words import ASSIGNMENT, UNKNOWN, Script

PROGRAM = re.compile(
    r"(?:.*[/\\])?(?:(?:ik[-_])?llama[-_]server[\w.-]*(?<!\.log)(?<!\.pid)(?<!\.service)|(?<=/)server)", re.DOTALL
)
CARRIED_WRAPPERS = ("numactl", "taskset")
OTHER_WRAPPERS = ("sudo", "env", "exec", "nohup", "nice", "ionice", "chrt", "time", "stdbuf", "setsid", "prime-run")
NOT_A_START = ("cd", "pkill", "killall", "pgrep", "echo", "cmake", "make", "chmod", "cp", "mv", "systemctl", "[", "if")
CONTAINER_SWITCHES = re.compile(r"-[dit]+|--(rm|detach|interactive|tty|privileged|init|read-only|replace)|--.*=.*")
DEEPEST = 3


@dataclass
class Invocation:
    args: list[str]
    origin: str = ""  # the program's path or the image's name, which may tell the engine and the backend
    name: str = "chat"
    environment: dict[str, str] = field(default_factory=dict)
    folder: str | None = None
    wrapper: list[str] = field(default_factory=list)
    volumes: list[str] = field(default_factory=list)  # a container's, as its runtime is given them
    ports: list[str] = field(default_factory=list)
    has_environment_file: bool = False
    idle_seconds: str | None = None
    notes: list[str] = field(default_factory=list)


def in_script(script: Script, depth: int = 0) -> list[Invocation]:
    found, others, exported, folder = [], [], dict[str, str](), None
    for words in script.commands:
        if invocations := list(_in_command(words, script, depth)):
            for each in invocations:
                each.environment, each.folder = exported | each.environment, each.folder or folder
            found += invocations
        elif words[0] == "export":
            names = (word.partition("=")[0] for word in words[1:])
            exported |= {name: " ".join(script.variables.get(name, [f"{UNKNOWN}${name}"])) for name in names}
        elif words[0] == "cd" and len(words) == 2:
            folder = str(PurePosixPath(folder or "", words[1]))
        elif not all(map(ASSIGNMENT.fullmatch, words)):
            others.append(next(word for word in words if not ASSIGNMENT.fullmatch(word)))
    if found:
        listed = ", ".join(f"`{name[:40]}`" for name in list(dict.fromkeys(others))[:12])
        found[0].notes += script.notes + [f"Other commands are left out: {listed}."] * bool(others)
    return found


def _in_command(words: list[str], script: Script, depth: int) -> Iterator[Invocation]:
    if words[0] in NOT_A_START:
        return
    for index, word in enumerate(words):
        if PurePosixPath(word).name in ("docker", "podman") and words[index + 1 : index + 2] == ["run"]:
            inside = _in_container(words[index + 2 :])
            yield from [inside] * is_llama_server(inside.origin, words[index + 2 :])
            return
        if PROGRAM.fullmatch(word) and " -" not in word and not ASSIGNMENT.match(word) and _is_started(words, index):
            yield _wrapped(words[:index], Invocation(words[index + 1 :], word))
            return
    if words[0].startswith("-"):
        yield Invocation(words)
    elif depth < DEEPEST and not all(map(ASSIGNMENT.fullmatch, words[:1] * (len(words) == 1) or ["-"])):
        for word in (word for word in words if re.search(r"llama[-_]server\S*\s", word)):  # sh -c, or a log's field
            inner = re.sub(r"^(cmd|command|msg)=", "", word)
            yield from in_script(Script(script.variables).read(inner), depth + 1)


def is_llama_server(image: str, words: list[str]) -> bool:
    """Of a container."""
    signs = re.search(r"llama[-_.]?(cpp|server)", image, re.IGNORECASE) or any(map(PROGRAM.fullmatch, words))
    return bool(signs) or any(".gguf" in word for word in words)


def _is_started(words: list[str], index: int) -> bool:
    """And not only named, as a file is to `ln` or `which`."""
    if words[index + 1 :]:
        return words[index + 1].startswith(("-", UNKNOWN))
    return index == 0 or bool(ASSIGNMENT.match(words[0])) or words[0] in (*CARRIED_WRAPPERS, *OTHER_WRAPPERS)


def _wrapped(before: list[str], invocation: Invocation) -> Invocation:
    dropped, carrying = [], False
    for word in before:
        name = PurePosixPath(word).name
        carrying = name in CARRIED_WRAPPERS or (carrying and name not in OTHER_WRAPPERS)
        if carrying:
            invocation.wrapper.append(name if name in CARRIED_WRAPPERS else word)
        elif (variable := ASSIGNMENT.fullmatch(word)) and variable[1].isupper():
            invocation.environment[variable[1]] = variable[2]
        elif word not in ("$", "env", "exec"):
            dropped.append(word)
    if dropped:
        invocation.notes.append(f"What comes before the program is left out: `{' '.join(dropped)[:120]}`.")
    return invocation


def _in_container(words: list[str]) -> Invocation:
    invocation, dropped, remaining = Invocation([]), [], iter(words)
    for word in remaining:
        if not word.startswith("-"):
            invocation.origin = f"{word} {invocation.origin}"
            break
        flag, equals, value = (word[:2], "=", word[2:]) if re.match(r"-[pve][^=]", word) else word.partition("=")
        value = value if equals or CONTAINER_SWITCHES.fullmatch(word) else next(remaining, "")
        if flag in ("-v", "--volume"):
            invocation.volumes.append(value)
        elif flag == "--mount":
            outer, inner = (
                re.search(rf"\b(?:{keys})=([^,]*)", value) for keys in ("source|src", "target|dst|destination")
            )
            invocation.volumes += [f"{outer[1]}:{inner[1]}"] if outer and inner else []
        elif flag in ("-p", "--publish"):
            invocation.ports.append(value)
        elif flag in ("-e", "--env"):
            name, equals, value = value.partition("=")
            invocation.environment[name] = value if equals else f"{UNKNOWN}${name}"
        else:
            invocation.origin += "cuda" * (flag == "--gpus")
            invocation.has_environment_file |= flag == "--env-file"
            dropped.append(flag)
    invocation.args = without_program(list(remaining))
    invocation.notes.append(left_out_of_container(invocation.origin.partition(" ")[0], dropped))
    return invocation


def without_program(words: list[str]) -> list[str]:
    return words[1:] if words and (PROGRAM.fullmatch(words[0]) or words[0] == "--server") else words


def left_out_of_container(image: str, options: list[str]) -> str:
    others = f" Its other options are left out: {', '.join(options)}." if options else ""
    return f"The engine is compiled on the host, in place of the container {image}.{others}"
