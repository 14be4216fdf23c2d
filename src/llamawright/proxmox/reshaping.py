"""Bringing an existing VM into line with its host file, and back to what it was if it then does not start."""

import time
from collections.abc import Callable, Mapping
from functools import partial

from llamawright.agent.errors import Failure
from llamawright.config.proxmox import CLUSTER_CPU
from llamawright.proxmox import inventory, node, options, placement, privileges, wanted
from llamawright.proxmox.actions import Cluster, Step, retry
from llamawright.proxmox.client import Refused
from llamawright.proxmox.differences import FIRST_BOOT_AGAIN, WHILE_OFF, Target, differences, left_to_the_user
from llamawright.proxmox.inventory import Vm

SHUTDOWN_SECONDS = 300
SNAPSHOT_PREFIX = "llamawright-"
SNAPSHOT_SERVES_FOR = 3600  # so that a run which is repeated does not take another
RESTART = "shut the VM down and start it"


class Reshaping:
    """Making one looks and checks, and changes nothing."""

    def __init__(self, cluster: Cluster, vm: Vm) -> None:
        self._cluster = cluster
        self.vm = vm
        client, spec = cluster.client, cluster.spec
        cluster.require(privileges.on_nodes(None if spec.cpu == CLUSTER_CPU else vm.node))
        here = node.hardware(client, vm.node)
        self._is_fresh_clone = wanted.is_fresh_clone(cluster.name, vm.vmid, vm.config)
        known = None if self._is_fresh_clone else vm
        self._target = Target(spec, here, placement.cpu_type(client, spec, here, known, cluster.reporter))
        self.changes = [] if self._is_fresh_clone else differences(self._target, vm.config)
        waiting = inventory.pending_options(client, vm)
        at_next_start = {key: value for key, value in {**vm.config, **waiting}.items() if value is not None}
        unsent = [] if self._is_fresh_clone else differences(self._target, at_next_start)
        self._options = {key: value for change in unsent for key, value in change.options.items()}
        ours = {key for change in (*self.changes, *unsent) for key in change.options}
        self.also_pending = {key: value for key, value in waiting.items() if key not in ours}
        for warning in () if self._is_fresh_clone else left_to_the_user(spec, vm.vmid, vm.config):
            cluster.reporter.warn(warning)
        self._check()

    @property
    def needs_restart(self) -> bool:
        return self.vm.running and bool(self.changes)

    def steps(self, public_key: str, may_restart: bool, before_first_boot: Callable[[], None]) -> list[Step]:
        vm, steps = self.vm, []
        if self._is_fresh_clone:
            settings = wanted.made_ours(self._cluster.name, self._target, vm.config, public_key)
            steps.append(Step("set up the clone", partial(self._set, settings)))
        if self._disk_is_short:
            steps.append(Step(growth(self._cluster), self._grow_disk))
        if self.changes and (may_restart or not vm.running):
            described = [*map(str, self.changes), RESTART if vm.running else "start the VM"]
            steps += [Step(action, lambda: None) for action in described[:-1]]
            steps.append(Step(described[-1], partial(self._change_and_start, before_first_boot)))
        elif self._options and not self.changes:
            discard = f"withdraw the pending change of {', '.join(self._options)}"
            steps.append(Step(discard, partial(self._set, self._options)))
        if steps and self._cluster.spec.snapshot and not self._is_fresh_clone and not self._has_recent_snapshot():
            steps.insert(0, Step("take a snapshot", self._snapshot))
        if not vm.running and not self.changes:
            steps.append(Step("start the VM", self._start))
        return steps

    @property
    def _disk_is_short(self) -> bool:
        size, wanted_size = options.disk_mib(self.vm.config), self._cluster.spec.disk_wanted
        return bool(size and wanted_size and size < wanted_size)

    def _check(self) -> None:
        cluster, vm, spec = self._cluster, self.vm, self._cluster.spec
        on_vm, elsewhere = {privileges.to_set(option) for option in self._options}, []
        if self._disk_is_short or "efidisk0" in self._options:
            on_vm.add("VM.Config.Disk")
            elsewhere.append(privileges.on_disks(options.disk_storage(vm.config)))
        if on_vm and spec.snapshot:
            on_vm.add("VM.Snapshot")
        if self.changes or not vm.running:
            on_vm.add("VM.PowerMgmt")
        if card := options.properties(self._options.get("net0", "")):
            for each in (card, options.properties(vm.config["net0"])):  # leaving a bridge takes the same as joining it
                elsewhere += [privileges.on_bridge(each["bridge"], each.get("tag"))] if "bridge" in each else []
        passing_through = any(option.startswith("hostpci") for option in self._options)
        elsewhere += privileges.on_mappings(spec) if passing_through else []
        cluster.require(*[privileges.on_vm(spec, vm.vmid, *sorted(on_vm))] * bool(on_vm), *elsewhere)
        if self.changes:
            node.check_size(spec, self._target.node, spec.memory or 0)
        if card:
            node.check_bridge(cluster.client, vm.node, card["bridge"])
        if passing_through:
            node.check_mappings(cluster.client, spec, vm.node)

    def _change_and_start(self, before_first_boot: Callable[[], None]) -> None:
        vm = self.vm
        if lock := vm.config.get("lock"):
            raise Refused(f"change VM {vm.vmid}", f"VM is locked ({lock})")
        while_off = {key: value for key, value in self._options.items() if key in WHILE_OFF}
        # The rest goes first and waits as pending, so that a refusal costs no outage.
        self._set({key: value for key, value in self._options.items() if key not in while_off})
        if vm.running:
            timeout = {"timeout": SHUTDOWN_SECONDS}
            self._cluster.task("shut the VM down", "post", f"{vm.path}/status/shutdown", timeout).run()
        try:
            if while_off.keys() & FIRST_BOOT_AGAIN:
                before_first_boot()
            self._set(while_off)
            self._start()
        except Refused as refusal:
            if not vm.running:
                raise
            self._restore()
            self._start()
            raise Failure(f"{refusal.cause}\nThe VM has its old settings back, and is running.", refusal.fix) from None

    def _restore(self) -> None:
        now = inventory.read(self._cluster.client, self.vm.node, self.vm.vmid).config
        # The EFI disk stays: it is harmless, and removing it would leave an unused disk.
        ours = {key for change in self.changes for key in change.options} - {"efidisk0"}
        changed = [key for key in sorted(ours) if now.get(key) != self.vm.config.get(key)]
        removed = ",".join(key for key in changed if key not in self.vm.config)
        old = {key: self.vm.config[key] for key in changed if key in self.vm.config}
        self._set(old | ({"delete": removed} if removed else {}))

    def _set(self, settings: Mapping[str, str]) -> None:
        if settings:
            self._cluster.task("change the VM", "post", f"{self.vm.path}/config", settings).run()

    def _start(self) -> None:
        try:
            self._cluster.task("start the VM", "post", f"{self.vm.path}/status/start").run()
        except Refused as refusal:
            if "already running" not in refusal.reason:  # the cluster's HA manager, or a person, was quicker
                raise

    def _grow_disk(self) -> None:
        # The size is absolute, so asking twice does no harm. Busy file storage often needs that.
        size = options.size_text(self._cluster.spec.disk_wanted or 0)
        parameters = {"disk": options.system_disk(self.vm.config), "size": size}
        retry(self._cluster.task(growth(self._cluster), "put", f"{self.vm.path}/resize", parameters).run, "got timeout")

    def _has_recent_snapshot(self) -> bool:
        return any(
            each["name"].startswith(SNAPSHOT_PREFIX) and time.time() - int(each["snaptime"]) < SNAPSHOT_SERVES_FOR
            for each in self._cluster.client.get(f"{self.vm.path}/snapshot")
        )

    def _snapshot(self) -> None:
        name, vm = f"{SNAPSHOT_PREFIX}{time.strftime('%Y%m%d-%H%M%S')}", self.vm
        parameters = {"snapname": name, "description": "; ".join(map(str, self.changes)) or None}
        self._cluster.task("take a snapshot", "post", f"{vm.path}/snapshot", parameters).run()
        self._cluster.reporter.note(f"to go back to this moment, run on {vm.node}: qm rollback {vm.vmid} {name}")


def growth(cluster: Cluster) -> str:
    return f"grow the disk to {options.size_text(cluster.spec.disk_wanted or 0)}"
