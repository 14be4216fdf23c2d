"""What really happened on the simulated machine, which is all that the promises are judged by."""

from dataclasses import dataclass

from tests.year.server import Program

UNDECIDED = ("inconclusive", "failed")


@dataclass(frozen=True)
class Start:
    in_service: bool  # it is the main server, and no trial
    program: Program | None  # None if the launcher refused
    can_start: bool


@dataclass(frozen=True)
class Stop:
    """The agent stopped the main server while it was working."""

    program: Program
    lacks: set[str]
    was_busy: bool


@dataclass(frozen=True)
class TheirStart:
    """The owner's own server was started."""

    can_start: bool


@dataclass(frozen=True)
class TheirStop:
    """The agent stopped the owner's own server."""

    lacks: set[str]


@dataclass(frozen=True)
class Kill:
    pass


@dataclass(frozen=True)
class Doubt:
    """After a reboot, or on a read-only disk, a new watch cannot know whether the end of an alert went unwritten."""


@dataclass
class Amnesia:
    """The watch ended with no chance to write down what it had told, since the disk was read-only."""


@dataclass(frozen=True)
class Message:
    run: dict
    arrived: bool
    troubles: set[str]  # those that its writer could have known of
    is_from_before_the_boot: bool

    @property
    def alert(self):
        return self.run.get("alert")

    @property
    def outcome(self):
        """The last outcome of a server that reached no verdict, if there is one, or else the last of all."""
        final = {outcome["server"]: outcome for outcome in self.run["outcomes"]}.values()
        return max(reversed(final), key=lambda outcome: outcome["verdict"] in UNDECIDED)

    @property
    def has_a_verdict(self):
        return any(outcome["verdict"] not in (*UNDECIDED, "unchanged") for outcome in self.run["outcomes"])

    @property
    def verdict(self):
        return self.outcome["verdict"]

    def __str__(self):
        subject = self.alert or "; ".join(self.run["reasons"])
        words = " ".join([self.outcome["cause"], *self.outcome["warnings"]])
        lost = "" if self.arrived else " (lost)"
        return f"{self.run['action']} ({subject}) {self.outcome['server']} {self.verdict}: {words!r}{lost}"


@dataclass(frozen=True)
class Bug:
    """A traceback, or an error that the agent calls unexpected."""

    trace: str
