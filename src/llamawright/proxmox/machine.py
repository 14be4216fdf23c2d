"""One host's virtual machine: look at what exists, list what is missing, and do only that."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from threading import Lock

from llamawright.agent.errors import BadInput, Failure
from llamawright.agent.progress import ProgressUnit, Reporter
from llamawright.config.proxmox import ProxmoxSpec
from llamawright.lazy import lazy
from llamawright.proxmox import creation, guest_agent, inventory, node, options, placement, privileges, tasks
from llamawright.proxmox.actions import Cluster, run_all
from llamawright.proxmox.client import Client, Refused
from llamawright.proxmox.differences import Change
from llamawright.proxmox.inventory import Vm
from llamawright.proxmox.reshaping import Reshaping, growth

__all__ = ["Plan", "VirtualMachine", "Vm"]

# By cluster. Hosts that are provisioned together would each download the image, and pick the same id.
ONE_NEW_VM_AT_A_TIME: defaultdict[str, Lock] = defaultdict(Lock)


@dataclass(frozen=True)
class Plan:
    actions: list[str]
    vm: Vm | None = None
    changes: list[Change] = field(default_factory=list)
    needs_restart: bool = False
    also_pending: dict[str, str | None] = field(default_factory=dict)  # other people's, which a restart applies too


class VirtualMachine:
    def __init__(self, name: str, spec: ProxmoxSpec, reporter: Reporter, last_id: int | None = None) -> None:
        self._name = name
        self._spec = spec
        self._reporter = _SaysOnce(reporter)
        self._last_id = last_id

    def find(self) -> Vm | None:
        """The VM that we made or adopted. It is an error if there is none and somebody else's is in its place."""
        if self._spec.adopt:
            return self._adopted()
        found = inventory.survey(self._client, self._name, self._spec, self._last_id)
        if found.rival and not ("lock" in found.rival.config and self._is_being_made()):
            raise inventory.rivalry(self._name, self._spec, found.rival)
        return found.ours

    def plan(self) -> Plan:
        """What `ensure` would do if it may restart the VM. Changes nothing."""
        if vm := self.find():
            work = Reshaping(self._cluster, vm)
            actions = [step.action for step in work.steps("", True, lambda: None)]
            return Plan(actions, vm, work.changes, work.needs_restart, work.also_pending)
        if self._is_being_made():
            return Plan(["wait for the VM that is being created, then carry on"])
        new = creation.Creation(self._cluster)
        first = [*(step.action for step in new.preparations()), new.action]
        return Plan([*first, *["set up the clone"] * bool(self._spec.template), growth(self._cluster), "start the VM"])

    def pending(self) -> list[str]:
        return self.plan().actions

    def ensure(
        self, public_key: str, may_restart: bool = False, before_first_boot: Callable[[], None] = lambda: None
    ) -> list[str]:
        """Bring the VM into being, into shape and up, from wherever an earlier run stopped."""
        done = []
        vm = self._find_when_settled()
        if vm is None:
            with ONE_NEW_VM_AT_A_TIME[self._spec.api]:
                new = creation.Creation(self._cluster)
                done += run_all(new.preparations())
                vm = new.make(public_key)
            done.append(new.action)
        return done + run_all(Reshaping(self._cluster, vm).steps(public_key, may_restart, before_first_boot))

    def node_cpu_flags(self) -> frozenset[str]:
        """The flags, as the kernel spells them, of the node that the VM is on or would be made on."""
        vm = self.find()
        where = vm.node if vm else placement.candidates(self._client, self._spec)[0]
        return frozenset(node.hardware(self._client, where).cpu.flags)

    def address(self) -> str | None:
        """Where the VM answers now, as its cloud-init settings or its guest agent say."""
        vm = self.find()
        return options.static_address(vm.config) or guest_agent.address_of(self._client, vm) if vm else None

    def host_key(self, kind: str) -> str | None:
        vm = self.find()
        return guest_agent.host_key(self._client, vm, kind) if vm else None

    def destroy(self) -> list[str]:
        """Stop the VM that we made and delete it, with its disks."""
        if self._spec.adopt:
            raise BadInput(f"VM {self._spec.vmid} was adopted, so llamawright does not delete it.")
        cluster, vm = self._cluster, self._find_when_settled()
        if vm is None:
            # To a token that may not see VMs, every cluster looks empty.
            cluster.require(privileges.on_future_vm(self._spec, node.free_id(self._client, self._spec), "VM.Audit"))
            return []
        _check_deletable(vm)
        cluster.require(privileges.on_vm(self._spec, vm.vmid, "VM.PowerMgmt", "VM.Allocate"))
        stop = cluster.task(f"stop VM {vm.vmid}", "post", f"{vm.path}/status/stop")
        delete = cluster.task(f"delete VM {vm.vmid} and its disks", "delete", vm.path, {"purge": 1})
        return run_all([stop, delete] if vm.running else [delete])

    @lazy
    def _client(self) -> Client:
        return Client(self._spec)

    @lazy
    def _cluster(self) -> Cluster:
        return Cluster(self._name, self._spec, self._client, self._reporter)

    def _adopted(self) -> Vm:
        vmid = self._spec.vmid
        assert vmid
        vm = inventory.by_id(self._client, vmid)
        if vm is None:
            self._cluster.require(privileges.on_vm(self._spec, vmid, "VM.Audit"))
        if vm is None or vm.config.get("template") == "1":
            raise BadInput(f"There is no VM {vmid} to adopt.", "Correct `vmid`; `qm list` on its node shows the ids.")
        return vm

    def _unfinished_tasks(self, vm: Vm | None) -> list[tasks.Task]:
        """What an interrupted run left going. A VM has no mark until the task that makes it has ended."""
        client, spec = self._client, self._spec
        if vm:
            return [each for each in tasks.running(client, vm.node, spec.token_id) if each.subject == str(vm.vmid)]
        template = inventory.by_id(client, spec.template) if spec.template else None
        nodes = [template.node] if template else placement.candidates(client, spec)
        running = [task for name in nodes for task in tasks.running(client, name, spec.token_id)]
        return [task for task in running if task.kind in ("download", *creation.TASK_KINDS)]

    def _is_being_made(self) -> bool:
        return any(task.kind in creation.TASK_KINDS for task in self._unfinished_tasks(None))

    def _find_when_settled(self) -> Vm | None:
        spec = self._spec
        vm = self._adopted() if spec.adopt else inventory.survey(self._client, self._name, spec, self._last_id).ours
        for task in self._unfinished_tasks(vm):
            # Its result does not matter: what it failed to do shows up as still missing.
            tasks.wait(self._client, task, f"wait for an earlier {task.kind} task", self._reporter)
        return self.find()  # even with nothing to wait for, as a task may have ended just now


class _SaysOnce:
    """A run plans and then acts, and both come to the same remarks."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self._said: set[str] = set()

    def note(self, text: str) -> None:
        self._say(self._reporter.note, text)

    def warn(self, text: str) -> None:
        self._say(self._reporter.warn, text)

    def progress(self, label: str, done: int = 0, total: int = 0, unit: ProgressUnit = "items") -> None:
        self._reporter.progress(label, done, total, unit)

    def _say(self, voice: Callable[[str], None], text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            voice(text)


def _check_deletable(vm: Vm) -> None:
    """Proxmox would refuse too, but only after we had stopped the VM."""
    if vm.config.get("protection") == "1":
        raise Failure(
            f"VM {vm.vmid} is protected from deletion.",
            f"If you mean to delete it, run on {vm.node}: qm set {vm.vmid} --protection 0",
        )
    if lock := vm.config.get("lock"):
        raise Refused(f"delete VM {vm.vmid}", f"VM is locked ({lock})")
