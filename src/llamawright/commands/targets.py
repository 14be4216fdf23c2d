"""Which machines a command is for."""

from dataclasses import dataclass

from llamawright.agent.errors import BadInput
from llamawright.agent.spec import Scope, ServerSpec
from llamawright.commands.frame import Frame
from llamawright.commands.values import listed
from llamawright.config.host_file import HostFile, SshSpec
from llamawright.config.loading import hosts_in, known_hosts, load_host, only_host
from llamawright.config.reader import value_of
from llamawright.remote.record import Record
from llamawright.steps.session import PASSING, Session

NO_NAME = ""  # looking it up fails, with advice on what can be named


@dataclass(frozen=True)
class Targets:
    """--host and --group, as they were given."""

    host: str | None
    group: str | None = None

    @property
    def is_one(self) -> bool:
        """Whether the flags name a single host, or leave it to be the only one.

        A group of one does not count, so that a script can rely on the shape of the JSON.
        """
        return "," not in (self.host or "") and self.group is None

    @property
    def are_named(self) -> bool:
        return self.host is not None or self.group is not None

    def names(self) -> list[str]:
        """The hosts that were named, once each. With neither flag, all that are provisioned."""
        if not self.are_named:
            return [name for name in sorted(known_hosts()) if Record(name).provisioned]
        names = _items_of(self.host)
        for group in _items_of(self.group):
            names += hosts_in(group)
        return list(dict.fromkeys(names))

    def files(self) -> dict[str, HostFile]:
        """Read every named host's file, before any is acted on. With none named, the only one's."""
        names = self.names() if self.are_named else [only_host() or NO_NAME]
        return {name: load_host(name) for name in names}


def _items_of(flag: str | None) -> list[str]:
    if flag is None:
        return []
    # An empty flag, as from a variable that is not set, must not mean all of them.
    return listed(flag) or [NO_NAME]


def to_look_at(frame: Frame, host: str | None, ssh: str | None, scope: Scope | None) -> Session:
    """A session with a host, a machine that has no host file, or this machine.

    It leaves no trace on either side.
    """
    if host and ssh:
        raise BadInput("Give --host or --ssh, not both.")
    file = load_host(host) if host else _stand_in_file(ssh, scope)
    return Session(file, frame.terminal, dry=True)


def _stand_in_file(ssh: str | None, scope: Scope | None) -> HostFile:
    """A host file for a machine that has none."""
    login = SshSpec(address=value_of(SshSpec, "address", ssh)) if ssh else None
    servers = {"chat": ServerSpec(model=())}
    return HostFile(name=PASSING, local=not ssh, ssh=login, scope=scope, servers=servers)
