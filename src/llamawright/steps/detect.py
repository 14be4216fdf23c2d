"""The steps that look at a machine, and for its faults."""

from dataclasses import replace

from llamawright.agent.doctor.faults import hidden_by_the_hypervisor
from llamawright.agent.doctor.findings import Diagnosis, Finding
from llamawright.agent.errors import Failure
from llamawright.agent.hardware.isa import hidden_features
from llamawright.agent.operations.queries import Detect, Diagnose, ReadCpu
from llamawright.agent.spec.answers import Detection
from llamawright.agent.system.files import size_text
from llamawright.steps.session import Session


def detect(session: Session) -> list[str]:
    detection = detection_of(session)
    facts = detection.facts
    features = " ".join(detection.features) or "no vector extension"
    session.watcher.note(f"{facts.cpu.model}: {features}")
    session.watcher.note(
        f"{facts.cores.physical} usable core(s), {facts.cores.logical} thread(s), "
        f"{size_text(facts.memory.total)} of memory, {facts.cores.numa_nodes} NUMA node(s)"
    )
    return []


def detection_of(session: Session) -> Detection:
    _warn_of_hidden_features(session)  # first, since they may be why the engine cannot run
    detection = session.agent.ask(Detect())
    cards = [card for card in detection.facts.gpus if not card.integrated]
    backends = {session.host.engine_of(name).backend for name in session.host.servers}
    if cards and backends == {"cpu"}:
        session.watcher.note(f"the {cards[0].name} is not used unless `engine.backend` is auto")
    return detection


def sees_the_whole_cpu(session: Session) -> bool:
    """Whether the Proxmox guest's CPU type hides nothing."""
    instance = session.machine.find()
    return instance is not None and instance.cpu_type == "host"


def way_to_show_features(session: Session) -> str:
    if sees_the_whole_cpu(session):
        return "Its CPU type is `host`, so the node's kernel or firmware holds that back."
    if session.host.proxmox and session.host.proxmox.cpu == "host":
        return "To pass that through, run `llamawright provision --yes`, which restarts the VM."
    return "To pass that through, set `cpu: host`."


def _warn_of_hidden_features(session: Session) -> None:
    cpu = session.agent.ask(ReadCpu())
    if session.host.proxmox and session.host.proxmox.is_container:
        return  # it has its node's own CPU
    if session.host.proxmox:
        if hidden := ", ".join(hidden_features(cpu, session.machine.node_cpu_flags())):
            fix = way_to_show_features(session)
            session.watcher.warn(f"The node has {hidden}, which the VM hides. {fix}")
    elif cpu.virtual and cpu.architecture == "x86_64" and "avx2" not in cpu.flags:
        session.watcher.warn(
            "This VM shows no AVX2. "
            "If its hypervisor's CPU has it, set the VM's CPU type to `host`."
        )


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
