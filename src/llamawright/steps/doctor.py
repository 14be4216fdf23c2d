"""Looking a machine over."""

from dataclasses import replace

from llamawright.agent.doctor.faults import hidden_by_the_hypervisor
from llamawright.agent.doctor.findings import Diagnosis
from llamawright.agent.errors import Failure
from llamawright.agent.hardware.isa import hidden_features
from llamawright.agent.operations.queries import Diagnose, ReadCpu
from llamawright.proxmox import options
from llamawright.steps.detect import way_to_show_them
from llamawright.steps.session import Session


def diagnosis_of(session: Session) -> Diagnosis:
    """The agent's, and for a Proxmox VM what only its node can tell."""
    found = session.agent.ask(Diagnose())
    if session.host.proxmox:
        try:
            vm, cpu = session.vm.find(), session.agent.ask(ReadCpu())
            passes_all = vm and options.cpu(vm.config)["cputype"] == "host"
            hidden = hidden_by_the_hypervisor(
                cpu, [] if passes_all else hidden_features(cpu, session.vm.node_cpu_flags())
            )
        except Failure as failure:
            found.unchecked.append(f"What the VM hides of its node's CPU: {failure.cause}")
        else:
            found.findings = [each for each in found.findings if each.id != "hidden-cpu"]
            found.findings += [replace(each, fix=way_to_show_them(session)) for each in hidden]
            found.sort()
    return found
