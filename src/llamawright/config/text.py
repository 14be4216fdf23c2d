"""Text files as people save them: with any byte-order mark or line ending, or pasted with a Markdown fence."""

import json
import re
import sys
from pathlib import Path

from llamawright.agent.errors import BadInput

STANDARD_INPUT = Path("-")
FENCE = re.compile(r"^[ \t]*```[\w-]*[ \t]*$", re.MULTILINE)


def read_text(path: Path, most_mib: int, if_absent: str = "") -> str:
    try:
        with sys.stdin.buffer if path == STANDARD_INPUT else path.open("rb") as file:
            content = file.read((most_mib << 20) + 1)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}.", if_absent) from None
    if len(content) > most_mib << 20:
        raise BadInput(f"{path}: the file is larger than {most_mib} MiB, which none of its kind needs.")
    return decoded(content, path)


def decoded(content: bytes, path: Path) -> str:
    """Every line keeps its number."""
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content[: error.start].count(b"\n") + 1
        raise BadInput(f"{path}:{line}: not text: {error.reason}. Save the file as UTF-8.") from None
    text = re.sub(r"\r\n?", "\n", text)
    return FENCE.sub("", text) if FENCE.match(text.lstrip()) else text
