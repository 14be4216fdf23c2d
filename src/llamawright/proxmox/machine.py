"""One host's virtual machine: look at what exists, list what is missing, and do only that."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeVar

from llamawright.agent.errors import Failure
from llamawright.agent.progress import Reporter
from llamawright.config.proxmox import ProxmoxSpec
from llamawright.proxmox import images, inventory, node, privileges, tasks, wanted
from llamawright.proxmox.client import Client, Parameters, Refused
from llamawright.proxmox.inventory import Vm

__all__ = ["VirtualMachine", "Vm"]

ATTEMPTS = 5
Result = TypeVar("Result")


@dataclass(frozen=True)
class Step:
    action: str
    run: Callable[[], object]


class VirtualMachine:
    def __init__(self, name: str, spec: ProxmoxSpec, reporter: Reporter) -> None:
        self._name = name
        self._spec = spec
        self._reporter = reporter
        self._warned: set[str] = set()

    def find(self) -> Vm | None:
        """The VM that we made. It is an error if there is none and somebody else's is in its place."""
        found = inventory.survey(self._client, self._name, self._spec)
        if found.rival and not self._is_being_created(found.rival.vmid):
            raise inventory.rivalry(self._name, self._spec, found.rival)
        return found.ours

    def pending(self) -> list[str]:
        """What `ensure` would do. Changes nothing."""
        if vm := self.find():
            return [step.action for step in self._steps_to_finish(vm)]
        if any(task.kind == "qmcreate" for task in self._unfinished_tasks(None)):
            return [f"wait for the VM that is being created on {self._spec.node}, then carry on"]
        node.preflight(self._client, self._spec)
        return [
            *(step.action for step in self._steps_to_fetch_image()),
            self._creation,
            self._growth,
            "start the VM",
        ]

    def ensure(self, public_key: str) -> list[str]:
        """Bring the VM into being and start it, from wherever an earlier run stopped."""
        done = []
        vm = self._find_when_settled()
        if vm is None:
            cores = node.preflight(self._client, self._spec).cores
            done += _run(self._steps_to_fetch_image())
            vm = self._create(public_key, self._spec.cores or cores)
            done.append(self._creation)
        return done + _run(self._steps_to_finish(vm))

    def node_cpu_flags(self) -> frozenset[str]:
        """The flags, as the kernel spells them, of the node that the VM is on or would be made on."""
        vm = self.find()
        return node.hardware(self._client, vm.node if vm else self._spec.node).cpu_flags

    def destroy(self) -> list[str]:
        """Stop the VM that we made and delete it, with its disks."""
        vm = self._find_when_settled()
        if vm is None:
            # To a token that may not see VMs, every cluster looks empty.
            vmid = node.free_id(self._client, self._spec)
            self._require(privileges.on_future_vm(self._spec, vmid, "VM.Audit"))
            return []
        _check_deletable(vm)
        self._require(privileges.on_vm(self._spec, vm.vmid, "VM.PowerMgmt", "VM.Allocate"))
        stop = self._task(f"stop VM {vm.vmid}", "post", f"{vm.path}/status/stop")
        delete = self._task(f"delete VM {vm.vmid} and its disks", "delete", vm.path, {"purge": 1})
        return _run([stop, delete] if vm.running else [delete])

    @cached_property
    def _client(self) -> Client:
        return Client(self._spec)

    @cached_property
    def _image(self) -> images.Image:
        return images.resolve(self._spec)

    @property
    def _creation(self) -> str:
        return f"create VM {wanted.dns_name(self._name)} on {self._spec.node}"

    @property
    def _growth(self) -> str:
        return f"grow the disk to {wanted.size_text(self._spec.disk)}"

    def _unfinished_tasks(self, vm: Vm | None) -> list[tasks.Task]:
        """What an interrupted run left going. A VM has no mark until its create task has ended."""
        running = tasks.running(self._client, vm.node if vm else self._spec.node, self._spec.token_id)
        if vm:
            return [task for task in running if task.subject == str(vm.vmid)]
        return [task for task in running if task.kind in ("download", "qmcreate")]

    def _is_being_created(self, vmid: int) -> bool:
        return any(task.subject == str(vmid) for task in self._unfinished_tasks(None))

    def _find_when_settled(self) -> Vm | None:
        vm = inventory.survey(self._client, self._name, self._spec).ours
        for task in self._unfinished_tasks(vm):
            # Its result does not matter: what it failed to do shows up as still missing.
            tasks.wait(self._client, task, f"wait for an earlier {task.kind} task", self._reporter)
        return self.find()  # even with nothing to wait for, as a task may have ended just now

    def _steps_to_fetch_image(self) -> list[Step]:
        if images.is_stored(self._client, self._spec.node, self._image):
            return []
        download = partial(images.download, self._client, self._spec.node, self._image, self._reporter)
        return [Step(f"download {self._image.name} to {self._image.storage}", download)]

    def _steps_to_finish(self, vm: Vm) -> list[Step]:
        for warning in wanted.drift(self._spec, vm.vmid, vm.config):
            if warning not in self._warned:
                self._warned.add(warning)
                self._reporter.warn(warning)

        steps, needs = [], []
        if (disk := wanted.disk_mib(vm.config)) and disk < self._spec.disk:
            storage = vm.config[wanted.SYSTEM_DISK].partition(":")[0]
            steps.append(Step(self._growth, partial(self._grow_disk, vm)))
            needs.append(privileges.on_vm(self._spec, vm.vmid, "VM.Config.Disk"))
            needs.append(privileges.Need(f"/storage/{storage}", privileges.ON_DISK_STORAGE))
        if not vm.running:
            steps.append(self._task("start the VM", "post", f"{vm.path}/status/start"))
            needs.append(privileges.on_vm(self._spec, vm.vmid, "VM.PowerMgmt"))
        self._require(*needs)
        return steps

    def _create(self, public_key: str, cores: int) -> Vm:
        parameters = wanted.creation(
            self._name,
            self._spec,
            identity=str(uuid.uuid4()),
            cores=cores,
            image_volume=self._image.volume,
            public_key=public_key,
        )

        def under_a_free_id() -> Vm:
            vmid = node.free_id(self._client, self._spec)
            path = f"/nodes/{self._spec.node}/qemu"
            self._task(self._creation, "post", path, {**parameters, "vmid": vmid}).run()
            return inventory.read(self._client, self._spec.node, vmid)

        if self._spec.vmid:
            return under_a_free_id()
        return _retry(under_a_free_id, when="already exists")  # somebody else took the id first

    def _grow_disk(self, vm: Vm) -> None:
        # The size is absolute, so asking twice does no harm. Busy file storage often needs that.
        size = {"disk": wanted.SYSTEM_DISK, "size": wanted.size_text(self._spec.disk)}
        _retry(self._task(self._growth, "put", f"{vm.path}/resize", size).run, when="got timeout")
        if vm.running:
            self._reporter.note("The guest's file system grows to fill the disk at its next boot.")

    def _task(self, action: str, method: str, path: str, parameters: Parameters | None = None) -> Step:
        def run() -> None:
            tasks.finish(self._client, self._client.begin(method, path, parameters), action, self._reporter)

        return Step(action, run)

    def _require(self, *needs: privileges.Need) -> None:
        privileges.require(self._client, self._spec.token_id, needs)


def _run(steps: list[Step]) -> list[str]:
    for step in steps:
        step.run()
    return [step.action for step in steps]


def _retry(attempt: Callable[[], Result], when: str) -> Result:
    for _ in range(ATTEMPTS - 1):
        try:
            return attempt()
        except Refused as refusal:
            if when not in refusal.reason:
                raise
    return attempt()


def _check_deletable(vm: Vm) -> None:
    """Proxmox would refuse too, but only after we had stopped the VM."""
    if vm.config.get("protection") == "1":
        raise Failure(
            f"VM {vm.vmid} is protected from deletion.",
            f"If you mean to delete it, run on {vm.node}: qm set {vm.vmid} --protection 0",
        )
    if lock := vm.config.get("lock"):
        raise Refused(f"delete VM {vm.vmid}", f"VM is locked ({lock})")
