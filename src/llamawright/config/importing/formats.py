"""Telling apart the kinds of file in which people keep a server's command."""

import re
from contextlib import suppress

from llamawright.config.importing.invocation import Invocation
from llamawright.config.importing.presets import are_presets, in_presets
from llamawright.config.importing.scripts import in_script
from llamawright.config.importing.systemd import in_unit
from llamawright.config.importing.words import UNKNOWN, Script, Unreadable
from llamawright.config.importing.yaml_entries import in_yaml
from llamawright.config.importing.yaml_values import parse_yaml
from llamawright.config.text import FENCE

WINDOWS_PATH = re.compile(r"(?<!\w)[A-Z]:\\\w|llama-server\.exe")
UNIT_KEY = re.compile(r"^[ \t]*ExecStart=(?!\{)", re.MULTILINE)  # `systemctl show` prints the {
YAML_KEY = re.compile(r"^[ \t]*(cmd|command|image|entrypoint):", re.MULTILINE)
LISTED_WORDS = re.compile(r"""\[\s*+(["'])[^"'\n]*llama[-_]server\1\s*+,.*\]""", re.DOTALL)
PROGRAM_IN_A_LINE = re.compile(r"""(?<![^\s"'=\[])[^\s"'=\[]*llama[-_]server\s+-.*""", re.DOTALL)


def invocations_in(text: str) -> list[Invocation]:
    text = text.replace(UNKNOWN, "")
    text = FENCE.sub("", text)
    if WINDOWS_PATH.search(text):
        text = _in_unix_spelling(text)
    if UNIT_KEY.search(text):
        return in_unit(text)
    if are_presets(text):
        return in_presets(text)
    if YAML_KEY.search(text):
        return in_yaml(text)
    if listed := LISTED_WORDS.search(text):
        return _in_list(listed[0])
    return _in_script_or_log(text)


def _in_unix_spelling(text: str) -> str:
    """Give a Windows command slashes in its paths, and backslashes to continue its lines."""
    text = re.sub(r"\\(?=[\w.])", "/", text)
    return re.sub(r"[\^`][ \t]*\n", "\\\\\n", text)


def _in_list(text: str) -> list[Invocation]:
    """Read a command that a log shows as `["llama-server", "-m", ...]`."""
    words = parse_yaml(text)
    if not all(isinstance(word, str) for word in words):
        raise Unreadable(1, "its list of words holds something that is not a word")
    return in_script(Script(commands=[words]))


def _in_script_or_log(text: str) -> list[Invocation]:
    try:
        return in_script(Script().read(text))
    except Unreadable:
        # A log's own words need not balance their quotes, so try again from the program's name.
        if command := PROGRAM_IN_A_LINE.search(text):
            with suppress(Unreadable):
                return in_script(Script().read(command[0]))
        raise
