"""Telling the commands that start a llama-server from those that only mention one."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath

from llamawright.importer import containers, images
from llamawright.importer.invocation import (
    PROGRAM,
    SERVER,
    Container,
    Invocation,
    listed,
    with_serve_joined,
)
from llamawright.importer.shell.script import Command, Script
from llamawright.importer.shell.state import ARGUMENTS, State
from llamawright.importer.surroundings import Surroundings
from llamawright.importer.variables import MODEL_FLAG, MODEL_VARIABLE
from llamawright.importer.words import ASSIGNMENT, SECRET_NAME, SPREAD, UNKNOWN, Unreadable, is_flag

CARRIED_WRAPPERS = ("numactl", "taskset")
OTHER_WRAPPERS = """
    sudo doas env exec command nohup nice ionice chrt time timeout stdbuf setsid prime-run
    runuser systemd-run screen caffeinate tini
""".split()  # noqa: SIM905
MENTIONING = """
    echo printf logger pkill pgrep killall pidof grep sed awk systemctl journalctl service
    cmake make ln cp mv rm chmod install which
""".split()  # noqa: SIM905
ONLY_INFORMING = ("--version", "--help", "-h", "--usage", "--list-devices", "--cache-list")
ANOTHER_PROGRAM = re.compile(r"bench|cli|quant|perplex|imatrix|python|whisper", re.IGNORECASE)
SHELL = re.compile(r"(ba|da|a|z)?sh")
SHELL_SCRIPT = re.compile(rf"#!.*[/ ]{SHELL.pattern}\b")
LLAMA_SWAP = re.compile(r"llama-swap([-_]linux[\w-]*|\.exe)?")
NOT_WORTH_A_NOTE = re.compile(rf"env|exec|command|(\S*/)?{SHELL.pattern}|-[elux]*c")
HOLDS_A_COMMAND = re.compile(rf"{SERVER}\S*\s|{UNKNOWN}\S*\s+(-m|--model|-hf)\s")
MOST_SCRIPTS = 500
LONGEST_PREFIX_SHOWN = 120


def in_shell_text(
    text: str, around: Surroundings, in_document: Callable[[str], list[Invocation]]
) -> list[Invocation]:
    """The servers of a script; or else of the files that it writes, or of its functions."""
    script = Script(read_file=around.text_of)
    if around.folder:
        script.state.name_the_script(f"{around.folder}/{around.file.name}")
    script.read(text)
    if invocations := in_script(script, around):
        return invocations
    written = [each for document in script.documents for each in in_document(document)]
    for invocation in written:
        invocation.notes += script.notes
    if written:
        return written
    script.call_each_function()
    return in_script(script, around)


def in_words(
    words: list[str], around: Surroundings, state: State | None = None
) -> list[Invocation]:
    """The server, if any, that one command starts."""
    return _in_command(Command(words, state or State()), around) if words else []


def in_script(script: Script, around: Surroundings) -> list[Invocation]:
    invocations = []
    other_programs = []
    for command in script.commands:
        started = _in_command(command, around)
        invocations += started
        if not started:
            other_programs.append(f"`{command.words[0].partition('=')[0]}`")
    if invocations:
        invocations[0].notes += script.notes
        if other_programs:
            invocations[0].notes.append(f"Other commands are left out: {listed(other_programs)}.")
    return invocations


def _in_command(command: Command, around: Surroundings) -> list[Invocation]:
    invocations = _started_by(command, around)
    for invocation in invocations:
        invocation.notes += _choices_in(invocation, command.state)
        if not command.state.is_certain:
            invocation.notes.append(f"Line {command.line} starts it only under a condition.")
        for path in command.state.unread:
            invocation.lacks(f"What the script takes from {path}")
    return invocations


def in_container(run: Invocation, around: Surroundings) -> list[Invocation]:
    """The server, if any, that a container starts. `run` has its options and its arguments."""
    container = run.container or Container()
    state = State.of(run.environment, run.folder or images.folder_of(container.image))
    invocations = in_words(images.command_of(run, container), around.inside(container), state)
    note = f"The engine is compiled on the host, in place of the container {container.image}"
    if container.left_out:
        note += f". Its other options are left out: {listed(container.left_out)}"
    for invocation in invocations:
        invocation.runs_in(replace(run, origin=container.image))
        invocation.may_be_private |= run.may_be_private
        invocation.notes += [*run.notes, f"{note}."]
    return invocations


def _started_by(command: Command, around: Surroundings) -> list[Invocation]:
    command = replace(command, words=with_serve_joined(command.words))
    words, state = command.words, command.state
    if is_flag(words[0]):  # flags alone
        return [Invocation(args=words + command.loose)]
    for index, word in enumerate(words):
        prefix, args = words[:index], words[index + 1 :] + command.loose
        if _name(word) in MENTIONING:
            return []
        if (options := containers.options_of_a_run(words[index:])) is not None:
            run = containers.run_of(options + command.loose, around, state.environment())
            return in_container(run, around)
        if invocations := _in_script_file(command, index, around):
            return invocations
        if _is_the_server(prefix, word, args, state) or _is_llama_swap(prefix, word, args):
            return [_invocation(command, index)]
    return _in_quoted_commands(command, around)


def _is_llama_swap(prefix: list[str], program: str, args: list[str]) -> bool:
    is_informing = any(arg.lstrip("-") in ("version", "help", "h") for arg in args)
    return bool(LLAMA_SWAP.fullmatch(_name(program))) and _only_wraps(prefix) and not is_informing


def _is_the_server(prefix: list[str], program: str, args: list[str], state: State) -> bool:
    if " -" in program or ASSIGNMENT.match(program) or any(arg in ONLY_INFORMING for arg in args):
        return False
    if args and not args[0].startswith(("-", UNKNOWN)):
        return False
    names_a_model = any(map(MODEL_FLAG.fullmatch, args))
    if not PROGRAM.fullmatch(program):
        is_unknown = program.startswith(UNKNOWN) and "/" not in program
        is_last = bool(args) and args[0].startswith("-")
        is_first = is_unknown and is_last and _only_wraps(prefix)
        return is_first and names_a_model and not ANOTHER_PROGRAM.search(program)
    if names_a_model or any(map(MODEL_VARIABLE.match, [*state.exported, *prefix])):
        return not any(map(PROGRAM.fullmatch, args[1:3])) or not prefix
    return _only_wraps(prefix)


def _only_wraps(prefix: list[str]) -> bool:
    """Whether the words before a program do no more than start it."""
    if prefix and prefix[-1].startswith("-") and "=" not in prefix[-1] and prefix[-1] != "--":
        return False  # it is that option's value, as in `screen -r llama-server`
    previous = ""
    for word in prefix:
        is_wrapper = _name(word) in (*CARRIED_WRAPPERS, *OTHER_WRAPPERS)
        is_an_option = previous.startswith("-") or re.match(r"[-\d]|\w+=", word)
        if not (is_wrapper or word.startswith(UNKNOWN) or (previous and is_an_option)):
            return False
        previous = word
    return True


def _invocation(command: Command, index: int) -> Invocation:
    words, state = command.words, command.state
    invocation = Invocation(words[index + 1 :], words[index], environment=state.environment())
    invocation.folder = state.folder
    invocation.is_llama_swap = bool(LLAMA_SWAP.fullmatch(_name(words[index])))
    invocation.add_loose(command.loose)
    _take_prefix(words[:index], invocation)
    if not (PROGRAM.fullmatch(words[index]) or invocation.is_llama_swap):
        invocation.notes.append(f"The program {words[index]} is taken for a llama-server.")
    return invocation


def _in_script_file(command: Command, index: int, around: Surroundings) -> list[Invocation]:
    """Follow the script that a word names, if that word is the command's program."""
    prefix, path = command.words[:index], command.words[index]
    shell = _shell_at_the_end(prefix)
    if not (shell or "/" in path or path.endswith(".sh")) or path.startswith("-"):
        return []
    if any(map(_takes_a_command, shell)) or not _only_wraps(prefix[: index - len(shell)]):
        return []
    folder = command.state.folder
    text = around.text_of(path, folder)
    if text is None and path.endswith(".sh"):
        around.misses("The script", path, folder)
    if not text or text in around.within or not (shell or SHELL_SCRIPT.match(text)):
        return []
    around.followed.append(path)
    if len(around.followed) > MOST_SCRIPTS:
        raise Unreadable(command.line, "it runs too many other scripts")
    around = replace(around, within=(*around.within, text))
    try:
        invocations = _in_new_shell(text, command, index, command.words[index:], around)
    except Unreadable as fault:
        around.omissions.append(f"{path} is left out: at line {fault.line}, {fault.cause}.")
        return []
    for invocation in invocations:
        invocation.notes.insert(0, f"The script {path} is read.")
    return invocations


