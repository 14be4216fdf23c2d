"""How work in progress tells whoever is watching."""

from typing import Literal, Protocol

ProgressUnit = Literal["bytes", "items"]


class Reporter(Protocol):
    def note(self, text: str) -> None:
        """A line that is worth keeping."""

    def warn(self, text: str) -> None:
        """A line that the user should act on."""

    def progress(
        self, label: str, done: int = 0, total: int = 0, unit: ProgressUnit = "items"
    ) -> None:
        """What is happening now. With no total, how long it takes is unknown."""
