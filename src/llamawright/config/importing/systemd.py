"""The command in a systemd unit."""

import re

from llamawright.config.importing.invocation import Invocation
from llamawright.config.importing.scripts import in_script
from llamawright.config.importing.words import UNKNOWN, Script

READ_KEYS = ("ExecStart", "Environment", "WorkingDirectory")
EXEC_PREFIXES = "-+!:"
KEY_AND_VALUE = re.compile(r"^(\w+) ?= ?(.*)", re.MULTILINE)
WORD = re.compile(r"""(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|[^\s\\]|\\.?)++""")
# The inside of double quotes, the inside of single quotes, or unquoted text.
WORD_PART = re.compile(r""""((?:[^"\\]|\\.)*+)"|'((?:[^'\\]|\\.)*+)'|((?:[^"'\\]|\\.?)++|.)""")
ESCAPE_OR_SPECIFIER = re.compile(r"\\(?P<escaped>.)|%(?P<specifier>[%a-zA-Z])")
ESCAPES = {"n": "\n", "t": "\t", "s": " ", "\\": "\\", '"': '"', "'": "'"}


def in_unit(text: str) -> list[Invocation]:
    entries = _entries(text)
    last_values = dict(entries)
    user = last_values.get("User", "")
    environment = _environment(entries, user)
    folders = _words(last_values.get("WorkingDirectory", ""), user)
    left_out = ", ".join(key for key in last_values if key not in READ_KEYS)

    script = Script(variables={name: [value] for name, value in environment.items()})
    exec_start = last_values.get("ExecStart", "").lstrip(EXEC_PREFIXES)
    command = []
    for word in _words(exec_start, user):
        command += _expanded(word, script)
    if command:
        script.commands.append(command)

    invocations = in_script(script)
    for invocation in invocations:
        invocation.environment = environment | invocation.environment
        invocation.has_environment_file = "EnvironmentFile" in last_values
        if folders and not invocation.folder:
            invocation.folder = folders[0]
        if left_out:
            note = f"The server gets a unit of its own, so these are left out: {left_out}."
            invocation.notes.append(note)
    return invocations


def _entries(text: str) -> list[tuple[str, str]]:
    """Each key with its value, in order. A key may come more than once."""
    lines = [line.strip() for line in text.splitlines()]
    uncommented = "\n".join(line for line in lines if not line.startswith(("#", ";")))
    return KEY_AND_VALUE.findall(uncommented.replace("\\\n", " "))


def _environment(entries: list[tuple[str, str]], user: str) -> dict[str, str]:
    environment = {}
    for key, assignments in entries:
        if key == "Environment":
            for assignment in _words(assignments, user):
                name, _, value = assignment.partition("=")
                environment[name] = value
    return environment


def _words(line: str, user: str) -> list[str]:
    """Split a value into words, and resolve their quotes, escapes and specifiers."""
    specifiers = {"%": "%", "h": "~", "u": user or f"{UNKNOWN}%u"}

    def meaning(match: re.Match[str]) -> str:
        if match["escaped"]:
            return ESCAPES.get(match["escaped"], match[0])
        return specifiers.get(match["specifier"], UNKNOWN + match[0])

    return [ESCAPE_OR_SPECIFIER.sub(meaning, _unquoted(word)) for word in WORD.findall(line)]


def _unquoted(word: str) -> str:
    return "".join(double or single or bare for double, single, bare in WORD_PART.findall(word))


def _expanded(word: str, script: Script) -> list[str]:
    """Expand variables as systemd does: a lone `$NAME` is split into words, `${NAME}` is not."""
    if lone := re.fullmatch(r"\$(\w+)", word):
        if lone[1] not in script.variables:
            return [UNKNOWN + word]
        return script.variables[lone[1]][0].split()

    def meaning(match: re.Match[str]) -> str:
        return "$" if match[0] == "$$" else script.expanded(match[0])

    return [re.sub(r"\$(\$|\{\w+\})", meaning, word)]