def _in_quoted_commands(command: Command, around: Surroundings) -> list[Invocation]:
    """Look inside the words that hold a whole command, as after `sh -c`."""
    words = command.words
    invocations = []
    for index, word in enumerate(words[1:], start=1):
        text = word.partition("=")[2] if words[0] == "alias" else word
        read = partial(_in_new_shell, text, command, index, words[index + 1 :], around)
        if HOLDS_A_COMMAND.search(word):
            invocations += read()
        elif _shell_at_the_end(words[:index]) and _takes_a_command(words[index - 1]):
            with suppress(Unreadable):  # nothing suggests that it matters
                invocations += read()
    return invocations


def _in_new_shell(
    text: str, command: Command, index: int, arguments: list[str], around: Surroundings
) -> list[Invocation]:
    """Read a text as the shell would that the words before `index` start. `arguments` has $0."""
    prefix = command.words[:index]
    assigned = {each[1]: each[2] for each in map(_variable_in, prefix) if each}
    state = State.of(command.state.environment() | assigned, command.state.folder)
    if arguments:
        state.name_the_script(arguments[0])
        state.assign(ARGUMENTS, tuple(arguments[1:]))
    invocations = in_script(Script(state, read_file=around.text_of).read(text), around)
    for invocation in invocations:
        _take_prefix([word for word in prefix if not _variable_in(word)], invocation)
    return invocations


