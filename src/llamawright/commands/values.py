"""The values of flags, and the files that they name."""

from pathlib import Path

from llamawright.agent.errors import BadInput
from llamawright.agent.models.reference import kind_of, parse_hub
from llamawright.agent.spec.settings import Rules, Unit
from llamawright.config import scalars
from llamawright.config.model_names import FOR_OLLAMA, is_an_ollama_tag, source_of


def model_source(text: str) -> str:
    """Check the value of --model, and return it."""
    text = source_of(text)
    if is_an_ollama_tag(text):
        raise BadInput(f"`{text}` is not a source.", FOR_OLLAMA)
    is_path = text.startswith(("/", "~/"))
    if is_path or parse_hub(text):
        return text
    if kind_of(text) == "url" and "@" not in text:
        return text
    raise BadInput("--model takes paths on the host, URLs with no login, or hf:OWNER/REPO:QUANT.")


def listed(text: str) -> list[str]:
    """The items between the commas, less the empty ones."""
    return [item.strip() for item in text.split(",") if item.strip()]


def quantity(
    text: str, flag: str, unit: Unit = "count", minimum: int = 1, maximum: int | None = None
) -> int:
    """Read a flag's number, which is written as it would be in a host file."""
    rules = Rules("", unit, minimum, maximum)
    try:
        return int(scalars.convert(text, int, rules, Path()))
    except scalars.Invalid as invalid:
        raise BadInput(f"{flag}: {invalid.cause}", invalid.fix) from None


def output_file(text: str) -> Path:
    """The path for --file, checked so that no work is done for a file that cannot be written."""
    path = Path(text).expanduser()
    fix = "Name a file in a folder that you have."
    if path.is_dir():
        raise BadInput(f"--file: {path} is a folder.", fix)
    if not path.parent.is_dir():
        raise BadInput(f"--file: {path} is in a folder that does not exist.", fix)
    return path
