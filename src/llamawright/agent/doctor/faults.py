"""From what was seen of a machine and its servers to findings.

A new fault is a function here, and a line in FAULTS.
"""

import re
import signal
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from ipaddress import ip_address
from itertools import pairwise
from pathlib import Path

from ..builds.probe import parse_report
from ..engines import engine_named
from ..hardware import container
from ..hardware.cpu import Cpu
from ..hardware.facts import Facts
from ..hardware.gpu import DRIVER_MISMATCH, cards_for
from ..hardware.isa import features_of, names
from ..store.standing import SHORT_SPINS, SPINS
from ..store.state import NO_GPU
from ..system.files import MIB, size_text
from ..system.processes import Process
from .findings import Finding, Severity
from .inspection import InspectedServer

DAY = 86400
STALE_AFTER = 120 * DAY
ENOUGH_CPU_SECONDS = 600  # to judge the waiting by
NOTABLE_WAITING = 0.1  # as a share of the time in which there was work
GRAVE_WAITING = 0.25
ESSENTIAL = {"AVX", "AVX2", "FMA", "F16C", "NEON", "DOTPROD"}
NOT_ALWAYS_REPORTED = ("BMI2",)
INVENTED_CPU = re.compile(r"QEMU Virtual|Common (32-bit )?KVM")
BLAS_LIBRARY = re.compile(r"lib(ggml-blas|openblas|blas|mkl_rt|blis|flexiblas)")
# What other programs print is the only sign of these.
IK_REPORT = re.compile(r"AVX2 = \d.*NEON = \d")  # only ik_llama.cpp lists what it does not use
BLAS_DEVICE = re.compile(r"- BLAS +:")

PASS_THROUGH = (
    "On Proxmox: qm set ID --cpu host && qm shutdown ID && qm start ID. "
    "With libvirt: host-passthrough."
)
COMPILE = (
    "Compile it on this machine: `llamawright import-command --running` turns its settings into a "
    "host file, from which llamawright builds it."
)
REBUILD = "Run `llamawright rebuild`."


def hidden_by_the_hypervisor(cpu: Cpu, hidden: list[str] | None = None) -> Iterator[Finding]:
    """Find CPU features that a VM hides, or seems to.

    `hidden` is what the node has and the guest lacks, or None where the node cannot be asked.
    """
    lacks_avx2 = cpu.virtual and cpu.architecture == "x86_64" and "avx2" not in cpu.flags
    severity: Severity
    if hidden:
        severity = "high" if lacks_avx2 else "medium"
        cause = f"The VM hides the CPU's {', '.join(hidden)}."
    elif hidden is None and lacks_avx2:
        severity = "high"
        cause = "The VM shows no AVX2, which most CPUs have."
    elif hidden is None and INVENTED_CPU.search(cpu.model):
        severity = "low"
        cause = "The VM's CPU type may hide newer instructions."
    else:
        return
    visible = " ".join(names(features_of(cpu))) or "no vector extension"
    evidence = f"The guest sees `{cpu.model}`, with {visible}."
    yield Finding("hidden-cpu", severity, cause, evidence, PASS_THROUGH)


def stolen_time(run: float, stolen: float) -> Iterator[Finding]:
    """Find a hypervisor that gives a VM's cores to others, from their seconds since it booted."""
    if severity := _severity_of_waiting(run, stolen):
        cause = "The hypervisor steals CPU time, and a thread that waits holds up the rest."
        evidence = (
            f"Since it booted, its cores were kept waiting for {stolen / (run + stolen):.0%} "
            "of the time in which they had work (`st` in top)."
        )
        fix = (
            "Give the node's other guests fewer cores, or this one a larger share and no limit. "
            "llamawright does that for a host file with a `proxmox` block. By hand: qm set ID "
            "--cpuunits 5000 --delete cpulimit"
        )
        yield Finding("stolen-time", severity, cause, evidence, fix)


def _severity_of_waiting(run: float, waited: float) -> Severity | None:
    share = waited / (run + waited) if run >= ENOUGH_CPU_SECONDS else 0
    if share < NOTABLE_WAITING:
        return None
    return "high" if share >= GRAVE_WAITING else "medium"


def broken_driver(facts: Facts, complaint: str, awaiting_reboot: str | None) -> Iterator[Finding]:
    """Find a GPU driver that was updated but not loaded, or that does not work at all."""
    mismatched = DRIVER_MISMATCH in complaint
    has_nvidia_card = any(card.vendor == "NVIDIA" for card in facts.gpus)
    if container.manager() and has_nvidia_card and not cards_for("cuda", facts.gpus):
        cause = "The container's NVIDIA libraries do not work with its node's driver."
        fix = container.how_to_match_nvidia(facts.software.driver)
        yield Finding("gpu-driver", "high", cause, f"nvidia-smi: {complaint}", fix)
    elif mismatched or awaiting_reboot:
        cause = "The GPU's driver is not the one that is installed."
        evidence = f"nvidia-smi: {complaint}" if mismatched else f"{awaiting_reboot} is installed."
        if facts.software.driver:
            evidence += f" {facts.software.driver} is loaded."
        yield Finding("gpu-driver", "high", cause, evidence, fix="Reboot.")
    elif has_nvidia_card and not cards_for("cuda", facts.gpus):
        cause = "The NVIDIA card has no working driver."
        fix = (
            "Install the driver, as `engine.install_driver: true` does, with Secure Boot off; "
            "then reboot."
        )
        yield Finding("gpu-driver", "high", cause, f"nvidia-smi: {complaint}", fix)


