"""The step that looks at a machine."""

from llamawright.agent.answers import Detection
from llamawright.agent.hardware.isa import hidden_features
from llamawright.agent.operations.queries import Detect, ReadCpu
from llamawright.agent.system.files import size_text
from llamawright.proxmox import options
from llamawright.steps.session import Session


def detect(session: Session) -> list[str]:
    facts = (detection := detection_of(session)).facts
    cores = facts.cores
    session.watcher.note(
        f"{facts.cpu.model}: {' '.join(detection.features) or 'no vector extension'}"
    )
    session.watcher.note(
        f"{cores.physical} usable core(s), {cores.logical} thread(s), "
        f"{size_text(facts.memory.total)} of memory, {cores.numa_nodes} NUMA node(s)"
    )
    return []


def detection_of(session: Session) -> Detection:
    """Also says what the hypervisor hides, and does so first, since that may be why the engine cannot run."""
    cpu = session.agent.ask(ReadCpu())
    if session.host.proxmox:
        if hidden := hidden_features(cpu, session.vm.node_cpu_flags()):
            session.watcher.warn(
                f"The node has {', '.join(hidden)}, which the VM hides. {way_to_show_them(session)}"
            )
    elif cpu.virtual and cpu.architecture == "x86_64" and "avx2" not in cpu.flags:
        session.watcher.warn(
            "This VM shows no AVX2. If its hypervisor's CPU has it, set the VM's CPU type to `host`."
        )
    detection = session.agent.ask(Detect())
    cards = [card for card in detection.facts.gpus if not card.integrated]
    if cards and all(
        session.host.engine_of(name).backend == "cpu" for name in session.host.servers
    ):
        session.watcher.note(f"the {cards[0].name} is not used unless `engine.backend` is auto")
    return detection


def way_to_show_them(session: Session) -> str:
    vm, spec = session.vm.find(), session.host.proxmox
    if vm and options.cpu(vm.config)["cputype"] == "host":
        return "Its CPU type is `host`, so the node's kernel or firmware holds that back."
    if spec and spec.cpu == "host":
        return "To pass that through, let provision restart the VM."
    return "To pass that through, set `cpu: host`."
