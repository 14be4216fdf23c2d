"""The toolkit and compiler that suit a card and its driver, as CMake options."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from ..errors import Failure
from ..hardware import container, software
from ..hardware.facts import Facts
from ..hardware.gpu import cards_for, driver_complaint
from ..hardware.software import FIRST_ROCM, version_in
from ..system import commands

Version = tuple[int, ...]
Table = Mapping[Version, Version]

# Each table is read from the top, and the first row that has been reached applies.
FIRST_CUDA_FOR_CARD: Table = {
    (12, 1): (12, 9),
    (12, 0): (12, 8),
    (11, 0): (13, 0),
    (10, 3): (12, 9),
    (10, 0): (12, 8),
    (8, 9): (11, 8),
    (8, 6): (11, 1),
    (0,): (11, 0),
}
OLDEST_CARD_FOR_CUDA: Table = {(13,): (7, 5), (12,): (5, 0), (0,): (3, 5)}
# From 12.8 both engines compress their kernels, which a driver before 550 cannot load.
FIRST_DRIVER_FOR_CUDA: Table = {(13,): (580,), (12, 8): (550,), (12,): (525,), (0,): (450,)}
NEWEST_GCC_FOR_CUDA: Table = {
    (13,): (15,),
    (12, 8): (14,),
    (12, 4): (13,),
    (12,): (12,),
    (0,): (11,),
}
# The nvcc of releases 13.2.0 and 13.2.1 miscompiles some IQ kernels, unless it optimises less.
FIRST_FAULTY_NVCC, FIRST_MENDED_NVCC = (13, 2), (13, 2, 86)
OPTIMISING_LESS = "-Xcicc -O1"
# ik_llama.cpp is C++20, which CMake then asks of nvcc too. On Windows its kernels are C++17.
FIRST_CMAKE_FOR_CUDA_20, FIRST_NVCC_FOR_CUDA_20 = (3, 25, 2), (12,)
OLDEST_GCC = 8
ERROR_IN_A_HEADER = re.compile(r"^/\S+(\(\d+\)|:\d+:\d+): error\b.*", re.MULTILINE)
INSTALL = (
    "Set `engine.install_driver: true`, "
    "or install the driver and toolkit yourself and reboot the host."
)


def options_for(backend: str, facts: Facts) -> dict[str, str]:
    """Work out the backend's CMake options, failing if the host lacks its card or toolkit."""
    if backend == "cpu":
        return {}
    cards = cards_for(backend, facts.gpus)
    if not cards:
        why = f" ({driver_complaint()})" if backend == "cuda" else ""
        has_nvidia = any(card.vendor == "NVIDIA" for card in facts.gpus)
        follows_a_node = has_nvidia and container.manager()
        raise Failure(
            f"`engine.backend` is {backend}, but the host shows no working card for it{why}.",
            container.how_to_match_nvidia(facts.software.driver) if follows_a_node else INSTALL,
        )
    targets = sorted({card.compute_capability for card in cards})
    if backend == "cuda":
        return _cuda_options(targets, facts.software.driver)
    if backend == "hip":
        return _hip_options(targets)
    return {}


def workarounds_for(options: Mapping[str, str]) -> dict[str, str]:
    """Return what the nvcc in these options needs to compile rightly, whoever chose it."""
    nvcc = options.get("CMAKE_CUDA_COMPILER")
    flags = options.get("CMAKE_CUDA_FLAGS", "")
    if not nvcc or OPTIMISING_LESS in flags or not _is_faulty(_version_of(nvcc)):
        return {}
    return {"CMAKE_CUDA_FLAGS": f"{flags} {OPTIMISING_LESS}".strip()}


def implied_by(options: Mapping[str, str]) -> dict[str, str]:
    """Return what CMake must be told besides, so that it uses the nvcc in these options."""
    nvcc = options.get("CMAKE_CUDA_COMPILER", "")
    folder = Path(nvcc).parent
    if not folder.is_absolute():
        return {}
    # Before 3.30, CMake would take the libraries of whichever nvcc it finds first.
    implied = {"CUDAToolkit_ROOT": str(folder.parent if folder.name == "bin" else folder)}
    cmake = version_in(commands.output_of(["cmake", "--version"]))
    if cmake < FIRST_CMAKE_FOR_CUDA_20 or _version_of(nvcc) < FIRST_NVCC_FOR_CUDA_20:
        implied["CMAKE_CUDA_STANDARD"] = "17"
    return implied


def objection_to(cuda: Version, capabilities: Sequence[Version], driver: Version) -> str | None:
    """Say why that CUDA version does not suit these cards and this driver, if it does not."""
    first_cuda = max(_look_up(FIRST_CUDA_FOR_CARD, card) for card in capabilities)
    if cuda < first_cuda:
        return f"the card needs CUDA {_text(first_cuda)} or later"
    oldest_card = min(capabilities)
    if oldest_card < _look_up(OLDEST_CARD_FOR_CUDA, cuda):
        return f"it has dropped cards of compute capability {_text(oldest_card)}"
    first_driver = _look_up(FIRST_DRIVER_FOR_CUDA, cuda)
    if driver and driver < first_driver:
        return f"it needs driver {_text(first_driver)} or later, and {_text(driver)} is loaded"
    return None


