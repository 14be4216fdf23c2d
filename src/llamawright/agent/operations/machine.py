"""Looking at the machine: its facts, its devices and its faults. Nothing here changes it."""

import grp
import os
from collections.abc import Iterator
from pathlib import Path

from ..doctor import faults, inspection
from ..doctor.findings import Diagnosis, Finding
from ..doctor.inspection import InspectedServer
from ..doctor.installations import of_installation
from ..errors import Failure, as_failure
from ..gate.turns import obstacle_to_a_rebuild
from ..generations.candidate import from_host_file
from ..hardware.cpu import Cpu, read_cpu
from ..hardware.facts import Facts
from ..hardware.gpu import driver_complaint
from ..hardware.isa import features_of, names
from ..hardware.software import driver_awaiting_reboot
from ..host import Host
from ..sizing.copies import spare_memory
from ..spec.answers import Detection, DeviceAccess
from ..store.layout import SYSTEM_FOLDER, Layout, user_data_folder
from ..system import accounts, load
from ..system.files import read_text
from ..system.processes import Process, command_line_of
from .queries import CheckDevices, Detect, Diagnose, ReadCpu

DEVICE_GROUPS = ("video", "render")  # the units add the server to each that the host has
OUT_OF_SIGHT = "it is in a container, or another user's"


def cpu(host: Host, asked: ReadCpu) -> Cpu:
    return read_cpu()


def detect(host: Host, asked: Detect) -> Detection:
    recipe = from_host_file(host)[0].recipe
    return Detection(
        facts=host.facts,
        engine=recipe.engine.name,
        features=tuple(names(features_of(host.facts.cpu))),
        cmake=recipe.cmake(),
        jobs=recipe.jobs(spare_memory(host)),
    )


def device_groups() -> list[grp.struct_group]:
    return [group for group in grp.getgrall() if group.gr_name in DEVICE_GROUPS]


def check_devices(host: Host, asked: CheckDevices) -> DeviceAccess:
    groups = {group.gr_name: group.gr_gid for group in device_groups()}
    account = None
    if host.setup.scope == "system":
        # Until it is made, any account without rights of its own gives the same answer.
        account = accounts.find(accounts.SERVER_ACCOUNT) or accounts.find("nobody")

    def try_each() -> dict[str, str]:
        if account:
            os.setgroups(list(groups.values()))
            os.setgid(account.pw_gid)
            os.setuid(account.pw_uid)
        return {path: fault for path in asked.paths if (fault := _fault_in_opening(path))}

    faults = accounts.run_as(None, dict[str, str], try_each)
    return DeviceAccess(faults, groups.get("render", groups.get("video", 0)))


def _fault_in_opening(path: str) -> str | None:
    try:
        os.close(os.open(path, os.O_RDWR))
    except OSError as error:
        return error.strerror
    return None


def diagnose(host: Host, asked: Diagnose) -> Diagnosis:
    facts = host.facts
    diagnosis = Diagnosis()
    diagnosis.findings += faults.hidden_by_the_hypervisor(facts.cpu)
    diagnosis.findings += faults.stolen_time(*load.seconds_run_and_stolen(read_text("/proc/stat")))
    diagnosis.findings += faults.broken_driver(facts, driver_complaint(), driver_awaiting_reboot())
    servers = _inspect_servers(facts)
    for server in servers:
        _add_server(diagnosis, server, facts)
    for root in _roots(host, servers):
        try:
            diagnosis.findings += of_installation(Layout(root), host.reporter)
        except (Failure, OSError) as error:
            diagnosis.unchecked.append(f"The timers of {root}: {as_failure(error).cause}")
    diagnosis.findings += _rebuilds_that_cannot_fit(host)
    diagnosis.sort()
    return diagnosis


def _inspect_servers(facts: Facts) -> list[InspectedServer]:
    servers = []
    for process in inspection.candidates():
        try:
            server = inspection.examine(process, facts.gpus)
        except Exception:
            if not _has_ended(process):
                raise
        else:  # what was read of one that ended meanwhile is not whole
            servers += [] if _has_ended(process) else [server]
    return servers


def _has_ended(process: Process) -> bool:
    """Its command line is the first thing that an ending process loses."""
    return bool(process.pid) and not command_line_of(process.pid)


def _add_server(diagnosis: Diagnosis, server: InspectedServer, facts: Facts) -> None:
    findings = faults.of_server(server, facts)
    diagnosis.servers.append(server.title)
    diagnosis.findings += findings
    is_foreign = any(finding.id == "foreign-build" for finding in findings)
    if not is_foreign and not faults.features_used(server, facts.cpu):
        why = "it did not report them" if server.report else OUT_OF_SIGHT
        diagnosis.unchecked.append(f"The CPU features of {server.title}: {why}.")
    if not server.address_is_known:
        diagnosis.unchecked.append(f"Who can reach {server.title}: {OUT_OF_SIGHT}.")


def _rebuilds_that_cannot_fit(host: Host) -> Iterator[Finding]:
    for name in host.state.incumbents():
        if obstacle := obstacle_to_a_rebuild(host, name):
            cause = f"`{name}` cannot be rebuilt."
            yield Finding("no-time-to-rebuild", "medium", cause, obstacle.cause, obstacle.fix)


def _roots(host: Host, servers: list[InspectedServer]) -> list[Path]:
    """List the folders in which llamawright may be installed."""
    roots: list[Path] = []
    for server in servers:
        if server.build:  # it is ROOT/builds/ID/bin/llama-server
            roots += Path(server.process.program).parents[3:4]
    roots += [host.layout.root, *SYSTEM_FOLDER.glob("*"), *user_data_folder().glob("hosts/*")]
    return list(dict.fromkeys(roots))
