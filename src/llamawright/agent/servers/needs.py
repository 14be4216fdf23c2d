"""Whether a generation could start now, found out without stopping anything."""

import os
from pathlib import Path

from ..builds import probe
from ..hardware.gpu import DRIVER_MISMATCH, driver_complaint
from ..hardware.software import driver_awaiting_reboot
from ..host import Host
from ..models.on_host import identity_of
from ..models.reference import kind_of, parts_of
from ..store.layout import host_path
from ..store.programs import binary, features_lost
from ..store.state import Generation, Model
from ..system import accounts
from ..system.files import is_read_only
from .access import api_key_of


def what_it_lacks(host: Host, generation: Generation) -> str | None:
    """Name something that the generation had when it was proved, and has no longer."""
    if lost := ", ".join(features_lost(generation.build)):
        return f"the CPU no longer has {lost}"
    program = binary(host.layout, generation.build)
    if not os.access(program, os.X_OK):
        return f"its program {program} is gone"
    if generation.key_file and not api_key_of(generation):
        return f"its key file {generation.key_file} is gone or empty"
    for model in generation.files:
        if fault := _fault_of(host, model):
            return fault
    return None


def why_it_would_not_start(host: Host, generation: Generation) -> str | None:
    """Do as `what_it_lacks`, and then run the program, which finds a library that has gone."""
    if lack := what_it_lacks(host, generation):
        return lack
    if generation.on_gpu and (driver := driver_awaiting_reboot()):
        return f"the driver {driver} is not loaded until the next reboot"
    if generation.on_gpu and DRIVER_MISMATCH in driver_complaint():  # as a container finds out
        return "NVIDIA's libraries do not match the driver that is loaded"
    if is_read_only(host.layout.root) and not host.supervisor.restarts_what_crashes:
        return f"{host.layout.root} is read-only"
    program = binary(host.layout, generation.build)

    def complaint() -> str:
        return probe.complaint(program, ()) or ""

    account = host.build_account  # but not in its build sandbox, which needs room on the disk
    said = accounts.run_as(account, str, complaint) if account else complaint()
    return f"its program no longer runs ({said})" if said else None


def _fault_of(host: Host, model: Model) -> str | None:
    is_the_users_file = _is_the_users_file(host, model)
    first_part = host_path(model.origin, host.setup.home) if is_the_users_file else model.path
    paths = [Path(part) for part in parts_of(str(first_part))]
    for path in paths:
        if not os.path.isfile(path):  # noqa: PTH113  Path's raises on a stale network share
            return f"its model {path} is gone"
    if is_the_users_file:
        is_intact = identity_of(paths) in _proved_identities(host, model)
    else:
        is_intact = sum(path.stat().st_size for path in paths) == model.size
    return None if is_intact else f"its model {paths[0]} has changed since it was tried"


def _is_the_users_file(host: Host, model: Model) -> bool:
    """Whether the server reads the user's own file, and no copy of ours."""
    was_made_here = Path(model.path).parent.name == model.identity
    if was_made_here or kind_of(model.origin) != "path":
        return False
    return bool(model.mounts) or Path(model.path).parent != host.layout.model(model.identity)


def _proved_identities(host: Host, model: Model) -> set[str]:
    """A file that was overwritten is still known to load if another generation serves it."""
    proved = {model.identity}
    for generation in host.state.incumbents().values():
        proved |= {other.identity for other in generation.models}
    return proved
