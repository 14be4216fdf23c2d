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
        "When to update to a newer commit, as a systemd calendar expression.", "monthly"
    )
    ignore: tuple[Trigger, ...] = setting("The reasons for which no rebuild should start.", ())
    commit_age: int = setting(
        "How old a commit must be before an unattended rebuild takes it.",
        3 * 86400,
        unit="duration",
    )
    window: str | None = setting(
        "The host's local hours in which an unattended rebuild may start.",
        None,
        pattern=rf"{CLOCK} ?- ?{CLOCK}",
        example="02:00-06:00",
    )
    often_off: bool = setting(
        "The machine is often switched off. A rebuild that is due then waits until the machine is "
        "idle.",
        False,
    )
    idle_for: int = setting(
        "How long the machine must have been idle before an `often_off` host starts a rebuild, or "
        "any host restarts a server with no door after a package upgrade.",
        900,
        unit="duration",
    )
    keep: int = setting(
        "How many earlier versions of each server are kept for `rollback`.", 3, minimum=1
    )


@dataclass(frozen=True, kw_only=True)
class UserCheck:
    prompt: str = setting("A chat message to send.")
    expect: str = setting("A regular expression that the answer must contain, in any letter case.")
    max_tokens: int = setting(
        "The most tokens of answer to wait for, not counting the model's thinking.", 256, minimum=1
    )
    reasoning: bool | None = setting(
        "Whether the model thinks before this answer. If unset, the server's setting applies.", None
    )
    server: str | None = setting("The server to ask. If unset, all are asked.", None)


@dataclass(frozen=True, kw_only=True)
class GateSpec:
    tolerance: float = setting(
        "How much slower an update may be, in percent.", 10.0, minimum=1, maximum=90
    )
    time_limit: int = setting(
        "How long the speeds are compared before the result is called inconclusive.",
        150,
        unit="duration",
        minimum=1,
    )
    check_limit: int = setting(
        "How long the built-in checks may take after a change of yours, or while the server is "
        "stopped. Those that the old version passed with the same model always run.",
        360,
        unit="duration",
        minimum=1,
    )
    max_divergence: float | None = setting(
        "How far a new build's probabilities, embeddings or scores may be from the old build's. "
        "If unset, 0.02 nats for chat, 0.01 for embedding and 0.1 for reranking.",
        None,
        minimum=0,
    )
    load_timeout: int = setting(
        "How long a model may take to load.", 900, unit="duration", minimum=1
    )
    side_by_side: bool | None = setting(
        "Whether the memory holds the old and the new version of a server at once. If unset, that "
        "is estimated.",
        None,
    )
    idle_wait: int = setting(
        "How long a change waits for open requests to finish.", 900, unit="duration"
    )
    max_downtime: int = setting(
        "How long a server may be stopped to test its new version, where the memory does not hold "
        "both.",
        600,
        unit="duration",
        minimum=1,
    )
    probation: int = setting(
        "For this long after a new version takes over, crashes, a hang or errors bring the old "
        "one back.",
        900,
        unit="duration",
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
