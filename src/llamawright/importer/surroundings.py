"""The other files that an imported one names, such as its environment file."""

from dataclasses import dataclass, field
from io import StringIO
from pathlib import Path, PurePosixPath

from dotenv import dotenv_values

from llamawright.agent.errors import BadInput
from llamawright.config.document import LARGEST_MIB
from llamawright.config.text import STANDARD_INPUT, read_text
from llamawright.importer.invocation import Invocation
from llamawright.importer.words import UNKNOWN, unmarked


@dataclass(frozen=True)
class Surroundings:
    file: Path = STANDARD_INPUT
    is_on_the_host: bool = False  # so that a full path means the same file here
    given: dict[str, str] = field(default_factory=dict)  # texts that the host has sent, by path

    @property
    def folder(self) -> str | None:
        """The imported file's folder on the host, if that is known."""
        is_known = self.is_on_the_host and self.file != STANDARD_INPUT
        return str(self.file.absolute().parent) if is_known else None

    def text_of(self, path: str) -> str | None:
        """Read the file itself, or else a copy that lies beside the imported one."""
        if path in self.given or self.file == STANDARD_INPUT:
            return self.given.get(path)
        places = [self.file.parent / PurePosixPath(path).name]
        if UNKNOWN not in path and (self.is_on_the_host or not path.startswith(("/", "~"))):
            places.insert(0, self.file.parent / path.replace("~/", f"{Path.home()}/", 1))
        for place in places:
            try:
                if place.is_file() and place.resolve() != self.file.resolve():
                    return unmarked(read_text(place, LARGEST_MIB))
            except (BadInput, OSError, ValueError):
                return None
        return None

    def environment_in(self, path: str, invocation: Invocation) -> dict[str, str]:
        """Read an environment file, or note in the invocation that it could not be."""
        text = self.text_of(path)
        if text is None:
            invocation.lacks(f"The environment file {path}")
            return {}
        invocation.notes.append(f"The environment file {path} is read.")
        return variables_in(text)


def variables_in(text: str) -> dict[str, str]:
    """Read an environment file. Its readers disagree on `$`, so a value with one is unknown."""
    variables = {}
    for name, value in dotenv_values(stream=StringIO(text), interpolate=False).items():
        variables[name] = f"{UNKNOWN}${name}" if value is None or "$" in value else value
    return variables
