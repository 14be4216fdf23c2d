"""Text files as people save them: with any byte-order mark or line ending, or a Markdown fence."""

import json
import re
import sys
from pathlib import Path
from typing import BinaryIO

from llamawright.agent.errors import BadInput

STANDARD_INPUT = Path("-")
FENCE = re.compile(r"^[ \t]*```[\w-]*[ \t]*$", re.MULTILINE)


def read_text(path: Path, most_mib: int, if_absent: str = "") -> str:
    """Read a file, or standard input for `-`. `if_absent` is the advice if it cannot be read."""
    most_bytes = most_mib << 20
    try:
        with _opened(path) as file:
            content = file.read(most_bytes + 1)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}.", if_absent) from None
    if len(content) > most_bytes:
        cause = f"the file is larger than {most_mib} MiB, which none of its kind needs."
        raise BadInput(f"{path}: {cause}")
    return decoded(content, path)


def _opened(path: Path) -> BinaryIO:
    return sys.stdin.buffer if path == STANDARD_INPUT else path.open("rb")


def decoded(content: bytes, path: Path) -> str:
    """The text, with Unix line endings and no fence around it. Every line keeps its number."""
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content[: error.start].count(b"\n") + 1
        raise BadInput(
            f"{path}:{line}: not text: {error.reason}. Save the file as UTF-8."
        ) from None
    text = re.sub(r"\r\n?", "\n", text)
    is_fenced = FENCE.match(text.lstrip())
    return FENCE.sub("", text) if is_fenced else text
