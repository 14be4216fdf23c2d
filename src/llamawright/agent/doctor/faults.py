"""From what was seen of a machine and its servers to findings. A new fault is a function and a line in a list here."""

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
from ..hardware.cpu import Cpu
from ..hardware.facts import Facts
from ..hardware.gpu import cards_for
from ..hardware.isa import features_of, names
from ..state import NO_GPU
from ..system.files import MIB, size_text
from .findings import Finding
from .patient import Patient

DAY = 86400
STALE_AFTER = 120 * DAY
ESSENTIAL = {"AVX", "AVX2", "FMA", "F16C", "NEON", "DOTPROD"}
NOT_ALWAYS_REPORTED = ("BMI2",)
INVENTED_CPU = re.compile(r"QEMU Virtual|Common (32-bit )?KVM")
BLAS_LIBRARY = re.compile(r"lib(ggml-blas|openblas|blas|mkl_rt|blis|flexiblas)")
PASS_THROUGH = "On Proxmox: qm set ID --cpu host && qm shutdown ID && qm start ID. With libvirt: host-passthrough."
COMPILE = "Compile it on this machine: import-command turns its command into a host file, and provision does the rest."
REBUILD = "Run rebuild for this host."


def hidden_by_the_hypervisor(cpu: Cpu, hidden: list[str] | None = None) -> Iterator[Finding]:
    """`hidden` is what the node has and the guest lacks, where the node can be asked."""
    lacks_avx2 = cpu.virtual and cpu.architecture == "x86_64" and "avx2" not in cpu.flags
    shown = f"The guest sees `{cpu.model}`, with {' '.join(names(features_of(cpu))) or 'no vector extension'}."
    if hidden or (hidden is None and lacks_avx2):
        cause = (
            f"The VM hides the CPU's {', '.join(hidden)}" if hidden else "The VM shows no AVX2, which most CPUs have"
        )
        yield Finding("hidden-cpu", "high" if lacks_avx2 else "medium", f"{cause}.", shown, PASS_THROUGH)
    elif hidden is None and INVENTED_CPU.search(cpu.model):
        yield Finding("hidden-cpu", "low", "The VM's CPU type may hide newer instructions.", shown, PASS_THROUGH)


def broken_driver(facts: Facts, complaint: str, awaiting_reboot: str | None) -> Iterator[Finding]:
    if "mismatch" in complaint or awaiting_reboot:
        evidence = f"nvidia-smi: {complaint}" if "mismatch" in complaint else f"{awaiting_reboot} is installed."
        loaded = f" {facts.software.driver} is loaded." if facts.software.driver else ""
        yield Finding(
            "gpu-driver", "high", "The GPU's driver is not the one that is installed.", evidence + loaded, "Reboot."
        )
    elif any(card.vendor == "NVIDIA" for card in facts.gpus) and not cards_for("cuda", facts.gpus):
        fix = "Install the driver, as `engine.install_driver: true` does, with Secure Boot off; then reboot."
        yield Finding("gpu-driver", "high", "The NVIDIA card has no working driver.", f"nvidia-smi: {complaint}", fix)


def features_used(patient: Patient, cpu: Cpu) -> tuple[list[str], list[str]] | None:
    """Those that the binary uses, and those that it is known not to."""
    if patient.build:
        used = list(patient.build.features)
        return used, [name for name in names(features_of(cpu)) if name not in used]
    if not patient.report or (reported := parse_report(patient.report.output)) is None:
        return None
    engine = engine_named("ik_llama.cpp" if re.search(r"AVX2 = \d.*NEON = \d", patient.report.output) else "llama.cpp")
    words = {name: word for name, word in engine.report_names.items() if name not in NOT_ALWAYS_REPORTED}
    unused = [name for name in names(features_of(cpu)) if name in words and words[name] not in reported]
    return [name for name, word in words.items() if word in reported], unused


def _features(patient: Patient, facts: Facts) -> Iterator[Finding]:
    has, fix = names(features_of(facts.cpu)), REBUILD if patient.build else COMPILE
    used, unused = features_used(patient, facts.cpu) or ([], [])
    evidence = f"The binary uses {' '.join(used) or 'no vector extension'}; the CPU has {' '.join(has) or 'none'}."
    if patient.report and patient.report.status == -signal.SIGILL:
        evidence = f"It dies of an illegal instruction as it starts. The CPU has {' '.join(has) or 'none'}."
        yield Finding("foreign-build", "high", "The binary was built for another CPU.", evidence, fix)
    elif lacking := [name for name in used if name not in has]:
        cause = f"The binary was built with {', '.join(lacking)}, which the CPU lacks, so it can crash at any time."
        yield Finding("foreign-build", "high", cause, evidence, fix)
    elif unused:
        cause = f"The binary was built without {', '.join(unused)}, which the CPU has."
        yield Finding("slow-build", "high" if ESSENTIAL & set(unused) else "medium", cause, evidence, fix)


