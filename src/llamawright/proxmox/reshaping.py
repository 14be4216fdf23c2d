"""Bringing an existing guest into line with its host file, and back if it then does not start."""

import time
from collections.abc import Callable
from functools import partial

from llamawright.agent.errors import Failure
from llamawright.config.proxmox import CLUSTER_CPU, ProxmoxSpec
from llamawright.proxmox import (
    container_differences,
    devices,
    differences,
    inventory,
    node,
    options,
    placement,
    power,
    privileges,
    wanted,
)
from llamawright.proxmox.actions import Cluster, Step, do_nothing, retry
from llamawright.proxmox.changes import Change, Edits, Target, edited, options_of
from llamawright.proxmox.differences import FIRST_BOOT_AGAIN
from llamawright.proxmox.inventory import Vm
from llamawright.proxmox.kinds import VM, Kind
from llamawright.proxmox.refusals import Reason, Refused

SNAPSHOT_PREFIX = "llamawright-"
SNAPSHOT_SERVES_SECONDS = 3600  # so that a run which is repeated does not take another

# The words that list an action.
SET_UP_CLONE = "set up the clone"
SNAPSHOT = "take a snapshot"


class Reshaping:
    """The work that brings one guest into line with its host file, and starts it.

    The constructor looks and checks, and changes nothing.
    """

    def __init__(self, cluster: Cluster, vm: Vm) -> None:
        self._cluster = cluster
        self._vm = vm
        self._rules = differences if vm.kind is VM else container_differences
        inventory.check_not_halted(vm)
        self._is_fresh_clone = wanted.is_fresh_clone(cluster.name, vm.vmid, vm.config)
        self._target = self._find_target()
        pending = inventory.pending_options(cluster.client, vm)
        self.changes: list[Change] = []  # how the VM differs as it is now
        self._to_send: dict[str, str | None] = {}  # what it would still lack at its next start
        if not self._is_fresh_clone:  # a fresh clone gets all its options in one step
            found = self._rules.differences(self._target, vm.config)
            self.changes = [each for each in found if not each.is_optional or self._can_make(each)]
            at_next_start = self._rules.differences(self._target, edited(vm.config, pending))
            self._to_send = options_of(each for each in at_next_start if each.needs_restart)
            if cluster.spec.pci_mappings:
                for warning in differences.obstacles_to_a_gpu(cluster.spec, vm.vmid, vm.config):
                    cluster.reporter.warn(warning)
        self._at_a_start = [change for change in self.changes if change.needs_restart]
        self._at_once = [change for change in self.changes if not change.needs_restart]
        ours = options_of(self.changes) | self._to_send
        self.also_pending = {key: value for key, value in pending.items() if key not in ours}
        self._check_privileges()
        self._check_node()

    @property
    def needs_restart(self) -> bool:
        return self._vm.running and bool(self._at_a_start)

    @property
    def grows_disk(self) -> bool:
        size = options.disk_mib(self._vm.config)
        wanted_size = self._cluster.spec.disk_wanted
        return bool(size and wanted_size and size < wanted_size)

    def steps(
        self, public_key: str, may_restart: bool, before_first_boot: Callable[[], None]
    ) -> list[Step]:
        """The steps, in order. Changes that need a restart are left out unless one is allowed."""
        steps = []
        if self._is_fresh_clone:
            steps.append(Step(SET_UP_CLONE, partial(self._set_up_clone, public_key)))
        if self.grows_disk:
            steps.append(Step(grow_disk_action(self._cluster.spec), self._grow_disk))
        steps += [Step(str(each), partial(self._set, each.options)) for each in self._at_once]
        if self._at_a_start and (may_restart or not self._vm.running):
            steps += self._steps_to_change(before_first_boot)
        elif self._to_send and not self._at_a_start:
            withdraw = f"withdraw the pending change of {', '.join(self._to_send)}"
            steps.append(Step(withdraw, partial(self._set, self._to_send)))
        if steps and self._needs_snapshot():
            steps.insert(0, Step(SNAPSHOT, self._take_snapshot))
        if not self._vm.running and not self._at_a_start:
            steps.append(Step(start_action(self._vm.kind), self._start))
        return steps

    def _steps_to_change(self, before_first_boot: Callable[[], None]) -> list[Step]:
        """List each change as a step, though the last step, the start, makes them all."""
        listed = [Step(str(change), do_nothing) for change in self._at_a_start]
        kind = self._vm.kind
        action = (
            f"shut the {kind.noun} down and start it" if self._vm.running else start_action(kind)
        )
        return [*listed, Step(action, partial(self._change_and_start, before_first_boot))]

    def _find_target(self) -> Target:
        cluster = self._cluster
        spec = cluster.spec
        cluster.require(privileges.on_nodes(None if spec.cpu == CLUSTER_CPU else self._vm.node))
        here = node.hardware(cluster.client, self._vm.node)
        # A fresh clone's CPU type is the template's, and so not one to keep.
        existing = None if self._is_fresh_clone else self._vm
        cpu = placement.cpu_type(cluster.client, spec, here, existing, cluster.reporter)
        return Target(spec, here, cpu)

    @property
    def _new_network_card(self) -> dict[str, str]:
        """The card's properties, or none if it stays as it is."""
        return options.properties(self._to_send.get("net0") or "")

    @property
    def _adds_gpu(self) -> bool:
        return any(option.startswith("hostpci") for option in self._to_send)

    def _can_make(self, change: Change) -> bool:
        """Whether the token may make a change now. If it never will, say how root can."""
        vm = self._vm
        spec = self._cluster.spec
        needed = {privileges.to_set(spec, option) for option in change.options}
        needed |= {"VM.Snapshot"} if spec.snapshot else set()
        lacking = privileges.lacking(self._cluster.client, f"/vms/{vm.vmid}", needed)
        if lacking:
            flags = " ".join(f"--{key} {value}" for key, value in change.options.items())
            self._cluster.reporter.note(
                f"the token lacks {' and '.join(lacking)} to {change}; "
                f"on {vm.node}, root can run: {vm.kind.tool} set {vm.vmid} {flags}"
            )
        return not lacking and "lock" not in vm.config

    def _check_privileges(self) -> None:
        vm = self._vm
        spec = self._cluster.spec
        to_set = self._to_send | options_of(self._at_once)
        on_vm = {privileges.to_set(spec, option) for option in to_set}
        needs = []
        if self.grows_disk or "efidisk0" in self._to_send:
            on_vm.add("VM.Config.Disk")
            needs.append(privileges.on_disks(options.disk_storage(vm.config)))
        if on_vm and spec.snapshot:
            on_vm.add("VM.Snapshot")
        if self._at_a_start or not vm.running:
            on_vm.add("VM.PowerMgmt")
        if self.needs_restart and devices.slots(vm.config):
            on_vm.add(privileges.to_set(spec, "onboot"))  # for `check_can_start_again`
        if on_vm:
            needs.insert(0, privileges.on_vm(spec, vm.vmid, *sorted(on_vm)))
        if new_card := self._new_network_card:
            old_card = options.properties(vm.config["net0"])
            for card in (new_card, old_card):  # leaving a bridge takes the same as joining it
                if "bridge" in card:
                    needs.append(privileges.on_bridge(card["bridge"], card.get("tag")))
        if self._adds_gpu:
            needs += privileges.on_mappings(spec)
        self._cluster.require(*needs)

    def _check_node(self) -> None:
        """Refuse a change that the VM's node cannot honour."""
        client = self._cluster.client
        spec = self._cluster.spec
        if self.changes:
            node.check_cpu_and_memory(spec, self._target.node, spec.memory or 0)
        if card := self._new_network_card:
            node.check_bridge(client, self._vm.node, card["bridge"])
        if self._adds_gpu:
            node.check_mappings(client, spec, self._vm.node)

    def _set_up_clone(self, public_key: str) -> None:
        name = self._cluster.name
        self._set(wanted.initial_options(name, self._target, self._vm.config, public_key))

    def _change_and_start(self, before_first_boot: Callable[[], None]) -> None:
        """Make the changes and start the VM. One that ran before, and now will not, is put back."""
        vm = self._vm
        inventory.check_unlocked(vm, f"change {vm.label}")
        while_off = {}
        beforehand = {}
        for key, value in self._to_send.items():
            if self._rules.set_only_while_off(key, vm.config):
                while_off[key] = value
            else:
                beforehand[key] = value
        if vm.running:
            power.check_can_start_again(self._cluster, vm)
        self._set(beforehand)  # these wait as pending, so that a refusal costs no outage
        if vm.running:
            power.shut_down(self._cluster, vm)
        try:
            if vm.kind is VM and any(key in while_off for key in FIRST_BOOT_AGAIN):
                before_first_boot()
            self._set(while_off, running=False)
            self._start()
        except Refused as refusal:
            if not vm.running:
                raise
            raise self._put_back(refusal) from None
        except Failure as failure:  # nobody knows how far Proxmox has got
            if vm.running:
                failure.cause += f"\nThe {vm.kind.noun} was shut down, and may still be stopped."
            raise

    def _put_back(self, refusal: Refused) -> Failure:
        """Try to have the guest running as it was. The failure says what state it is left in."""
        guest = f"The {self._vm.kind.noun}"
        causes = [refusal.cause]
        state = f"{guest} has its old settings back, and is running."
        try:
            self._restore()
        except Failure as failure:
            causes.append(failure.cause)
            state = f"{guest} is running, but may not have its old settings back."
        fix = refusal.fix
        try:
            self._start()
        except Failure as failure:
            causes.append(failure.cause)
            state = f"{guest} was shut down for this change, and is still stopped."
            fix = failure.fix
        return Failure("\n".join(dict.fromkeys([*causes, state])), fix)

    def _restore(self) -> None:
        """Give the options that we changed their old values, and remove those that we added."""
        vm = self._vm
        now = inventory.read(self._cluster.client, vm.node, vm.vmid, vm.kind).config
        # The EFI disk stays: it is harmless, and removing it would leave an unused disk.
        ours = options_of(self._at_a_start).keys() - {"efidisk0"}
        before = {key: vm.config.get(key) for key in sorted(ours)}
        edits = {key: value for key, value in before.items() if now.get(key) != value}
        self._set(edits, running=False)

    def _set(self, edits: Edits, running: bool = True) -> None:
        """`running` is False once we have shut the guest down."""
        if not edits:
            return
        removed = [key for key, value in edits.items() if value is None]
        parameters = {**edits, "delete": ",".join(removed) or None}  # a None is not sent
        path = f"{self._vm.path}/config"
        if self._vm.kind is VM:
            self._cluster.task("change the VM", "post", path, parameters).run()
        else:
            with devices.with_roots_remedies(self._vm, running and self._vm.running):
                retry(partial(self._cluster.client.put, path, parameters), when=Reason.VM_BUSY)

    def _start(self) -> None:
        power.start(self._cluster, self._vm)

    def _grow_disk(self) -> None:
        spec = self._cluster.spec
        parameters = {
            "disk": options.system_disk(self._vm.config),
            "size": options.size_text(spec.disk_wanted or 0),
        }
        path = f"{self._vm.path}/resize"
        resize = self._cluster.task(grow_disk_action(spec), "put", path, parameters)
        # The size is absolute, so asking twice does no harm. Busy file storage often needs that.
        retry(resize.run, when=Reason.TIMED_OUT)

    def _needs_snapshot(self) -> bool:
        """Whether the host file asks for snapshots, and the VM has no recent one of ours."""
        if not self._cluster.spec.snapshot or self._is_fresh_clone:
            return False
        for snapshot in self._cluster.client.get(f"{self._vm.path}/snapshot"):
            if snapshot["name"].startswith(SNAPSHOT_PREFIX):
                age = time.time() - int(snapshot["snaptime"])
                if age < SNAPSHOT_SERVES_SECONDS:
                    return False
        return True

    def _take_snapshot(self) -> None:
        vm = self._vm
        name = SNAPSHOT_PREFIX + time.strftime("%Y%m%d-%H%M%S")
        description = "; ".join(map(str, self.changes))
        parameters = {"snapname": name, "description": description or None}
        self._cluster.task(SNAPSHOT, "post", f"{vm.path}/snapshot", parameters).run()
        rollback = f"{vm.kind.tool} rollback {vm.vmid} {name}"
        self._cluster.reporter.note(f"to go back to this moment, run on {vm.node}: {rollback}")


def grow_disk_action(spec: ProxmoxSpec) -> str:
    return f"grow the disk to {options.size_text(spec.disk_wanted or 0)}"


def start_action(kind: Kind) -> str:
    return f"start the {kind.noun}"
