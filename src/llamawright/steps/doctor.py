"""Looking a machine over."""

from dataclasses import replace

from llamawright.agent.doctor.faults import hidden_by_the_hypervisor
from llamawright.agent.doctor.findings import Diagnosis, Finding
from llamawright.agent.errors import Failure
from llamawright.agent.hardware.isa import hidden_features
from llamawright.agent.operations.queries import Diagnose, ReadCpu
from llamawright.steps.detect import sees_the_whole_cpu, way_to_show_features
from llamawright.steps.session import Session


def diagnosis_of(session: Session) -> Diagnosis:
    """Return the agent's diagnosis, with what only a Proxmox guest's node can tell."""
    diagnosis = session.agent.ask(Diagnose())
    if not session.host.proxmox:
        return diagnosis
    try:
        known = _hidden_cpu_findings(session)
    except Failure as failure:
        diagnosis.unchecked.append(f"What the VM hides of its node's CPU: {failure.cause}")
        return diagnosis
    others = [finding for finding in diagnosis.findings if finding.id != "hidden-cpu"]
    diagnosis.findings = others + known
    diagnosis.sort()
    return diagnosis


def _hidden_cpu_findings(session: Session) -> list[Finding]:
    cpu = session.agent.ask(ReadCpu())
    hidden = []
    if not sees_the_whole_cpu(session):
        hidden = hidden_features(cpu, session.machine.node_cpu_flags())
    findings = hidden_by_the_hypervisor(cpu, hidden)
    return [replace(finding, fix=way_to_show_features(session)) for finding in findings]
