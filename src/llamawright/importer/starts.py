"""Telling the commands that start a llama-server from those that only mention one."""

import re
from collections.abc import Callable
from pathlib import PurePosixPath

from llamawright.importer import containers
from llamawright.importer.invocation import PROGRAM, Invocation, listed
from llamawright.importer.shell.script import Command, Script
from llamawright.importer.shell.state import ARGUMENTS, FOLDER, State
from llamawright.importer.surroundings import Surroundings
from llamawright.importer.words import ASSIGNMENT, SECRET_NAME, SPREAD, UNKNOWN, is_flag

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
MODEL_FLAG = re.compile(r"(-m|--model|-hfr?|--hf-repo|-mu|--model-url|--models-\w+)(=.*)?")
MODEL_VARIABLE = re.compile(r"LLAMA_ARG_(MODEL|HF_REPO)")
ANOTHER_PROGRAM = re.compile(r"bench|cli|quant|perplex|imatrix|python|whisper", re.IGNORECASE)
NOT_WORTH_A_NOTE = ("env", "exec", "command")
HOLDS_A_COMMAND = re.compile(rf"llama[-_]server\S*\s|{UNKNOWN}\S*\s+(-m|--model|-hf)\s")
LONGEST_PREFIX_SHOWN = 120


def in_shell_text(
    text: str, around: Surroundings, in_document: Callable[[str], list[Invocation]]
) -> list[Invocation]:
    """The servers of a script; or else of the files that it writes, or of its functions."""
    script = Script(read_file=around.text_of).read(text)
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


def _started_by(command: Command, around: Surroundings) -> list[Invocation]:
    words, state = command.words, command.state
    if is_flag(words[0]):  # flags alone
        return [Invocation(args=words + command.loose)]
    for index, word in enumerate(words):
        if _name(word) in MENTIONING:
            return []
        if (options := containers.options_of_a_run(words[index:])) is not None:
            return containers.in_run_command(options + command.loose, around, state.environment())
        if _is_the_server(words[:index], word, words[index + 1 :] + command.loose, state):
            return [_invocation(command, index)]
    return _in_quoted_commands(command, around)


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
    invocation.folder = "".join(state.variables.get(FOLDER, ())) or None
    invocation.add_loose(command.loose)
    _take_prefix(words[:index], invocation)
    if not PROGRAM.fullmatch(words[index]):
        invocation.notes.append(f"The program {words[index]} is taken for a llama-server.")
    return invocation


def _in_quoted_commands(command: Command, around: Surroundings) -> list[Invocation]:
    """Look inside the words that hold a whole command, as after `sh -c`."""
    invocations = []
    for index, word in enumerate(command.words):
        if not HOLDS_A_COMMAND.search(word):
            continue
        state = State.of(command.state.environment())
        if FOLDER in command.state.variables:
            state.assign(FOLDER, command.state.variables[FOLDER])
        if arguments := command.words[index + 2 :]:
            state.assign(ARGUMENTS, tuple(arguments))
        text = word.partition("=")[2] if command.words[0] == "alias" else word
        if text == word and index == 0:  # it would be read for ever
            continue
        for invocation in in_script(Script(state, read_file=around.text_of).read(text), around):
            _take_prefix(command.words[:index], invocation)
            invocations.append(invocation)
    return invocations


def _take_prefix(prefix: list[str], invocation: Invocation) -> None:
    """Sort the words before the program into the invocation's wrapper, variables and notes."""
    dropped = []
    in_carried_wrapper = False
    for word in prefix:
        name = _name(word)
        assignment = ASSIGNMENT.fullmatch(word)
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
        elif assignment and assignment[1].isupper():
            invocation.environment[assignment[1]] = assignment[2]
        elif word.startswith(SPREAD):
            invocation.lacks(f"`{word}`, before the program,")
        elif word not in NOT_WORTH_A_NOTE:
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
