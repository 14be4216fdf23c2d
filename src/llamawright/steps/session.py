"""One command's dealings with one host. Nothing is connected until a step needs it."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from llamawright.agent.errors import Failure
from llamawright.agent.history import Run
from llamawright.agent.measure.phases import Phase
from llamawright.agent.operations.operation import Change, texts_of
from llamawright.agent.progress import Reporter
from llamawright.agent.request import Served, Setup
from llamawright.agent.spec import Scope
from llamawright.config.host_file import HostFile
from llamawright.config.proxmox import USUAL_USER, ProxmoxSpec
from llamawright.lazy import lazy
from llamawright.remote import uploads
from llamawright.remote.agent import Agent
from llamawright.remote.record import Notes, Record
from llamawright.remote.runner import LocalRunner, Runner, Unreachable
from llamawright.remote.shell import Shell

if TYPE_CHECKING:  # these libraries are slow to import, and most commands need neither
    from llamawright.proxmox.virtual_machine import Plan, VirtualMachine
    from llamawright.remote.ssh import Login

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
    if_due: bool = False
    yes: bool = False
    force: bool = False
    restore: dict[str, Served] = field(default_factory=dict, repr=False)
    runs: list[Run] = field(default_factory=list)
    awaits_vm: bool = False  # in a dry run: there is no guest to look at yet
    awaits_cpu: bool = False  # in a dry run: the guest's CPU is about to change
    vm_plan: "Plan | None" = None
    take_over: bool | None = None  # whether the user agreed to it, once asked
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
    def vm(self) -> "VirtualMachine":
        from llamawright.proxmox.virtual_machine import VirtualMachine

        assert self.host.proxmox
        return VirtualMachine(
            self.host.name, self.host.proxmox, self.watcher, self.record.notes.vmid
        )

    @lazy
    def shell(self) -> Shell:
        runner = self._connect()
        self._open.callback(runner.close)
        return Shell(runner, self._sudo_password)

    @lazy
    def agent(self) -> Agent:
        spec = uploads.with_checksums(self.host.spec, self.record.notes, self.watcher)
        agent = Agent(
            self.shell,
            Setup(spec, self._scope()),
            self.watcher,
            self.provisioning,
            self.record.notes.agent,
        )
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

    def agrees(self, question: str) -> bool:
        return self.yes or bool(self.watcher.confirm(question))

    def read_notes(self) -> Notes:
        """Read the controller's notes now, rather than when a step first needs them."""
        return self.record.notes

    def connect(self) -> Shell:
        """Connect now, rather than when a step first needs it."""
        return self.shell

    def disconnect(self) -> None:
        self._open.close()
        for name in ("shell", "agent"):
            vars(self).pop(name, None)

    def remember(self) -> None:
        self.record.notes.scope = self.agent.setup.scope
        self.record.notes.ssh = self.host.ssh.address if self.host.ssh else None
        self.record.save()

    def _connect(self) -> Runner:
        if self.host.local:
            return LocalRunner()
        from llamawright.remote.ssh import Login, SshRunner

        if self.host.proxmox:
            login = self._login_to_vm(self.host.proxmox)
        else:
            assert self.host.ssh
            login = Login(self.host.ssh.address, self.host.ssh.key, self.record.pins)
        return SshRunner(login, self.watcher, pin=not self.dry)

    def _login_to_vm(self, vm: ProxmoxSpec) -> "Login":
        from llamawright.remote.ssh import Login

        if not vm.adopt and not self.record.ssh_key.exists():
            raise Failure(
                f"This controller has no SSH key for {self.host.name}.",
                f"Provision it, or copy {self.record.folder} from the controller that did.",
            )
        user, key = (
            (vm.user, vm.ssh_key) if vm.adopt else (vm.user or USUAL_USER, self.record.ssh_key)
        )
        address = f"{user}@{self._vm_address(vm)}" if user else self._vm_address(vm)
        return Login(
            address,
            key,
            self.record.pins,
            ours=not vm.adopt,
            vouch=lambda kind: self.vm.host_key(kind),
        )

    def _vm_address(self, vm: ProxmoxSpec) -> str:
        last = self.record.notes.address
        if vm.guest_address:  # the host file may have a new one that the VM has not been given yet
            return vm.hostname or last or vm.guest_address
        try:
            address = self.vm.address() or last
        except Failure:
            if not last:
                raise
            address = last
        if not address:
            raise Unreachable(
                f"No guest agent tells the address of {self.host.name}.",
                "Set `hostname`, or install qemu-guest-agent in the VM and enable it in the VM's options.",
            )
        return address

    def _scope(self) -> Scope:
        if self.host.scope or self.host.local:
            return self.host.scope or "user"
        notes = self.record.notes
        if notes.scope and notes.ssh == (
            self.host.ssh and self.host.ssh.address
        ):  # whatever sudo allows today
            return notes.scope
        if (self.host.proxmox and not self.host.proxmox.adopt) or self.shell.can_be_root:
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
