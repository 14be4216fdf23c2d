"""The versions of what a build is compiled with and runs on."""

import platform
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from ..system import commands
from ..system.files import read_text

COMPILERS: dict[str | None, tuple[str, str]] = {"gcc": ("gcc", "g++"), "clang": ("clang", "clang++")}


@dataclass(frozen=True)
class Software:
    """Each field is also a trigger of the same name. An empty one is not installed."""

    kernel: str
    driver: str
    toolkit: str
    compiler: str
    libc: str


def nvcc_programs() -> list[str]:
    """The one on the PATH first, then the newest."""
    installed = sorted(map(str, Path("/usr/local").glob("cuda*/bin/nvcc")), key=lambda path: version_in(path) or (99,))
    return list(dict.fromkeys(filter(None, (shutil.which("nvcc"), *reversed(installed)))))


def cuda_version(nvcc: str) -> str:
    found = re.search(r"\bV(\d[\d.]+)", commands.output_of([nvcc, "--version"]))
    return found[1] if found else ""


def find_hipconfig() -> str | None:
    return shutil.which("hipconfig") or shutil.which("/opt/rocm/bin/hipconfig")


def version_in(text: str) -> tuple[int, ...]:
    found = re.search(r"\d+(\.\d+)*", text)
    return tuple(map(int, found[0].split("."))) if found else ()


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
    """The driver on disk, where it is not the one that the kernel has loaded."""
    for module, files in (("nvidia", ("nvidia", "nvidia-current")), ("amdgpu", ("amdgpu",))):
        if loaded := _loaded_driver(module):
            versions = (commands.output_of(["modinfo", "-F", "version", name]) for name in files)
            installed = next(filter(None, versions), None)
            if installed and f"{module} {installed}" != loaded:
                return f"{module} {installed}"
    return None


def _loaded_driver(module: str) -> str:
    version = read_text(f"/sys/module/{module}/version").strip()
    return f"{module} {version}" if version else ""


def _toolkits() -> str:
    cuda = filter(None, map(cuda_version, nvcc_programs()[:1]))
    rocm = read_text("/opt/rocm/.info/version").split()
    return ", ".join([*(f"CUDA {version}" for version in cuda), *(f"ROCm {version}" for version in rocm)])
