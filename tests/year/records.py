"""What really happened on the simulated machine, which is all that the promises are judged by."""

from dataclasses import dataclass

from tests.year.server import Program


@dataclass(frozen=True)
class Start:
    in_service: bool
    program: Program | None  # None if the launcher refused
    can_start: bool


@dataclass(frozen=True)
class Stop:
    """The agent stopped a server that was working."""

    program: Program
    lacks: set[str]
    was_busy: bool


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

    @property
    def alert(self):
        return self.run.get("alert")

    @property
    def outcome(self):
        return self.run["outcomes"][-1]

    @property
    def verdict(self):
        return self.outcome["verdict"]

    def __str__(self):
        subject = self.alert or "; ".join(self.run["reasons"])
        words = " ".join([self.outcome["cause"], *self.outcome["warnings"]])
        return f"{self.run['action']} ({subject}) {self.verdict}: {words!r}{'' if self.arrived else ' (lost)'}"


@dataclass(frozen=True)
class Bug:
    """A traceback, or an error that the agent calls unexpected."""

    trace: str
