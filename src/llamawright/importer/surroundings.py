"""The other files that an imported one names, such as its environment file."""

from dataclasses import dataclass, field, replace
from io import StringIO
from pathlib import Path, PurePosixPath

from dotenv import dotenv_values

from llamawright.agent.errors import BadInput
from llamawright.config.document import LARGEST_MIB
from llamawright.config.text import STANDARD_INPUT, read_text
from llamawright.importer.invocation import Container, Invocation
from llamawright.importer.paths import from_folder, outside
from llamawright.importer.words import UNKNOWN, unmarked


@dataclass(frozen=True)
class Surroundings:
    file: Path = STANDARD_INPUT
    is_on_the_host: bool = False  # so that a full path means the same file here
    given: dict[str, str] = field(default_factory=dict)  # texts that the host has sent, by path
    container: Container | None = None  # in which the paths are meant
    within: tuple[str, ...] = ()  # the scripts that are being followed
    # These two are shared by every copy, for the whole import.
    followed: list[str] = field(default_factory=list)
    omissions: list[str] = field(default_factory=list)  # notes that belong to no one server

    @property
    def folder(self) -> str | None:
        """The imported file's folder on the host, if that is known."""
        is_known = self.is_on_the_host and self.file != STANDARD_INPUT
        return str(self.file.absolute().parent) if is_known else None

    def inside(self, container: Container | None) -> "Surroundings":
        return replace(self, container=container) if container else self

    def text_of(self, path: str, folder: str | None = None) -> str | None:
        """Read the file itself, or else a copy that lies beside the imported one."""
        if path in self.given:
            return self.given[path]
        path = from_folder(path, folder)
        if self.container and path in self.container.files:
            return self.container.files[path]
        if self.file == STANDARD_INPUT:
            return None
        path = outside(path, self.container) or UNKNOWN + path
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

    def shown(self, path: str, folder: str | None) -> str:
        """The path by which the user knows a file."""
        path = from_folder(path, folder)
        return outside(path, self.container) or path

    def misses(self, what: str, path: str, folder: str | None) -> None:
        """Note a file that may start servers, and that is not at hand."""
        self.omissions.append(
            f"{what} {self.shown(path, folder)} is not found, so any server in it is "
            "left out. Put a copy of it beside the file that you import, and import that again."
        )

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
