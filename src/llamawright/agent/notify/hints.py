"""Making the commands that our messages suggest fit to paste.

A message writes one as `llamawright TASK FLAGS`, in backticks. It is completed only where it is
shown, since the code that finds a fault knows neither how the reader starts us nor, often, for
which host, and since a stored message may be read by somebody who starts us otherwise.
"""

import os
import re
from contextlib import suppress

from ..spec.request import USUAL_PROGRAM
from ..store.layout import Layout
from ..system.files import replace_file

HINT = re.compile(rf"`{USUAL_PROGRAM} ([a-z][a-z-]*)([^`\n]*)`")
WRITE_A_NEW_HOST = ("init", "import-command")  # so their --host is not the one that is meant


def completed(text: str, program: str, host: str = "") -> str:
    def complete(hint: re.Match[str]) -> str:
        task, flags = hint.groups()
        if host and task not in WRITE_A_NEW_HOST and "--host" not in flags.split():
            flags = f" --host {host}{flags}"
        return f"`{program} {task}{flags}`"

    return HINT.sub(complete, text)


def typed_program() -> str:
    """On the controller: the word with which the user started us, such as ./inv."""
    return os.environ.get("LLAMAWRIGHT_COMMAND") or USUAL_PROGRAM


def owners_program(layout: Layout) -> str:
    """On a host: that word, as it was at the last change."""
    with suppress(OSError, ValueError):
        return layout.program.read_text() or USUAL_PROGRAM
    return USUAL_PROGRAM


def remember_program(layout: Layout, program: str) -> None:
    if program != owners_program(layout):
        with suppress(OSError):  # the way out must work on a full disk
            replace_file(layout.program, program)
