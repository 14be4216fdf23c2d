"""The toolkit and compiler that suit a card and its driver, as CMake options."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..errors import Failure
from ..hardware import software
from ..hardware.facts import Facts
from ..hardware.gpu import cards_for, driver_complaint
from ..hardware.software import version_in
from ..system import commands

Version = tuple[int, ...]
Table = Mapping[Version, Version]

# Each table is read from the top, and the first row that has been reached applies.
FIRST_CUDA_FOR_CARD: Table = {(10, 0): (12, 8), (8, 9): (11, 8), (8, 6): (11, 1), (0,): (11, 0)}
OLDEST_CARD_FOR_CUDA: Table = {(13,): (7, 5), (12,): (5, 0), (0,): (3, 5)}
FIRST_DRIVER_FOR_CUDA: Table = {(13,): (580,), (12,): (525,), (0,): (450,)}
NEWEST_GCC_FOR_CUDA: Table = {(13,): (15,), (12, 8): (14,), (12, 4): (13,), (12,): (12,), (0,): (11,)}
MISCOMPILES = (13, 2)  # some IQ kernels
FIRST_ROCM = (6, 3)
INSTALL = "Set `engine.install_driver: true`, or install the driver and toolkit yourself and reboot the host."


def options_for(backend: str, facts: Facts) -> dict[str, str]:
    if backend == "cpu":
        return {}
    cards = cards_for(backend, facts.gpus)
    if not cards:
        why = f" ({driver_complaint()})" if backend == "cuda" else ""
        raise Failure(f"`engine.backend` is {backend}, but the host shows no working card for it{why}.", INSTALL)
    targets = sorted({card.compute_capability for card in cards})
    if backend == "cuda":
        return _cuda(targets, facts.software.driver)
    return _hip(targets) if backend == "hip" else {}


def objection_to(cuda: Version, capabilities: Sequence[Version], driver: Version) -> str | None:
    if cuda < (first := _row(FIRST_CUDA_FOR_CARD, max(capabilities))):
        return f"the card needs CUDA {_text(first)} or later"
    if min(capabilities) < _row(OLDEST_CARD_FOR_CUDA, cuda):
        return f"it has dropped cards of compute capability {_text(min(capabilities))}"
    if driver and driver < (first := _row(FIRST_DRIVER_FOR_CUDA, cuda)):
        return f"it needs driver {_text(first)} or later, and {_text(driver)} is loaded"
    return None


def _cuda(capabilities: list[str], driver: str) -> dict[str, str]:
    toolkits = {nvcc: version_in(software.cuda_version(nvcc)) for nvcc in software.nvcc_programs()}
    if not toolkits:
        raise Failure("`engine.backend` is cuda, but there is no nvcc.", INSTALL)
    cards, loaded = [version_in(each) for each in capabilities], version_in(driver) if "nvidia" in driver else ()
    objections = {nvcc: objection_to(version, cards, loaded) for nvcc, version in toolkits.items()}
    if not (suitable := [nvcc for nvcc, objection in objections.items() if not objection]):
        lines = [f"CUDA {_text(toolkits[nvcc])} ({nvcc}): {objection}." for nvcc, objection in objections.items()]
        raise Failure(
            "\n".join(["No CUDA toolkit here suits the card.", *lines]), "Install one that does, in /usr/local."
        )
    nvcc = min(suitable, key=lambda each: toolkits[each][:2] == MISCOMPILES)
    # Real code only: PTX from a toolkit that is newer than the driver fails at run time.
    architectures = ";".join(f"{each.replace('.', '')}-real" for each in capabilities)
    return {
        "CMAKE_CUDA_COMPILER": nvcc,
        "CMAKE_CUDA_ARCHITECTURES": architectures,
        **_host_compiler(nvcc, toolkits[nvcc]),
    }


def _host_compiler(nvcc: str, cuda: Version) -> dict[str, str]:
    (newest,) = _row(NEWEST_GCC_FOR_CUDA, cuda)
    if version_in(commands.output_of(["g++", "-dumpversion"]))[:1] <= (newest,):
        return {}
    if older := next(filter(None, (shutil.which(f"g++-{major}") for major in range(newest, 7, -1))), None):
        return {"CMAKE_CUDA_HOST_COMPILER": older}
    if Path(nvcc).parent == Path("/usr/bin"):
        return {}  # a distribution's nvcc picks the compiler that came with it
    raise Failure(
        f"CUDA {_text(cuda)} works with gcc {newest} at most.", f"Install the package g++-{newest} on the host."
    )


def _hip(targets: list[str]) -> dict[str, str]:
    hipconfig = software.find_hipconfig()
    version = version_in(commands.output_of([hipconfig, "--version"])) if hipconfig else ()
    if not hipconfig or version < FIRST_ROCM:
        found = f"ROCm {_text(version[:2])}" if version else "none"
        raise Failure(
            f"HIP needs ROCm {_text(FIRST_ROCM)} or later; the host has {found}.", "Install it, or use `vulkan`."
        )
    clang, root = (commands.output_of([hipconfig, flag]) for flag in ("--hipclangpath", "--rocmpath"))
    return {"GPU_TARGETS": ";".join(targets), "CMAKE_HIP_COMPILER": f"{clang}/clang++", "CMAKE_PREFIX_PATH": root}


def _row(table: Table, version: Version) -> Version:
    return next(value for reached, value in table.items() if (version or (0,)) >= reached)


def _text(version: Version) -> str:
    return ".".join(map(str, version))
