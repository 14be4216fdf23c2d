"""What a server is and can do. `models/traits.py` works it out."""

from dataclasses import dataclass
from typing import Literal

Ability = Literal[
    "completion", "tools", "vision", "audio", "thinking", "insert", "embedding", "reranking"
]


@dataclass(frozen=True)
class Traits:
    title: str = ""  # the model's own name
    size: int = 0  # of its files, in bytes
    parameters: int = 0
    quantisation: str = ""
    family: str = ""  # its architecture
    width: int = 0  # of an embedding
    context: int | None = None  # the tokens that one request may fill
    trained_context: int = 0
    tokeniser: str = ""  # its kind
    abilities: tuple[Ability, ...] = ()
    identity: str = ""  # changes when the model does
    acquired_at: float = 0.0

    def lacks(self, ability: Ability) -> bool:
        """One of which nothing is known lacks nothing."""
        return bool(self.abilities) and ability not in self.abilities

    @property
    def parameter_size(self) -> str:
        """Such as 135M or 8.2B."""
        if self.parameters >= 1e9:
            return f"{self.parameters / 1e9:.1f}B"
        return f"{self.parameters / 1e6:.0f}M" if self.parameters else ""