def features_used(server: InspectedServer, cpu: Cpu) -> tuple[list[str], list[str]] | None:
    """Name the features that the binary uses, and those of the CPU's that it is known not to.

    Return None for a binary that we did not build and that gave no report.
    """
    available = names(features_of(cpu))
    if server.build:
        used = list(server.build.features)
        return used, [name for name in available if name not in used]
    output = server.report.output if server.report else ""
    reported = parse_report(output)
    if reported is None:
        return None
    engine = engine_named("ik_llama.cpp" if IK_REPORT.search(output) else "llama.cpp")
    reportable = [name for name in engine.report_names if name not in NOT_ALWAYS_REPORTED]
    used = [name for name in reportable if engine.report_names[name] in reported]
    unused = [name for name in available if name in reportable and name not in used]
    return used, unused


def _wrong_features(server: InspectedServer, facts: Facts) -> Iterator[Finding]:
    available = names(features_of(facts.cpu))
    cpu_has = " ".join(available) or "none"
    fix = REBUILD if server.build else COMPILE
    if server.report and server.report.status == -signal.SIGILL:
        cause = "The binary was built for another CPU."
        evidence = f"It dies of an illegal instruction as it starts. The CPU has {cpu_has}."
        yield Finding("foreign-build", "high", cause, evidence, fix)
        return
    used, unused = features_used(server, facts.cpu) or ([], [])
    binary_uses = " ".join(used) or "no vector extension"
    evidence = f"The binary uses {binary_uses}; the CPU has {cpu_has}."
    if lacking := [name for name in used if name not in available]:
        cause = (
            f"The binary was built with {', '.join(lacking)}, which the CPU lacks, "
            "so it can crash at any time."
        )
        yield Finding("foreign-build", "high", cause, evidence, fix)
    elif unused:
        severity: Severity = "high" if ESSENTIAL.intersection(unused) else "medium"
        cause = f"The binary was built without {', '.join(unused)}, which the CPU has."
        yield Finding("slow-build", severity, cause, evidence, fix)


def _too_many_threads(server: InspectedServer, facts: Facts) -> Iterator[Finding]:
    cores = server.cores
    if not cores:
        return
    threads = server.process.value_of("-t", "--threads", variable="LLAMA_ARG_THREADS")
    batch_threads = server.process.value_of("-tb", "--threads-batch")
    counts = {
        "--threads": threads or str(facts.cores.physical),
        "--threads-batch": batch_threads or "",
    }
    for flag, count in counts.items():
        if count.isdigit() and int(count) > cores.logical:
            cause = "It has more threads than usable cores, and they wait for each other."
            evidence = f"{flag} is {count}; its affinity and cgroup allow {cores.logical}."
            fix = f"Start it with {flag} {cores.physical}."
            if server.build:  # then the cores may have changed since the number was worked out
                fix = (
                    "Run `llamawright provision`. If the host file sets that number, remove it "
                    "first."
                )
            yield Finding("threads", "high", cause, evidence, fix)


def _waiting_for_cores(server: InspectedServer, facts: Facts) -> Iterator[Finding]:
    run, queued = server.seconds_run_and_queued
    if severity := _severity_of_waiting(run, queued):
        cause = "Other work takes its cores, and a thread that waits holds up the rest."
        share = queued / (run + queued)
        evidence = f"Its threads waited for {share:.0%} of the time in which they had work."
        fix = "Leave that work a core, with fewer threads. "
        if server.build:
            fix += "Only in system scope can a server go before everything else."
        else:
            fix += (
                f"Or start it with {SPINS}={SHORT_SPINS}; llamawright also gives its servers "
                "priority."
            )
        yield Finding("busy-machine", severity, cause, evidence, fix)