def _threads(patient: Patient, facts: Facts) -> Iterator[Finding]:
    if not (cores := patient.cores):
        return
    process = patient.process
    given = {
        "--threads": process.value_of("-t", "--threads", variable="LLAMA_ARG_THREADS") or str(facts.cores.physical),
        "--threads-batch": process.value_of("-tb", "--threads-batch") or "",
    }
    for flag, count in given.items():
        if count.isdigit() and int(count) > cores.logical:
            fix = f"Start it with {flag} {cores.physical}; in a host file, remove that setting."
            evidence = f"{flag} is {count}; its affinity and cgroup allow {cores.logical}."
            yield Finding(
                "threads", "high", "It has more threads than usable cores, and they wait for each other.", evidence, fix
            )


def _swapping(patient: Patient, facts: Facts) -> Iterator[Finding]:
    swapped, resident = patient.memory.get("VmSwap", 0), patient.memory.get("VmRSS", 0)
    if swapped > max(32 * MIB, resident // 20):
        evidence = f"{size_text(swapped)} is in swap, and {size_text(resident)} in RAM."
        fix = (
            "Lower the context or --cache-ram, or take a smaller quantisation; advise lists what fits. Then restart it."
        )
        yield Finding("swapping", "high", "Part of the server has been swapped out.", evidence, fix)


def _mlock(patient: Patient, facts: Facts) -> Iterator[Finding]:
    process, locked = patient.process, patient.memory.get("VmLck", 0)
    asked = process.has("--mlock") or "mlock" in (process.value_of("-lm", "--load-mode") or "")
    if asked and patient.memory and locked <= patient.memory.get("VmRSS", 0) // 8:
        evidence = f"{size_text(locked)} of {size_text(patient.memory.get('VmRSS', 0))} is locked."
        fix = "Add LimitMEMLOCK=infinity to its unit, or run `ulimit -l unlimited` as root before it starts."
        yield Finding("mlock", "medium", "It was told to lock the model in memory, and could not.", evidence, fix)


def _idle_gpu(patient: Patient, facts: Facts) -> Iterator[Finding]:
    cards, argv = [card for card in facts.gpus if not card.integrated], patient.process.argv
    if cards and patient.uses_gpu is False and not NO_GPU & set(pairwise(argv)):
        fix = "In a host file, set `engine.backend: auto`. By hand, build with CUDA or Vulkan and give it -ngl 999."
        yield Finding(
            "idle-gpu", "high", f"The {cards[0].name} is idle.", "The server holds no memory on any GPU.", fix
        )


def _blas(patient: Patient, facts: Facts) -> Iterator[Finding]:
    signs = [f"{name} is loaded." for name in patient.libraries if BLAS_LIBRARY.match(name)]
    signs += ["It lists a BLAS device."] * bool(patient.report and re.search(r"- BLAS +:", patient.report.output))
    if signs and not patient.build:  # ours has it only where the host file or a measurement says so
        cause = "It is linked with BLAS, which does nothing for generation and can halve the speed of prompts."
        yield Finding("blas", "medium", cause, signs[0], "Build it with -DGGML_BLAS=OFF, as provision does.")


def _stale(patient: Patient, facts: Facts) -> Iterator[Finding]:
    if patient.built_at and (age := time.time() - patient.built_at) > STALE_AFTER:
        fix = f"{REBUILD} If `engine.ref` or an archive pins it, move that on." if patient.build else COMPILE
        evidence = f"{Path(patient.process.program).name} is {age // DAY:.0f} days old."
        yield Finding("stale-build", "low", "The build lacks months of fixes, speed and new models.", evidence, fix)


def _replaced(patient: Patient, facts: Facts) -> Iterator[Finding]:
    if patient.replaced:
        evidence = "Its file changed after it started. The other findings are about the new file."
        yield Finding("replaced", "medium", "An older binary is still running.", evidence, "Restart the server.")


def _open_port(patient: Patient, facts: Facts) -> Iterator[Finding]:
    process = patient.process
    try:
        exposed = bool(process.pid) and not ip_address(process.listen).is_loopback
    except ValueError:  # a name, or a Unix socket
        exposed = not process.listen.endswith(".sock")
    keyless = not (process.keys or process.has("--api-key-file")) if patient.is_open is None else patient.is_open
    if exposed and keyless and patient.address_is_known:
        evidence = f"It listens on {process.listen}, port {process.port}, and "
        evidence += "answered a request that had no key." if patient.is_open else "was given no key."
        fix = "Set `api_key: true`." if patient.build else "Add --api-key-file FILE, or use --host 127.0.0.1."
        yield Finding("open-port", "high", "Whoever can reach its port can use it.", evidence, fix)


FAULTS: tuple[Callable[[Patient, Facts], Iterator[Finding]], ...] = (
    _features,
    _idle_gpu,
    _swapping,
    _threads,
    _open_port,
    _replaced,
    _mlock,
    _blas,
    _stale,
)


def of_server(patient: Patient, facts: Facts) -> list[Finding]:
    return [replace(finding, server=patient.title) for fault in FAULTS for finding in fault(patient, facts)]
