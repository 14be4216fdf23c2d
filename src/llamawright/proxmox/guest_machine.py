"""One host's guest, of either kind: look at what exists, list what is missing, and do only that."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from threading import Lock

from llamawright.agent.errors import BadInput, Failure
from llamawright.agent.progress import ProgressUnit, Reporter
from llamawright.agent.store.layout import user_data_folder
from llamawright.config.proxmox import ProxmoxSpec
from llamawright.lazy import lazy
from llamawright.proxmox import (
    creation,
    inventory,
    network,
    node,
    options,
    placement,
    power,
    privileges,
    tasks,
    wanted,
)
from llamawright.proxmox.actions import Cluster, Step, do_nothing, run_all
from llamawright.proxmox.client import Client
from llamawright.proxmox.inventory import Vm
from llamawright.proxmox.machine import Plan
from llamawright.proxmox.refusals import Reason
from llamawright.proxmox.reshaping import SET_UP_CLONE, Reshaping, grow_disk_action, start_action

# One lock for each cluster. Hosts that are provisioned together would otherwise each download
# the image, and pick the same id.
ONE_NEW_VM_AT_A_TIME: defaultdict[str, Lock] = defaultdict(Lock)


class GuestMachine(ABC):
    """What a `Machine` does in the same way for a VM and for a container."""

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
        if survey.ours:
            inventory.check_kind(survey.ours, self._spec)
        else:
            self._check_not_hidden()
        return survey.ours

    def plan(self) -> Plan:
        """What `ensure` would do if it may restart the VM. Changes nothing."""
        if vm := self.find():
            return self._plan_to_reshape(vm)
        if self._is_being_made():
            return Plan(
                [f"wait for the {self._cluster.kind.noun} that is being created, then carry on"]
            )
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
        """Where the guest answers now, as its settings or its node say."""
        vm = self.find()
        if vm is None:
            return None
        if self._spec.guest_address and not options.takes_an_address(vm.config):
            return self._spec.guest_address  # which then only says where it is
        return vm.static_address or self._address_in_use(vm)

    def failure_to_grow(self) -> str | None:
        vm = self.find()
        if vm is None:
            return None
        task = tasks.last_on(self._client, vm.node, vm.vmid, typefilter="resize", source="all")
        if task is None:
            return None
        return tasks.complaint_of(self._client, task, Reason.FILE_SYSTEM_NOT_GROWN)

    def restart(self) -> None:
        if vm := self.find():
            power.check_can_start_again(self._cluster, vm)
            power.shut_down(self._cluster, vm)
            power.start(self._cluster, vm)

    def account_of_itself(self) -> list[str]:
        """What the node knows that bears on a guest's silence, a line each."""
        vm = self.find()
        if vm is None:
            return ["It no longer exists."]
        state = vm.halted_as or ("running" if vm.running else "stopped")
        card = options.properties(vm.config.get("net0", ""))
        given = vm.config.get("ipconfig0") or card.get("ip") or card.get("ip6") or "no address"
        servers = vm.config.get("nameserver") or " ".join(node.resolvers(self._client, vm.node))
        lines = [
            f"{vm.title} is {state}, on {network.name(card)}, and was given {given}.",
            f"Its DNS servers: {servers or 'none'}.",
            self._account_from_inside(vm),
        ]
        if task := tasks.last_on(self._client, vm.node, vm.vmid):
            said = " / ".join(tasks.last_words(self._client, task)) or "nothing"
            lines.append(f"Its last task, {task.kind}, logged: {said}")
        return lines

    @abstractmethod
    def _address_in_use(self, vm: Vm) -> str | None: ...

    @abstractmethod
    def _account_from_inside(self, vm: Vm) -> str: ...

    def deletion(self) -> list[str]:
        vm = self.find()
        if vm is None:
            return []
        disks = ", ".join(self._disks_to_delete(vm))
        return [f"delete {vm.label} on {vm.node}, with all that is on {disks}"]

    def _disks_to_delete(self, vm: Vm) -> list[str]:
        """Describe the disks that go with the VM, and refuse if one is the owner's."""
        pending = inventory.pending_options(self._client, vm)
        config = {key: value for key, value in pending.items() if value} | dict(vm.config)
        disks = options.owned_disks(config, vm.vmid)
        if theirs := [disks[k] for k in disks if not wanted.is_our_disk(self._spec, k, config)]:
            raise Failure(
                f"Deleting {vm.label} would delete what llamawright did not make: "
                f"{', '.join(theirs)}.",
                "In Proxmox, give each to another guest (Reassign Owner), or remove it. "
                "A disk that is only detached would still be deleted.",
            )
        return list(disks.values())

    def destroy(self) -> list[str]:
        """Stop the VM that we made and delete it, with its disks."""
        if self._spec.adopt:
            guest = f"{self._cluster.kind.noun} {self._spec.vmid}"
            raise BadInput(f"llamawright does not delete {guest}, since it was adopted.")
        cluster = self._cluster
        vm = self._find_when_settled()
        if vm is None:
            # To a token that may not see VMs, every cluster looks empty.
            vmid = node.free_id(self._client, self._spec)
            cluster.require(privileges.on_future_vm(self._spec, vmid, "VM.Audit"))
            return []
        _check_deletable(vm)
        self._disks_to_delete(vm)
        cluster.require(privileges.on_vm(self._spec, vm.vmid, "VM.PowerMgmt", "VM.Allocate"))
        stop = Step(f"stop {vm.label}", partial(power.stop, cluster, vm))
        delete = cluster.task(f"delete {vm.label} and its disks", "delete", vm.path, {"purge": 1})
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
        if not self._spec.is_container:  # whose disk is made at its size
            actions.append(grow_disk_action(self._spec))
        actions.append(start_action(self._cluster.kind))
        return Plan(actions, grows_disk=True, shortage=new_vm.shortage)

    def _survey(self) -> inventory.Survey:
        return inventory.survey(self._client, self._name, self._spec, self._last_id)

    def _check_not_hidden(self) -> None:
        """Refuse to take the guest for gone while its id is in use, and the token cannot look."""
        vmid = self._last_id
        if vmid is None or not node.is_taken(self._client, vmid):
            return
        if any(guest.vmid == vmid for guest in inventory.listed(self._client)):
            return  # it is somebody else's by now
        way_back = f"into the pool {self._spec.pool}" if self._spec.pool else "within its reach"
        notes = user_data_folder() / "controller" / self._name
        raise Failure(
            f"{self._name} was {self._cluster.kind.noun} {vmid}. A guest still has that id, "
            "but the API token can no longer see it.",
            f"Put it back {way_back}. If it is another guest by now, delete {notes}.",
        )

    def _adopted(self) -> Vm:
        vmid = self._spec.vmid
        assert vmid
        vm = inventory.by_id(self._client, vmid)
        if vm is None:  # it may exist, but be hidden from the token
            self._cluster.require(privileges.on_vm(self._spec, vmid, "VM.Audit"))
        if vm is None or options.is_template(vm.config):
            kind = self._cluster.kind
            raise BadInput(
                f"There is no {kind.noun} {vmid} to adopt.",
                f"Correct `vmid`; `{kind.tool} list` on its node shows the ids.",
            )
        inventory.check_kind(vm, self._spec)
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
            f"Proxmox has {vm.label} protected from deletion.",
            f"If you mean to delete it, run on {vm.node}: "
            f"{vm.kind.tool} set {vm.vmid} --protection 0",
        )
    inventory.check_unlocked(vm, f"delete {vm.label}")