def _shell_at_the_end(prefix: list[str]) -> list[str]:
    """The last words, if they are a shell and its options."""
    for index in reversed(range(len(prefix))):
        if not prefix[index].startswith("-"):
            return prefix[index:] if SHELL.fullmatch(_name(prefix[index])) else []
    return []


def _takes_a_command(option: str) -> bool:
    return bool(re.fullmatch(r"-[a-z]*c[a-z]*", option))


def _variable_in(word: str) -> re.Match[str] | None:
    assignment = ASSIGNMENT.fullmatch(word)
    return assignment if assignment and assignment[1].isupper() else None


def _take_prefix(prefix: list[str], invocation: Invocation) -> None:
    """Sort the words before the program into the invocation's wrapper, variables and notes."""
    dropped = []
    in_carried_wrapper = False
    for word in prefix:
        name = _name(word)
        assignment = _variable_in(word)
        if name in ("sudo", "doas") and invocation.environment and "-E" not in prefix:
            invocation.environment = {}  # its policy decides which it passes on
            invocation.lacks(f"The environment that {name} leaves")
        if name in OTHER_WRAPPERS or name.endswith("sh"):
            in_carried_wrapper = False
        if name in CARRIED_WRAPPERS:
            in_carried_wrapper = True
            invocation.wrapper.append(name)
        elif in_carried_wrapper:
            invocation.wrapper.append(word)
        elif assignment:
            invocation.environment[assignment[1]] = assignment[2]
        elif word.startswith(SPREAD):
            invocation.lacks(f"`{word}`, before the program,")
        elif not NOT_WORTH_A_NOTE.fullmatch(word):
            dropped.append(word.partition("=")[0] if SECRET_NAME.search(word) else word)
    if dropped:
        shown = " ".join(dropped)[:LONGEST_PREFIX_SHOWN]
        invocation.notes.append(f"What comes before the program is left out: `{shown}`.")


def _choices_in(invocation: Invocation, state: State) -> list[str]:
    """A note for each of its variables that a condition decides."""
    shown = re.sub(r"--api-key\S*\s+\S+", "", " ".join(invocation.args))
    notes = []
    for name, values in state.choices.items():
        if re.search(rf"\${re.escape(name)}\b", shown) and not SECRET_NAME.search(name):
            examples = f": {' or '.join(values)}" if values else ""
            notes.append(f"${name} is set more than once, or under a condition{examples}.")
    return notes


def _name(word: str) -> str:
    return PurePosixPath(word).name
