"""Which machines a command is for."""

from dataclasses import dataclass

from llamawright.agent.errors import BadInput
from llamawright.agent.spec import Scope, ServerSpec
from llamawright.commands.frame import Frame
from llamawright.commands.values import listed
from llamawright.config.host_file import HostFile, SshSpec
from llamawright.config.loading import hosts_in, known_hosts, load_host
from llamawright.config.reader import value_of
from llamawright.remote.record import Record
from llamawright.steps.session import PASSING, Session


@dataclass(frozen=True)
class Targets:
    """--host and --group, as they were given."""

    host: str | None
    group: str | None = None

    @property
    def is_one(self) -> bool:
        """By the flags and not by the count, so that a script can rely on the shape of the JSON."""
        return self.host is not None and "," not in self.host and self.group is None

    @property
    def are_named(self) -> bool:
        return self.host is not None or self.group is not None

    def names(self) -> list[str]:
        """With neither flag, every host that has been provisioned."""
        if not self.are_named:
            return [name for name in sorted(known_hosts()) if Record(name).provisioned]
        # An empty flag, as from a variable that is not set, must not mean all of them.
        named = [] if self.host is None else listed(self.host) or [""]
        groups = [] if self.group is None else listed(self.group) or [""]
        return list(dict.fromkeys([*named, *(name for group in groups for name in hosts_in(group))]))

    def files(self) -> dict[str, HostFile]:
        """All are read before any is acted on, and at least one must be named."""
        return {name: load_host(name) for name in (self.names() if self.are_named else [""])}


def to_look_at(frame: Frame, host: str | None, ssh: str | None, scope: Scope | None) -> Session:
    """A host, a machine with no host file, or this one. The session leaves no trace on either side."""
    if host and ssh:
        raise BadInput("Give --host or --ssh, not both.")
    place = SshSpec(address=value_of(SshSpec, "address", ssh)) if ssh else None
    passing = HostFile(name=PASSING, local=not ssh, ssh=place, scope=scope, servers={"chat": ServerSpec(model=())})
    return Session(load_host(host) if host else passing, frame.terminal, dry=True)