def _swapping(server: InspectedServer, facts: Facts) -> Iterator[Finding]:
    swapped = server.memory.get("VmSwap", 0)
    loaded_server = server.memory.get("VmRSS", 0)
    harmless = max(32 * MIB, loaded_server // 20)
    if swapped > harmless:
        cause = "Part of the server has been swapped out."
        evidence = f"{size_text(swapped)} is in swap, and {size_text(loaded_server)} in RAM."
        fix = (
            "Lower the context or --cache-ram, or take a smaller quantisation; "
            "`llamawright advise` lists what fits. Then restart it."
        )
        yield Finding("swapping", "high", cause, evidence, fix)


def _failed_mlock(server: InspectedServer, facts: Facts) -> Iterator[Finding]:
    load_mode = server.process.value_of("-lm", "--load-mode") or ""
    asked = server.process.has("--mlock") or "mlock" in load_mode
    locked = server.memory.get("VmLck", 0)
    loaded_server = server.memory.get("VmRSS", 0)
    little_is_locked = locked <= loaded_server // 8
    if asked and server.memory and little_is_locked:
        cause = "It was told to lock the model in memory, and could not."
        evidence = f"{size_text(locked)} of {size_text(loaded_server)} is locked."
        fix = (
            "Add LimitMEMLOCK=infinity to its unit, "
            "or run `ulimit -l unlimited` as root before it starts."
        )
        yield Finding("mlock", "medium", cause, evidence, fix)


def _idle_gpu(server: InspectedServer, facts: Facts) -> Iterator[Finding]:
    cards = [card for card in facts.gpus if not card.integrated]
    told_not_to = any(pair in NO_GPU for pair in pairwise(server.process.argv))
    if cards and server.uses_gpu is False and not told_not_to:
        cause = f"The {cards[0].name} is idle."
        evidence = "The server holds no memory on any GPU."
        fix = (
            "In a host file, set `engine.backend: auto`. "
            "By hand, build with CUDA or Vulkan and give it -ngl 999."
        )
        yield Finding("idle-gpu", "high", cause, evidence, fix)


def _linked_with_blas(server: InspectedServer, facts: Facts) -> Iterator[Finding]:
    if server.build:
        return  # ours has it only where the host file or a measurement says so
    if libraries := [name for name in server.libraries if BLAS_LIBRARY.match(name)]:
        evidence = f"{libraries[0]} is loaded."
    elif server.report and BLAS_DEVICE.search(server.report.output):
        evidence = "It lists a BLAS device."
    else:
        return
    cause = (
        "It is linked with BLAS, which does not speed up answers and can halve the speed of "
        "prompts."
    )
    fix = "Build it with -DGGML_BLAS=OFF, as llamawright does."
    yield Finding("blas", "medium", cause, evidence, fix)


def _stale_build(server: InspectedServer, facts: Facts) -> Iterator[Finding]:
    if not server.built_at:
        return
    age = time.time() - server.built_at
    if age > STALE_AFTER:
        cause = "The build lacks months of fixes, speed and new models."
        evidence = f"{Path(server.process.program).name} is {age // DAY:.0f} days old."
        rebuild = f"{REBUILD} If `engine.ref` or an archive pins it, move that on."
        fix = rebuild if server.build else COMPILE
        yield Finding("stale-build", "low", cause, evidence, fix)


def _replaced_binary(server: InspectedServer, facts: Facts) -> Iterator[Finding]:
    if server.replaced:
        cause = "An older binary is still running."
        evidence = "Its file changed after it started. The other findings are about the new file."
        yield Finding("replaced", "medium", cause, evidence, fix="Restart the server.")


def _open_port(server: InspectedServer, facts: Facts) -> Iterator[Finding]:
    process = server.process
    if not server.address_is_known or not _is_exposed(process) or not _lacks_a_key(server):
        return
    cause = "Whoever can reach its port can use it."
    sign = "answered a request that had no key" if server.is_open else "was given no key"
    evidence = f"It listens on {process.listen}, port {process.port}, and {sign}."
    if server.build:
        fix = "Set `api_key: true`."
    else:
        fix = "Add --api-key-file FILE, or use --host 127.0.0.1."
    yield Finding("open-port", "high", cause, evidence, fix)


def _is_exposed(process: Process) -> bool:
    """Whether it is running, on an address that other machines may reach."""
    if not process.pid:
        return False
    try:
        return not ip_address(process.listen).is_loopback
    except ValueError:  # a name, or a Unix socket
        return not process.listen.endswith(".sock")


def _lacks_a_key(server: InspectedServer) -> bool:
    """Whether it answered without a key or, where it could not be asked, was given none."""
    if server.is_open is not None:
        return server.is_open
    return not server.process.keys and not server.process.has("--api-key-file")


FAULTS: tuple[Callable[[InspectedServer, Facts], Iterator[Finding]], ...] = (
    _wrong_features,
    _idle_gpu,
    _swapping,
    _too_many_threads,
    _waiting_for_cores,
    _open_port,
    _replaced_binary,
    _failed_mlock,
    _linked_with_blas,
    _stale_build,
)


def of_server(server: InspectedServer, facts: Facts) -> list[Finding]:
    """Find every fault of one server, each marked with the server's title."""
    findings: list[Finding] = []
    for find in FAULTS:
        findings += find(server, facts)
    return [replace(finding, server=server.title) for finding in findings]
