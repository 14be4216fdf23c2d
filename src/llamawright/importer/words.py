"""Words of a command, and the marks on those whose value cannot be told."""

import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager

from llamawright.agent.engines import flags

# Characters of Unicode's private area, which no real command holds.
UNKNOWN = "\ue000"  # before a value that cannot be told
SPREAD = UNKNOWN + "\ue001"  # before one that may be any number of words
MAYBE = UNKNOWN + "\ue002"  # before a flag that depends on a condition
MARKS = re.compile("[\ue000-\ue005]")
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
SECRET_NAME = re.compile(r"KEY|TOKEN(?!S)|SECRET|PASS|AUTH|CREDENTIAL", re.IGNORECASE)
QUOTED_OR_COMMENT = re.compile(r"""("(?:[^"\\]|\\.)*+"|'[^']*+')|(?<!\S)#.*""")
LONGEST_WORD = 1 << 17  # Linux takes no longer argument


class Unreadable(Exception):
    def __init__(self, line: int, cause: str) -> None:
        self.line = line
        self.cause = cause
        self.file: str | None = None  # if it is not the imported one


@contextmanager
def reading(file: str | None) -> Iterator[None]:
    """Have a fault name the file that it is in."""
    try:
        yield
    except Unreadable as fault:
        fault.file = fault.file or file
        raise


def unmarked(text: str) -> str:
    return MARKS.sub("", text)


def positive(text: str) -> str | None:
    """The text if it is a whole number above 0, which is how a limit is turned off."""
    return text if text.isdecimal() and text.strip("0") else None


def is_flag(word: str) -> bool:
    return bool(flags.FLAG.fullmatch(word.partition("=")[0]))


def without_a_shell(command: str) -> list[str]:
    """Split a command as compose and llama-swap do: quotes count, and `|` or `(` is only text."""
    uncommented = QUOTED_OR_COMMENT.sub(r"\1", command)
    try:
        return shlex.split(re.sub(r"\\[ \t]*(\n|$)", " ", uncommented))
    except ValueError:
        raise Unreadable(1, "a quote in a command is never closed") from None
