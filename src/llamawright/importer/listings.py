"""A command as `ps`, `systemctl status` or a log shows it: its words, with no quoting."""

import re

from llamawright.agent.engines import flags
from llamawright.importer.invocation import Invocation
from llamawright.importer.words import Unreadable, is_flag
from llamawright.importer.yaml_values import parse_yaml

LISTED_WORDS = re.compile(r"""\[\s*+(["'])[^"'\n]*llama[-_]server\1\s*+,.*\]""", re.DOTALL)
COMMAND = re.compile(r"""(?<![^\s"'=\[])[^\s"'=\[]*llama[-_]server[ \t]+-.*""")
# What comes before it: a time, a process's number, or a field's name.
LISTING = re.compile(
    r"^(?!\s*#).*(\b\d+:\d\d(?![\d:/.]*\S)|\d:\d\d:\d\d|argv\[\]=|\blevel=|[\u2514\u251c]\u2500)"
    r"|^\s*(\w+\s+)?\d+\s"
)
NOT_A_LISTING = re.compile(r"docker|podman|\becho\b|\btimeout\b|\btaskset\b|\bsleep\b|\* +\*")
NO_SHELL_WOULD = re.compile(r"""^[^'"$`\\]*(\s\{"|[\w.]\()""")  # bare JSON, or a bare pattern
ONE_VALUE = ("-m", "--model", "-md", "--model-draft", "--mmproj", "--chat-template-file")


def in_listing(text: str) -> list[Invocation]:
    """The servers on a text's lines, if it is a listing."""
    if listed := LISTED_WORDS.search(text):
        words = parse_yaml(listed[0])
        if not all(isinstance(word, str) for word in words):
            raise Unreadable(1, "its list of words holds something that is not a word")
        return [_invocation(words)]
    commands = []
    for line in text.splitlines():
        found = COMMAND.search(line)
        before = line[: found.start()] if found else ""
        is_listed = LISTING.search(before) and not NOT_A_LISTING.search(before)
        if found and (is_listed or (line == text.strip() and NO_SHELL_WOULD.search(found[0]))):
            end = '"' if before.endswith('"') else " ; "
            commands.append(re.split(rf"(?<!\\){end}", found[0])[0])
    return [_unquoted(command) for command in dict.fromkeys(commands)]


def _unquoted(command: str) -> Invocation:
    """Read one line. The words of a value that had spaces are joined again."""
    program, *arguments = command.split()
    words = [program]
    for flag, *values in flags.by_flag(arguments):
        takes_one = flag in flags.WITH_A_VALUE or flag in ONE_VALUE
        if len(values) > 1 and takes_one and not any(map(is_flag, values)):
            values = [" ".join(values)]
        words += [flag, *(re.sub(r"^'(.*)'$", r"\1", value) for value in values)]
    return _invocation(words)


def _invocation(words: list[str]) -> Invocation:
    invocation = Invocation(args=words[1:], origin=words[0])
    invocation.lacks("The environment, which a listing does not show,")
    return invocation
