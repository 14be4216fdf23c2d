"""One host's virtual machine: look at what exists, list what is missing, and do only that."""

from collections import defaultdict
from collections.abc import Callable
from threading import Lock

from llamawright.agent.errors import BadInput, Failure
from llamawright.agent.progress import ProgressUnit, Reporter
from llamawright.config.proxmox import ProxmoxSpec
from llamawright.lazy import lazy
from llamawright.proxmox import (
    creation,
    guest_agent,
    inventory,
    node,
    options,
    placement,
    privileges,
    tasks,
)
from llamawright.proxmox.actions import Cluster, do_nothing, run_all
from llamawright.proxmox.client import Client
from llamawright.proxmox.inventory import Vm
from llamawright.proxmox.machine import Plan
from llamawright.proxmox.reshaping import SET_UP_CLONE, START, Reshaping, grow_disk_action

# One lock for each cluster. Hosts that are provisioned together would otherwise each download
# the image, and pick the same id.
ONE_NEW_VM_AT_A_TIME: defaultdict[str, Lock] = defaultdict(Lock)


class VirtualMachine:
    """The `Machine` that is a QEMU VM."""

    def __init__(
        self, name: str, spec: ProxmoxSpec, reporter: Reporter, last_id: int | None = None
    ) -> None:
        self._name = name
        self._spec = spec
        self._reporter = _SaysOnce(reporter)
        self._last_id = last_id

    def find(self) -> Vm | None:
        """The VM that we made or adopted.

        It is an error if there is none and somebody else's is in its place.
        """
        if self._spec.adopt:
            return self._adopted()
        survey = self._survey()
        if rival := survey.rival:
            # Ours looks like somebody else's while it is being made: locked, and not yet marked.
            may_be_ours = "lock" in rival.config and self._is_being_made()
            if not may_be_ours:
                raise inventory.rival_failure(self._name, self._spec, rival)
        return survey.ours

    def plan(self) -> Plan:
        """What `ensure` would do if it may restart the VM. Changes nothing."""
        if vm := self.find():
            return self._plan_to_reshape(vm)
        if self._is_being_made():
            return Plan(["wait for the VM that is being created, then carry on"])
        return self._plan_to_create()

    def pending(self) -> list[str]:
        return self.plan().actions

    def ensure(
        self,
        public_key: str,
        may_restart: bool = False,
        before_first_boot: Callable[[], None] = do_nothing,
    ) -> list[str]:
        """Bring the VM into being, into shape and up, from wherever an earlier run stopped.

        `before_first_boot` is called before a change after which cloud-init makes new host keys.
        """
        done = []
        vm = self._find_when_settled()
        if vm is None:
            with ONE_NEW_VM_AT_A_TIME[self._spec.api]:
                new_vm = creation.Creation(self._cluster)
                done += run_all(new_vm.preparations())
                vm = new_vm.make(public_key)
            done.append(new_vm.action)
        steps = Reshaping(self._cluster, vm).steps(public_key, may_restart, before_first_boot)
        done += run_all(steps)
        return done

    def node_cpu_flags(self) -> frozenset[str]:
        """The CPU flags, as the kernel spells them, of the node that the VM is or would be on."""
        vm = self.find()
        node_name = vm.node if vm else placement.candidates(self._client, self._spec)[0]
        return frozenset(node.hardware(self._client, node_name).cpu.flags)

    def address(self) -> str | None:
        """Where the VM answers now, as its cloud-init settings or its guest agent say."""
        vm = self.find()
        if vm is None:
            return None
        return vm.static_address or guest_agent.address_of(self._client, vm)

    def host_key(self, kind: str) -> str | None:
        """The SSH host key of that kind, as the guest agent tells it. None if it cannot."""
        vm = self.find()
        return guest_agent.host_key(self._client, vm, kind) if vm else None

    def destroy(self) -> list[str]:
        """Stop the VM that we made and delete it, with its disks."""
        if self._spec.adopt:
            raise BadInput(f"VM {self._spec.vmid} was adopted, so llamawright does not delete it.")
        cluster = self._cluster
        vm = self._find_when_settled()
        if vm is None:
            # To a token that may not see VMs, every cluster looks empty.
            vmid = node.free_id(self._client, self._spec)
            cluster.require(privileges.on_future_vm(self._spec, vmid, "VM.Audit"))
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

    def _plan_to_reshape(self, vm: Vm) -> Plan:
        reshaping = Reshaping(self._cluster, vm)
        steps = reshaping.steps(public_key="", may_restart=True, before_first_boot=do_nothing)
        return Plan(
            actions=[step.action for step in steps],
            existing=vm,
            changes=reshaping.changes,
            needs_restart=reshaping.needs_restart,
            also_pending=reshaping.also_pending,
            grows_disk=reshaping.grows_disk,
        )

    def _plan_to_create(self) -> Plan:
        new_vm = creation.Creation(self._cluster)
        actions = [step.action for step in new_vm.preparations()]
        actions.append(new_vm.action)
        if self._spec.template:
            actions.append(SET_UP_CLONE)
        actions += [grow_disk_action(self._spec), START]
        return Plan(actions, grows_disk=True)

    def _survey(self) -> inventory.Survey:
        return inventory.survey(self._client, self._name, self._spec, self._last_id)

    def _adopted(self) -> Vm:
        vmid = self._spec.vmid
        assert vmid
        vm = inventory.by_id(self._client, vmid)
        if vm is None:  # it may exist, but be hidden from the token
            self._cluster.require(privileges.on_vm(self._spec, vmid, "VM.Audit"))
        if vm is None or options.is_template(vm.config):
            raise BadInput(
                f"There is no VM {vmid} to adopt.",
                "Correct `vmid`; `qm list` on its node shows the ids.",
            )
        return vm

    def _tasks_on(self, vm: Vm) -> list[tasks.Task]:
        """Our tasks that are still working on the VM."""
        running = tasks.running(self._client, vm.node, self._spec.token_id)
        return [task for task in running if task.subject == str(vm.vmid)]

    def _tasks_towards_a_new_vm(self) -> list[tasks.Task]:
        """Our tasks that are still downloading an image or making a VM.

        They may be for another host: a VM has no mark until the task that makes it has ended.
        """
        client = self._client
        spec = self._spec
        template = inventory.by_id(client, spec.template) if spec.template else None
        node_names = [template.node] if template else placement.candidates(client, spec)
        running = []
        for node_name in node_names:
            running += tasks.running(client, node_name, spec.token_id)
        return [task for task in running if task.kind in ("download", *creation.TASK_KINDS)]

    def _is_being_made(self) -> bool:
        return any(task.kind in creation.TASK_KINDS for task in self._tasks_towards_a_new_vm())

    def _find_when_settled(self) -> Vm | None:
        """Wait for the tasks that an interrupted run left going, then find the VM."""
        vm = self._adopted() if self._spec.adopt else self._survey().ours
        unfinished = self._tasks_on(vm) if vm else self._tasks_towards_a_new_vm()
        for task in unfinished:
            # Its result does not matter: what it failed to do shows up as still missing.
            tasks.wait(self._client, task, f"wait for an earlier {task.kind} task", self._reporter)
        return self.find()  # even with nothing to wait for, as a task may have ended just now


class _SaysOnce:
    """A reporter that drops repeats, since planning and acting come to the same remarks."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self._said: set[str] = set()

    def note(self, text: str) -> None:
        self._say(self._reporter.note, text)

    def warn(self, text: str) -> None:
        self._say(self._reporter.warn, text)

    def progress(
        self, label: str, done: int = 0, total: int = 0, unit: ProgressUnit = "items"
    ) -> None:
        self._reporter.progress(label, done, total, unit)

    def _say(self, report: Callable[[str], None], text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            report(text)


def _check_deletable(vm: Vm) -> None:
    """Refuse a protected or locked VM. Proxmox would too, but only after we had stopped it."""
    if vm.config.get("protection") == "1":
        raise Failure(
            f"VM {vm.vmid} is protected from deletion.",
            f"If you mean to delete it, run on {vm.node}: qm set {vm.vmid} --protection 0",
        )
    inventory.check_unlocked(vm, f"delete VM {vm.vmid}")
