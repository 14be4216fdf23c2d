"""One command's dealings with one host. Nothing is connected until a step needs it."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from llamawright.agent.errors import Failure, NotPromoted
from llamawright.agent.host import Consent
from llamawright.agent.measure.phases import Phase
from llamawright.agent.operations.operation import Change, texts_of
from llamawright.agent.progress import Reporter
from llamawright.agent.spec import Scope
from llamawright.agent.spec.request import Served, Setup
from llamawright.agent.store.history import Run
from llamawright.config.host_file import HostFile
from llamawright.lazy import lazy
from llamawright.remote import uploads
from llamawright.remote.agent import Agent
from llamawright.remote.record import Notes, Record
from llamawright.remote.runner import LocalRunner, Runner
from llamawright.remote.shell import Shell

if TYPE_CHECKING:
    from llamawright.proxmox.machine import Machine, Plan

PASSING = "(passing)"  # for a machine with no host file; none can have this name


class Watcher(Reporter, Protocol):
    """The person at the terminal, if there is one."""

    def begin(self, step: str) -> None: ...

    def end(self, step: str, changes: list[str], dry: bool) -> None: ...

    def secret(self, question: str) -> str | None: ...

    def confirm(self, question: str) -> bool | None: ...

    def ask(self, question: str, default: str = "") -> str | None: ...


@dataclass
class Session:
    host: HostFile
    watcher: Watcher
    dry: bool = False
    provisioning: bool = False
    applies_the_file: bool = False  # as provision does, and a rebuild by hand
    if_due: bool = False
    yes: bool = False
    force: bool = False  # go on with a model that seems not to fit
    consent: Consent = field(default=Consent())
    restore: dict[str, Served] = field(default_factory=dict, repr=False)
    left_undone: list[Failure] = field(default_factory=list)  # told of once the rest is done
    runs: list[Run] = field(default_factory=list)
    next_step: str | None = None  # of the playbook
    got_meanwhile: list[str] = field(default_factory=list)  # the models of the `build` step
    model_failure: Failure | None = None  # that it met, which is the next step's to tell
    awaits_vm: bool = False  # in a dry run: there is no guest to look at yet
    awaits_cpu: bool = False  # in a dry run: the guest's CPU type or cores are about to change
    vm_plan: "Plan | None" = None
    take_over: bool | None = None  # whether the user agreed to it, once asked
    may_remove: bool | None = None  # likewise, for servers that the host file no longer has
    speeds_before: dict[str, dict[Phase, float]] = field(default_factory=dict)  # by server
    _open: ExitStack = field(default_factory=ExitStack)

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()

    @lazy
    def record(self) -> Record:
        return Record(self.host.name)

    @lazy
    def machine(self) -> "Machine":
        # Imported here, since its libraries are slow to import and most commands need none.
        from llamawright.proxmox.guests import Container, VirtualMachine

        assert self.host.proxmox
        last_id = self.record.notes.vmid
        kind = Container if self.host.proxmox.is_container else VirtualMachine
        return kind(self.host.name, self.host.proxmox, self.watcher, last_id)

    @lazy
    def shell(self) -> Shell:
        runner = self._new_runner()
        self._open.callback(runner.close)
        return Shell(runner, self._sudo_password)

    @lazy
    def agent(self) -> Agent:
        notes = self.record.notes
        spec = uploads.with_checksums(self.host.spec, notes, self.watcher)
        shell = self.connect()
        setup = Setup(spec, self._scope())
        agent = Agent(shell, setup, self.watcher, self.provisioning, notes.agent)
        self._open.callback(agent.close)
        return agent

    def change(self, change: Change[Any]) -> list[str]:
        """Look, and act only if there is something to do. Returns what that was."""
        planned = self.agent.pending(change)
        if planned and not self.dry:
            self.remember()
            result = self.agent.apply(change)
            if isinstance(result, Run):
                self.runs.append(result)
        return texts_of(planned)

    @property
    def is_connected(self) -> bool:
        return "agent" in vars(self)

    def leave_undone(self, failure: Failure) -> None:
        """Say it now as well as at the end, since a later step may fail because of it."""
        self.watcher.warn(f"{failure.cause} {failure.fix}")
        self.left_undone.append(failure)

    def require_all_done(self) -> None:
        if self.left_undone:
            causes = "\n".join(failure.cause for failure in self.left_undone)
            fixes = dict.fromkeys(failure.fix for failure in self.left_undone)
            raise NotPromoted(causes, " ".join(fixes))

    def agrees(self, question: str) -> bool:
        return self.yes or bool(self.watcher.confirm(question))

    def read_notes(self) -> Notes:
        """Read the controller's notes now, rather than when a step first needs them."""
        return self.record.notes

    def connect(self) -> Shell:
        """Connect now, rather than when a step first needs it."""
        return self.shell

    def hang_up(self) -> None:
        """Leave the agent in the middle of a question. The next starts another, on this login."""
        if self.is_connected:
            vars(self).pop("agent").close()

    def disconnect(self) -> None:
        self._open.close()
        for name in ("shell", "agent"):
            vars(self).pop(name, None)

    def remember(self) -> None:
        """Note that this controller has provisioned the host, and in which scope."""
        self.record.notes.scope = self.agent.setup.scope
        self.record.notes.ssh = self._ssh_address
        self.record.save()

    @property
    def owns_machine(self) -> bool:
        """Whether the host is a Proxmox guest that we make, rather than adopt."""
        return self.host.proxmox is not None and not self.host.proxmox.adopt

    @property
    def _ssh_address(self) -> str | None:
        return self.host.ssh.address if self.host.ssh else None

    def _new_runner(self) -> Runner:
        if self.host.local:
            return LocalRunner()
        from llamawright.remote.ssh import SshRunner  # slow to import as well
        from llamawright.steps.login import login_to, note_the_instance

        login = login_to(self.host, self.record, lambda: self.machine)
        runner = SshRunner(login, self.watcher, pin=not self.dry)
        was_never_noted = self.provisioning and self.record.notes.instance_id is None
        if self.host.proxmox and not self.dry and (runner.has_pinned or was_never_noted):
            note_the_instance(self.record, self.machine)
        return runner

    def _scope(self) -> Scope:
        if self.host.scope:
            return self.host.scope
        if self.host.local:
            return "user"
        notes = self.record.notes
        if notes.scope and notes.ssh == self._ssh_address:
            return notes.scope  # whatever sudo allows today
        if self.owns_machine or self.shell.can_be_root:
            return "system"
        if self.host.name != PASSING:
            self.watcher.warn(
                "The login cannot use sudo, so everything runs as that user, with no sandbox."
            )
        return "user"

    def _sudo_password(self) -> str | None:
        if self.host.name == PASSING:
            return None
        if self.host.sudo_password:
            return self.host.sudo_password.reveal("sudo password")
        return self.watcher.secret(f"sudo password on {self.host.name}: ")
