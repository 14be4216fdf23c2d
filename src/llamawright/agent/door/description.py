"""What the loader tells the door of the host, for its page."""

from dataclasses import dataclass, field
from typing import Literal

StateWord = Literal["loaded", "unloaded", "loading", "changing", "stopped", "down", "unknown"]
Tone = Literal["good", "warn", "bad", ""]


@dataclass(frozen=True)
class Serving:
    state: StateWord = "unknown"
    build: str = ""
    ram: int = 0  # bytes
    vram: int = 0
    last_use: float = 0.0
    is_pinned: bool = False


@dataclass(frozen=True)
class News:
    """An alert, or what a run did to one server."""

    headline: str
    server: str = ""  # none for the host itself
    at: float = 0.0
    detail: str = ""  # for an owner alone
    tone: Tone = "bad"


@dataclass(frozen=True)
class Description:
    memory: int = 0  # the host's, in bytes
    servers: dict[str, Serving] = field(default_factory=dict)
    alerts: list[News] = field(default_factory=list)
    runs: list[News] = field(default_factory=list)  # the newest first
