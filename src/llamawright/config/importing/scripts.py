"""Finding the starts of llama-server among a script's commands and their wrappers."""

import re
from pathlib import PurePosixPath

from llamawright.config.importing import containers
from llamawright.config.importing.invocation import (
    LONGEST_NAME_SHOWN,
    MOST_NAMES_SHOWN,
    PROGRAM,
    Invocation,
)
from llamawright.config.importing.words import ASSIGNMENT, UNKNOWN, Script

CARRIED_WRAPPERS = ("numactl", "taskset")
OTHER_WRAPPERS = (
    "sudo",
    "env",
    "exec",
    "nohup",
    "nice",
    "ionice",
    "chrt",
    "time",
    "stdbuf",
    "setsid",
    "prime-run",
)
NOT_A_START = (
    "cd",
    "pkill",
    "killall",
    "pgrep",
    "echo",
    "cmake",
    "make",
    "chmod",
    "cp",
    "mv",
    "systemctl",
    "[",
    "if",
)
NOT_WORTH_A_NOTE = ("$", "env", "exec")
HOLDS_A_COMMAND = re.compile(r"llama[-_]server\S*\s")
LOG_FIELD = re.compile(r"^(cmd|command|msg)=")
DEEPEST = 3  # commands quoted inside commands
LONGEST_PREFIX_SHOWN = 120


def in_script(script: Script, depth: int = 0) -> list[Invocation]:
    """Every start of llama-server, with the folder and the exported variables at that point."""
    invocations = []
    other_programs = []
    exported: dict[str, str] = {}
    folder = None
    for words in script.commands:
        if started := _in_command(words, script, depth):
            for invocation in started:
                invocation.environment = exported | invocation.environment
                invocation.folder = invocation.folder or folder
            invocations += started
        elif words[0] == "export":
            exported |= _exported(words[1:], script)
        elif words[0] == "cd" and len(words) == 2:
            folder = str(PurePosixPath(folder or "", words[1]))
        elif command := [word for word in words if not ASSIGNMENT.fullmatch(word)]:
            other_programs.append(command[0])
    if invocations:
        invocations[0].notes += script.notes
        if other_programs:
            invocations[0].notes.append(_other_commands_note(other_programs))
    return invocations


def _exported(arguments: list[str], script: Script) -> dict[str, str]:
    exported = {}
    for argument in arguments:
        name = argument.partition("=")[0]
        words = script.variables.get(name, [f"{UNKNOWN}${name}"])
        exported[name] = " ".join(words)
    return exported


def _other_commands_note(programs: list[str]) -> str:
    distinct = list(dict.fromkeys(programs))
    listed = ", ".join(f"`{name[:LONGEST_NAME_SHOWN]}`" for name in distinct[:MOST_NAMES_SHOWN])
    return f"Other commands are left out: {listed}."


def _in_command(words: list[str], script: Script, depth: int) -> list[Invocation]:
    if words[0] in NOT_A_START:
        return []
    for index, word in enumerate(words):
        if _runs_a_container(words, index):
            return containers.in_run_command(words[index + 2 :])
        if _is_the_program(word) and _is_started(words, index):
            invocation = Invocation(args=words[index + 1 :], origin=word)
            _take_prefix(words[:index], invocation)
            return [invocation]
    if words[0].startswith("-"):  # flags alone
        return [Invocation(args=words)]
    only_assigns = len(words) == 1 and ASSIGNMENT.fullmatch(words[0])
    if only_assigns or depth >= DEEPEST:
        return []
    return _in_quoted_commands(words, script, depth)


def _in_quoted_commands(words: list[str], script: Script, depth: int) -> list[Invocation]:
    """Look inside the words that hold a whole command, as after `sh -c` or in a log's field."""
    invocations = []
    for word in words:
        if HOLDS_A_COMMAND.search(word):
            inner = Script(variables=script.variables).read(LOG_FIELD.sub("", word))
            invocations += in_script(inner, depth + 1)
    return invocations


def _runs_a_container(words: list[str], index: int) -> bool:
    is_runtime = PurePosixPath(words[index]).name in ("docker", "podman")
    return is_runtime and words[index + 1 : index + 2] == ["run"]


def _is_the_program(word: str) -> bool:
    """Whether a word is llama-server's path, and not a command or an assignment that ends in it."""
    return bool(PROGRAM.fullmatch(word)) and " -" not in word and not ASSIGNMENT.match(word)


def _is_started(words: list[str], index: int) -> bool:
    """Whether the program at `index` is run, and not only named as it is to `ln` or `which`."""
    if arguments := words[index + 1 :]:
        return arguments[0].startswith(("-", UNKNOWN))
    is_wrapped = words[0] in CARRIED_WRAPPERS or words[0] in OTHER_WRAPPERS
    return index == 0 or is_wrapped or bool(ASSIGNMENT.match(words[0]))


def _take_prefix(prefix: list[str], invocation: Invocation) -> None:
    """Sort the words before the program into the invocation's wrapper, variables and notes."""
    dropped = []
    in_carried_wrapper = False
    for word in prefix:
        name = PurePosixPath(word).name
        assignment = ASSIGNMENT.fullmatch(word)
        if name in OTHER_WRAPPERS:
            in_carried_wrapper = False
        if name in CARRIED_WRAPPERS:
            in_carried_wrapper = True
            invocation.wrapper.append(name)
        elif in_carried_wrapper:
            invocation.wrapper.append(word)
        elif assignment and assignment[1].isupper():
            invocation.environment[assignment[1]] = assignment[2]
        elif word not in NOT_WORTH_A_NOTE:
            dropped.append(word)
    if dropped:
        shown = " ".join(dropped)[:LONGEST_PREFIX_SHOWN]
        invocation.notes.append(f"What comes before the program is left out: `{shown}`.")
