"""Looking any machine over. It changes nothing, and leaves nothing behind."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ..doctor import faults, inspection
from ..doctor.findings import Diagnosis, Finding
from ..doctor.inspection import InspectedServer
from ..doctor.installations import of_installation
from ..errors import Failure, as_failure
from ..gate.downtime import obstacle_to_a_rebuild
from ..hardware.facts import Facts
from ..hardware.gpu import driver_complaint
from ..hardware.software import driver_awaiting_reboot
from ..host import Host
from ..store.layout import SYSTEM_FOLDER, Layout, user_data_folder
from .queries import Diagnose

OUT_OF_SIGHT = "it is in a container, or another user's"


def diagnose(host: Host, asked: Diagnose) -> Diagnosis:
    facts = host.facts
    diagnosis = Diagnosis()
    diagnosis.findings += faults.hidden_by_the_hypervisor(facts.cpu)
    diagnosis.findings += faults.broken_driver(facts, driver_complaint(), driver_awaiting_reboot())
    servers = _inspect_servers(facts)
    for server in servers:
        _add_server(diagnosis, server, facts)
    for root in _roots(host, servers):
        try:
            diagnosis.findings += of_installation(Layout(root))
        except (Failure, OSError) as error:
            diagnosis.unchecked.append(f"The timers of {root}: {as_failure(error).cause}")
    diagnosis.findings += _rebuilds_that_cannot_fit(host)
    diagnosis.sort()
    return diagnosis


def _inspect_servers(facts: Facts) -> list[InspectedServer]:
    servers = []
    for process in inspection.candidates():
        with suppress(ProcessLookupError):  # it has just ended
            servers.append(inspection.examine(process, facts.gpus))
    return servers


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
