"""How a host looks after itself: its rebuilds, its gate and its watch."""

from dataclasses import dataclass
from typing import Literal

from .settings import setting

Trigger = Literal[
    "schedule", "kernel", "driver", "toolkit", "compiler", "libc", "cpu", "model", "settings"
]
CheckName = Literal[
    "known-answers",
    "long-prompt",
    "end-of-turn",
    "json-schema",
    "tool-call",
    "vision",
    "reasoning",
    "prompt-cache",
    "saved-slot",
    "system-message",
    "concurrency",
    "speculation",
    "probabilities",
]
CLOCK = r"([01]?\d|2[0-3]):[0-5]\d"


@dataclass(frozen=True, kw_only=True)
class RebuildSpec:
    schedule: str = setting(
        "When to move to a newer commit: a systemd calendar expression.", "monthly"
    )
    ignore: tuple[Trigger, ...] = setting("Triggers to switch off.", ())
    commit_age: int = setting(
        "How old a commit must be for an unattended run to take it.", 3 * 86400, unit="duration"
    )
    window: str | None = setting(
        "The host's local hours in which an unattended rebuild may start.",
        None,
        pattern=rf"{CLOCK} ?- ?{CLOCK}",
        example="02:00-06:00",
    )
    often_off: bool = setting(
        "The machine is often switched off: catch up only once it is idle.", False
    )
    idle_for: int = setting(
        "How long an `often_off` machine must have been idle.", 900, unit="duration"
    )
    keep: int = setting(
        "Generations kept for rollback, besides the one that is serving.", 3, minimum=1
    )


@dataclass(frozen=True, kw_only=True)
class UserCheck:
    prompt: str = setting("A chat message to send.")
    expect: str = setting("A regular expression that the answer must contain, in any letter case.")
    max_tokens: int = setting(
        "The longest answer to wait for, besides its thought.", 256, minimum=1
    )
    reasoning: bool | None = setting(
        "Whether the model thinks first; as the server has it if unset.", None
    )
    server: str | None = setting("The server to ask; all of them if unset.", None)


@dataclass(frozen=True, kw_only=True)
class GateSpec:
    tolerance: float = setting(
        "The slowdown, in percent, that is accepted.", 10.0, minimum=1, maximum=90
    )
    time_limit: int = setting(
        "How long to sample speed before giving up.", 150, unit="duration", minimum=1
    )
    check_limit: int = setting(
        "How long the built-in checks may take while you wait, or the server is stopped. "
        "Those that the incumbent passed run regardless.",
        360,
        unit="duration",
        minimum=1,
    )
    max_divergence: float | None = setting(
        "How far a new build's numbers may be from the incumbent's, on the same model. If unset: "
        "0.02 nats for chat, 0.01 for embedding and 0.1 for reranking.",
        None,
        minimum=0,
    )
    load_timeout: int = setting(
        "How long a model may take to load.", 900, unit="duration", minimum=1
    )
    side_by_side: bool | None = setting(
        "Whether two copies fit in memory; worked out if unset.", None
    )
    idle_wait: int = setting("How long to wait for open requests to end.", 900, unit="duration")
    max_downtime: int = setting(
        "How long the incumbent may be stopped when two copies do not fit.",
        600,
        unit="duration",
        minimum=1,
    )
    probation: int = setting(
        "How long after a promotion crashes, a hang or errors undo it.", 900, unit="duration"
    )
    skip: tuple[CheckName, ...] = setting("Built-in checks to leave out.", ())
    checks: tuple[UserCheck, ...] = setting("Your own checks.", ())


@dataclass(frozen=True, kw_only=True)
class WatchSpec:
    interval: int = setting("How often the servers are looked at.", 20, unit="duration", minimum=1)
    patience: int = setting(
        "How long a server may neither make progress nor use the CPU before it counts as hung.",
        60,
        unit="duration",
        minimum=1,
    )
    heartbeat: int = setting(
        "How often a `ping` notifier is called.", 300, unit="duration", minimum=1
    )
