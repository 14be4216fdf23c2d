"""The versions of what a build is compiled with and runs on."""

import platform
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from ..system import commands
from ..system.files import read_text

COMPILERS: dict[str | None, tuple[str, str]] = {
    "gcc": ("gcc", "g++"),
    "clang": ("clang", "clang++"),
}
# Each GPU driver's name once it is loaded, and the names that it may have on disk.
DRIVER_FILES = {"nvidia": ("nvidia", "nvidia-current"), "amdgpu": ("amdgpu",)}
FIRST_ROCM = (6, 3)  # that llama.cpp builds with
ROOT = Path("/")
# Arch has the second on the PATH only in a login shell.
FOLDERS_WITH_CUDA = ("usr/local", "opt")
UNVERSIONED = (99,)  # /usr/local/cuda is the chosen toolkit, so it counts as the newest


@dataclass(frozen=True)
class Software:
    """The version of each piece, empty if it is not installed. Each field also names a trigger."""

    kernel: str
    driver: str
    toolkit: str
    compiler: str
    libc: str


def nvcc_programs() -> list[str]:
    """List every nvcc: the one on the PATH first, and then by folder from newest to oldest."""
    programs: list[str] = []
    for folder in FOLDERS_WITH_CUDA:
        found = (ROOT / folder).glob("cuda*/bin/nvcc")
        by_age = sorted(found, key=lambda path: version_in(path.parts[-3]) or UNVERSIONED)
        programs += map(str, reversed(by_age))
    if on_path := shutil.which("nvcc"):
        programs.insert(0, on_path)
    return list(dict.fromkeys(programs))


def cuda_version(nvcc: str) -> str:
    version = re.search(r"\bV(\d[\d.]+)", commands.output_of([nvcc, "--version"]))
    return version[1] if version else ""


def find_hipconfig() -> str | None:
    return shutil.which("hipconfig") or shutil.which("/opt/rocm/bin/hipconfig")


def rocm_version() -> tuple[int, ...]:
    hipconfig = find_hipconfig()
    return version_in(commands.output_of([hipconfig, "--version"])) if hipconfig else ()


def version_in(text: str) -> tuple[int, ...]:
    """Read the first dotted number in the text, or () if there is none."""
    version = re.search(r"\d+(\.\d+)*", text)
    if not version:
        return ()
    return tuple(int(part) for part in version[0].split("."))


def version_of(compiler: str) -> str:
    return commands.output_of([compiler, "--version"]).partition("\n")[0]


def read_software() -> Software:
    return Software(
        kernel=read_text("/proc/sys/kernel/osrelease").strip(),
        driver=_loaded_driver("nvidia") or _loaded_driver("amdgpu"),
        toolkit=_toolkits(),
        compiler=version_of("c++"),
        libc=commands.output_of(["getconf", "GNU_LIBC_VERSION"]) or " ".join(platform.libc_ver()),
    )


def driver_awaiting_reboot() -> str | None:
    """Name the GPU driver on disk, where it is not the one that the kernel has loaded."""
    for module in DRIVER_FILES:
        if loaded := _loaded_driver(module):
            installed = _installed_driver(module)
            if installed and installed != loaded:
                return installed
    return None


def _installed_driver(module: str) -> str:
    modinfo = shutil.which("modinfo") or ROOT / "usr/sbin/modinfo"  # on Debian, only root's PATH
    for name in DRIVER_FILES[module]:
        if version := commands.output_of([modinfo, "-F", "version", name]):
            return f"{module} {version}"
    return ""


def _loaded_driver(module: str) -> str:
    version = read_text(f"/sys/module/{module}/version").strip()
    return f"{module} {version}" if version else ""


def _toolkits() -> str:
    toolkits = []
    programs = nvcc_programs()
    if programs and (cuda := cuda_version(programs[0])):
        toolkits.append(f"CUDA {cuda}")
    # AMD's own packages have that file, and a distribution's do not.
    rocm = read_text("/opt/rocm/.info/version").strip() or ".".join(map(str, rocm_version()))
    if rocm:
        toolkits.append(f"ROCm {rocm}")
    return ", ".join(toolkits)
