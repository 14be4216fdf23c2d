"""One command's dealings with one host. Nothing is connected until a step needs it."""

from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

from llamawright.agent import codec
from llamawright.agent.errors import Failure
from llamawright.agent.history import Run
from llamawright.agent.progress import Reporter
from llamawright.agent.request import Arguments, Setup
from llamawright.agent.spec import Scope
from llamawright.config.host_file import HostFile
from llamawright.remote import uploads
from llamawright.remote.agent import NONE, Agent
from llamawright.remote.record import Record
from llamawright.remote.runner import LocalRunner, Runner
from llamawright.remote.shell import Shell

if TYPE_CHECKING:  # these libraries are slow to import, and most commands need neither
    from llamawright.proxmox.machine import VirtualMachine

ENDS_IN_A_VERDICT = ("serve", "rebuild", "rollback")


class Watcher(Reporter, Protocol):
    """The person at the terminal, if there is one."""

    def begin(self, step: str) -> None: ...

    def end(self, step: str, changes: list[str], dry: bool) -> None: ...

    def secret(self, question: str) -> str | None: ...


@dataclass
class Session:
    host: HostFile
    watcher: Watcher
    dry: bool = False
    provisioning: bool = False
    if_due: bool = False
    runs: list[Run] = field(default_factory=list)
    awaits_vm: bool = False  # in a dry run: there is no guest to look at yet
    _open: ExitStack = field(default_factory=ExitStack)

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()

    @cached_property
    def record(self) -> Record:
        return Record(self.host.name)

    @cached_property
    def vm(self) -> "VirtualMachine":
        from llamawright.proxmox.machine import VirtualMachine

        assert self.host.proxmox
        return VirtualMachine(self.host.name, self.host.proxmox, self.watcher)

    @cached_property
    def shell(self) -> Shell:
        runner = self._connect()
        self._open.callback(runner.close)
        return Shell(runner, self._sudo_password)

    @cached_property
    def agent(self) -> Agent:
        spec = uploads.with_checksums(self.host.spec, self.record.notes, self.watcher)
        agent = Agent(self.shell, Setup(spec, self._scope()), self.watcher, self.provisioning)
        self._open.callback(agent.close)
        return agent

    def change(self, subject: str, arguments: Arguments = NONE) -> list[str]:
        """Look, and act only if there is something to do. Returns what that was."""
        changes = self.agent.pending(subject, replace(arguments, dry=self.dry))
        if changes and not self.dry:
            self.remember()
            result = self.agent.apply(subject, arguments)
            if result and subject in ENDS_IN_A_VERDICT:
                self.runs.append(codec.decode(Run, result))
        return changes

    def remember(self) -> None:
        self.record.notes.scope = self.agent.setup.scope
        self.record.notes.ssh = self.host.ssh.address if self.host.ssh else None
        self.record.save()

    def _connect(self) -> Runner:
        if self.host.local:
            return LocalRunner()
        from llamawright.remote.ssh import Login, SshRunner

        if vm := self.host.proxmox:
            if not self.record.ssh_key.exists():
                raise Failure(
                    f"This controller has no SSH key for {self.host.name}.",
                    f"Provision it, or copy {self.record.folder} from the controller that did.",
                )
            login = Login(f"{vm.user}@{vm.guest_address}", self.record.ssh_key, self.record.pins, ours=True)
        else:
            assert self.host.ssh
            login = Login(self.host.ssh.address, self.host.ssh.key, self.record.pins)
        return SshRunner(login, self.watcher, pin=not self.dry)

    def _scope(self) -> Scope:
        if self.host.scope or self.host.local:
            return self.host.scope or "user"
        notes = self.record.notes
        if notes.scope and self.host.ssh and notes.ssh == self.host.ssh.address:  # whatever sudo allows today
            return notes.scope
        if self.host.proxmox or self.shell.can_be_root:
            return "system"
        self.watcher.warn("The login cannot use sudo, so everything runs as that user, with no sandbox.")
        return "user"

    def _sudo_password(self) -> str | None:
        if self.host.sudo_password:
            return self.host.sudo_password.reveal("sudo password")
        return self.watcher.secret(f"sudo password on {self.host.name}: ")