def _cuda_options(capabilities: list[str], driver: str) -> dict[str, str]:
    cards = [version_in(capability) for capability in capabilities]
    driver_version = version_in(driver) if "nvidia" in driver else ()
    nvcc, host_compiler = _choose_cuda(cards, driver_version)
    # Real code only: PTX from a toolkit that is newer than the driver fails at run time.
    architectures = [f"{capability.replace('.', '')}-real" for capability in capabilities]
    options = {"CMAKE_CUDA_COMPILER": nvcc, "CMAKE_CUDA_ARCHITECTURES": ";".join(architectures)}
    if host_compiler:
        options["CMAKE_CUDA_HOST_COMPILER"] = host_compiler
    return options


def _choose_cuda(capabilities: list[Version], driver: Version) -> tuple[str, str | None]:
    """Return the first nvcc that suits and works, with its g++. A faulty one is the last resort."""
    versions = {nvcc: _version_of(nvcc) for nvcc in software.nvcc_programs()}
    if not versions:
        raise Failure("`engine.backend` is cuda, but there is no nvcc.", INSTALL)
    objections = []
    fix = "Install one that does, in /usr/local."
    for nvcc in sorted(versions, key=lambda nvcc: _is_faulty(versions[nvcc])):
        version = versions[nvcc]
        objection = objection_to(version, capabilities, driver)
        if not objection:
            try:
                host_compiler = _host_compiler(nvcc, version)
                _require_it_to_compile(nvcc, host_compiler)
                return nvcc, host_compiler
            except Failure as failure:
                objection = failure.cause
                fix = failure.fix
        objections.append(f"CUDA {_text(version)} ({nvcc}): {objection}.")
    cause = "\n".join(["No CUDA toolkit here suits the card and the system.", *objections])
    raise Failure(cause, fix)


def _version_of(nvcc: str) -> Version:
    return version_in(software.cuda_version(nvcc))


def _is_faulty(nvcc: Version) -> bool:
    return FIRST_FAULTY_NVCC <= nvcc < FIRST_MENDED_NVCC


def _host_compiler(nvcc: str, cuda: Version) -> str | None:
    """Name an older g++ for nvcc, where the default one is too new for it."""
    (newest,) = _look_up(NEWEST_GCC_FOR_CUDA, cuda)
    default = version_in(commands.output_of(["g++", "-dumpversion"]))
    if not default or default[0] <= newest:
        return None
    for major in reversed(range(OLDEST_GCC, newest + 1)):
        if older := shutil.which(f"g++-{major}"):
            return older
    if Path(nvcc).parent == Path("/usr/bin"):
        return None  # a distribution's nvcc picks the compiler that came with it
    raise Failure(
        f"it works with gcc {newest} at most", f"Install the package g++-{newest} on the host."
    )


@cache  # it takes a second, and a run asks many times
def _require_it_to_compile(nvcc: str, host_compiler: str | None) -> None:
    """Compile an empty file, which takes in the toolkit's headers and the system's.

    Only an error in those counts. A host that has no g++ yet says nothing of the toolkit.
    """
    with_compiler = ["-ccbin", host_compiler] if host_compiler else []
    with TemporaryDirectory() as folder:
        files = ["-x", "cu", "-c", os.devnull, "-o", f"{folder}/empty.o"]
        compiled = commands.run([nvcc, *with_compiler, *files])
    if not compiled.ok and (error := ERROR_IN_A_HEADER.search(compiled.output)):
        raise Failure(
            f"it cannot compile here: {error[0].strip()}",
            "Install a newer toolkit in /usr/local: glibc 2.42 needs CUDA 13.2.2 or later.",
        )


def _hip_options(targets: list[str]) -> dict[str, str]:
    hipconfig = software.find_hipconfig()
    version = software.rocm_version()
    if not hipconfig or version < FIRST_ROCM:
        installed = f"ROCm {_text(version[:2])}" if version else "none"
        raise Failure(
            f"HIP needs ROCm {_text(FIRST_ROCM)} or later; the host has {installed}.",
            "Install it, or use `vulkan`.",
        )
    clang_folder = commands.output_of([hipconfig, "--hipclangpath"])
    rocm_folder = commands.output_of([hipconfig, "--rocmpath"])
    return {
        "GPU_TARGETS": ";".join(targets),
        "CMAKE_HIP_COMPILER": f"{clang_folder}/clang++",
        "CMAKE_PREFIX_PATH": rocm_folder,
    }


def _look_up(table: Table, version: Version) -> Version:
    """Return the first row's value that the version has reached. An unknown version counts as 0."""
    version = version or (0,)
    return next(value for threshold, value in table.items() if version >= threshold)


def _text(version: Version) -> str:
    return ".".join(map(str, version))
