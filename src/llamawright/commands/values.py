"""The values of flags, and the files that they name."""

from pathlib import Path

from llamawright.agent.errors import BadInput
from llamawright.agent.models.reference import kind_of, parse_hub
from llamawright.agent.settings import Rules, Unit
from llamawright.config import scalars


def model_source(text: str) -> str:
    if not (text.startswith(("/", "~/")) or parse_hub(text) or (kind_of(text) == "url" and "@" not in text)):
        raise BadInput("--model takes paths on the host, URLs with no login, or hf:OWNER/REPO:QUANT.")
    return text


def listed(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def quantity(text: str, flag: str, unit: Unit = "count", minimum: int = 1, maximum: int | None = None) -> int:
    """A flag's value, written as it would be in a host file."""
    try:
        return int(scalars.convert(text, int, Rules("", unit, minimum, maximum), Path()))
    except scalars.Invalid as invalid:
        raise BadInput(f"{flag}: {invalid.cause}", invalid.fix) from None


def output_file(text: str) -> Path:
    """Checked before the work that fills it."""
    path = Path(text).expanduser()
    if path.is_dir() or not path.parent.is_dir():
        cause = "is a folder" if path.is_dir() else "is in a folder that does not exist"
        raise BadInput(f"--file: {path} {cause}.", "Name a file in a folder that you have.")
    return path
