"""What runs servers. A service is one server, the trial, the door or its loader."""

import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from ..hardware.resources import read_cores
from ..spec.request import Setup
from ..store.layout import Layout
from ..store.programs import service_of
from ..system import priority
from ..system.files import read_text

# With a request open, the engines close their port on SIGTERM and hang; a second one ends them.
GRACE_SECONDS = 0.3


def is_alive(pid: int) -> bool:
    after_the_name = read_text(f"/proc/{pid}/stat").rpartition(") ")[2]
    state = after_the_name[:1]
    return state not in ("", "Z", "X")  # gone, a zombie, or dead


@dataclass(frozen=True)
class Condition:
    """What the supervisor knows of a service."""

    pid: int | None
    crashes: int  # since it was last stopped or restarted on purpose
    is_at_rest: bool = False  # stopped on purpose, or on its way up or down
    is_starting: bool = False


class Supervisor(ABC):
    restarts_what_crashes = False

    def __init__(self, layout: Layout, setup: Setup) -> None:
        self.layout = layout
        self.setup = setup

    @property
    def goes_first(self) -> bool:
        return self.setup.spec.cpu_priority == "high"

    @property
    def weight(self) -> int:
        """That of each service's control group. The door has as much as a server that it relays."""
        return (
            priority.weight_for(read_cores().physical) if self.goes_first else priority.USUAL_WEIGHT
        )

    @property
    def nice(self) -> int:
        """Their level, which takes privileges, and counts where no control group does."""
        return priority.nice_for(read_cores().physical) if self.goes_first else 0

    @abstractmethod
    def start(self, service: str) -> None:
        """Start the service, unless it is running."""

    @abstractmethod
    def stop(self, service: str) -> None:
        """Stop the service, and return once its process has gone."""

    @abstractmethod
    def pid(self, service: str) -> int | None: ...

    @abstractmethod
    def exit_status(self, service: str) -> int | None:
        """How the service's process ended, where that is known; a signal is negative."""

    @abstractmethod
    def detach(
        self, name: str, argv: Sequence[str], afterwards: Sequence[str] = (), yielding: bool = True
    ) -> None:
        """Run `argv` free of the caller, and at low priority if `yielding`.

        `afterwards` runs however `argv` ends.
        """

    @abstractmethod
    def condition(self, service: str) -> Condition: ...

    def restart(self, service: str) -> None:
        """End the service's process, whatever state it is in, and start another."""
        self.stop(service)
        self.start(service)

    def hold(self, service: str, held: bool) -> None:  # noqa: B027
        """Keep the service from starting at boot, or let it again."""

    def mind_unloading(self, service: str) -> None:  # noqa: B027
        """Keep the service from starting at boot whenever the door has it unloaded."""

    def is_held(self, service: str) -> bool:
        return False

    def fend_off_restarts(self) -> None:  # noqa: B027
        """Keep package upgrades from restarting our services and jobs."""

    def trim_log(self, service: str) -> None:  # noqa: B027
        pass

    def yielding(self) -> AbstractContextManager[None]:
        """Give the job that this process belongs to the least share of the CPU, for a block."""
        return priority.session_lowered()

    def start_watch(self, argv: Sequence[str]) -> None:
        self.detach(f"watch-{time.time_ns()}", argv, yielding=False)

    @abstractmethod
    def forget(self, service: str) -> None:
        """Stop the service and remove what was installed for it."""

    def uninstall(self) -> None:
        """Remove whatever else was installed, and end any server that a lost state hides."""
        for pid_file in sorted(self.layout.run.glob(f"{service_of('*')}.pid")):
            self.stop(pid_file.name.partition(".")[0])

    def has_neighbours(self) -> bool:
        """Whether another host file's units are installed on this machine."""
        return False

    def has_failed(self, service: str) -> bool:
        return False

    @property
    def can_mount(self) -> bool:
        return False

    def mount(self, service: str, mounts: Mapping[str, str]) -> None:  # noqa: B027
        """Show the user's files inside the service's sandbox, from its next start."""

    def log_command(self, service: str, lines: int, follow: bool = False) -> list[str]:
        return tail_command(self.layout.log(service), lines, follow)


def tail_command(log: Path, lines: int, follow: bool) -> list[str]:
    following = ["-F"] if follow else []
    return ["tail", "-n", str(lines), *following, str(log)]
