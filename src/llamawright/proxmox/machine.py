"""What the steps need of a Proxmox guest, whatever its kind."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from llamawright.proxmox.changes import Change
from llamawright.proxmox.options import Config


class Instance(Protocol):
    """A guest that exists, as it was when it was found."""

    @property
    def vmid(self) -> int: ...

    @property
    def node(self) -> str: ...

    @property
    def running(self) -> bool: ...

    @property
    def identity(self) -> str:
        """What tells it from a later guest with the same id and name."""

    @property
    def label(self) -> str:
        """Its kind and id."""

    @property
    def title(self) -> str:
        """Those, and its name."""

    @property
    def config(self) -> Config: ...

    @property
    def static_address(self) -> str | None: ...

    @property
    def cpu_type(self) -> str:
        """`host` for one that sees all of its node's CPU."""


@dataclass(frozen=True)
class Plan:
    """What it takes to bring a host's guest into being, into shape and up."""

    actions: list[str]  # words for people
    existing: Instance | None = None
    changes: list[Change] = field(default_factory=list)
    needs_restart: bool = False
    # Other people's pending options, which a restart applies too.
    also_pending: dict[str, str | None] = field(default_factory=dict)
    grows_disk: bool = False
    shortage: str | None = None  # of free memory on the node, for a new VM
    restart_declined: bool = False

    @property
    def is_running(self) -> bool:
        return self.existing is not None and self.existing.running

    @property
    def changes_cpu_type(self) -> bool:
        return any("cpu" in change.options for change in self.changes)

    @property
    def changes_cores(self) -> bool:
        return any({"cores", "sockets", "vcpus"} & set(change.options) for change in self.changes)


class Machine(Protocol):
    """One host's guest, which may not exist yet."""

    def find(self) -> Instance | None:
        """Return the guest that we made or adopted. Fails if somebody else's is in its place."""

    def plan(self) -> Plan:
        """Say what `ensure` would do if it may restart the guest. Changes nothing."""

    def ensure(
        self, public_key: str, may_restart: bool, before_first_boot: Callable[[], None]
    ) -> list[str]:
        """Bring the guest into being, into shape and up. Returns what that took.

        `before_first_boot` is called before a change after which it has new SSH host keys.
        """

    def node_cpu_flags(self) -> frozenset[str]:
        """Return the CPU flags of the node that the guest is, or would be, on."""

    def address(self) -> str | None:
        """Return where the guest answers now, if Proxmox can tell."""

    def host_key(self, kind: str) -> str | None:
        """Return its SSH host key of that kind, if Proxmox can tell."""

    def instance_id(self) -> str | None:
        """Return what cloud-init knows it by. With a new one, it makes new SSH host keys."""

    def failure_to_grow(self) -> str | None:
        """Return what the node said, if it last grew the disk and could not fill it."""

    def restart(self) -> None: ...

    def account_of_itself(self) -> list[str]:
        """Return what the node knows that bears on the guest's silence, a line each."""

    def deletion(self) -> list[str]:
        """Say what `destroy` would delete. Fails if that includes a disk of the owner's."""

    def destroy(self) -> list[str]:
        """Stop the guest that we made, and delete it with its disks."""
