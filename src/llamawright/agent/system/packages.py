"""The tools that a build needs, and installing them from the distribution."""

import os
import shlex
import shutil
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from ..errors import Failure
from ..progress import Reporter
from . import commands

APT = ("apt-get", "-o", "DPkg::Lock::Timeout=600")
INSTALL = {
    "apt-get": (*APT, "install", "-y", "--no-install-recommends"),
    "dnf": ("dnf", "install", "-y"),
    "pacman": ("pacman", "-S", "--needed", "--noconfirm"),
}
UNATTENDED = ("env", "DEBIAN_FRONTEND=noninteractive", "NEEDRESTART_SUSPEND=1")
UPDATE_ATTEMPTS = 30


@dataclass(frozen=True)
class Tool:
    name: str
    present: Callable[[], bool]
    packages: tuple[str, str, str]  # in the order of INSTALL


def programs(*names: str) -> Callable[[], bool]:
    return lambda: all(shutil.which(name) for name in names)


COMPILER = Tool("a C++ compiler", programs("cc", "c++", "make"), ("build-essential", "gcc-c++ make", "base-devel"))
CLANG = Tool("clang", programs("clang", "clang++"), ("clang libomp-dev", "clang libomp-devel", "clang openmp"))
CMAKE = Tool("CMake", programs("cmake"), ("cmake",) * 3)
GIT = Tool("git", programs("git"), ("git ca-certificates", "git", "git"))
CCACHE = Tool("ccache", programs("ccache"), ("ccache",) * 3)
NINJA = Tool("Ninja", programs("ninja"), ("ninja-build", "ninja-build", "ninja"))
OPENSSL = Tool(
    "OpenSSL's headers", Path("/usr/include/openssl/ssl.h").exists, ("libssl-dev", "openssl-devel", "openssl")
)
OPENBLAS = Tool(
    "OpenBLAS",
    lambda: commands.run(["pkg-config", "--exists", "openblas"]).ok,
    ("libopenblas-dev pkg-config", "openblas-devel pkgconf", "openblas pkgconf"),
)
VULKAN = Tool(
    "Vulkan's compiler and headers",
    lambda: programs("glslc")() and Path(os.environ.get("VULKAN_SDK", "/usr"), "include/spirv").is_dir(),
    (
        "libvulkan-dev glslc spirv-headers",
        "vulkan-loader-devel glslc spirv-headers-devel",
        "vulkan-headers vulkan-icd-loader shaderc spirv-headers",
    ),
)
NUMACTL = Tool("numactl", programs("numactl"), ("numactl",) * 3)
GUEST_AGENT = Tool("the QEMU guest agent", programs("qemu-ga"), ("qemu-guest-agent",) * 3)
VENV = Tool("Python's venv", lambda: find_spec("ensurepip") is not None, ("python3-venv", "python3", "python"))


def missing(tools: Iterable[Tool]) -> list[Tool]:
    return [tool for tool in tools if not tool.present()]


def _packages_for(tools: list[Tool]) -> tuple[str, list[str]]:
    """With the host's package manager."""
    manager = next((name for name in INSTALL if shutil.which(name)), None)
    if manager is None:
        names = ", ".join(tool.name for tool in tools)
        raise Failure(f"The host lacks {names}.", "Install that with its package manager, then run this again.")
    column = list(INSTALL).index(manager)
    return manager, [package for tool in tools for package in tool.packages[column].split()]


def install_script(tools: list[Tool]) -> str:
    """For whoever has a terminal, and so can give sudo a password."""
    manager, packages = _packages_for(tools)
    return f"{shlex.join(APT)} update; " * (manager == "apt-get") + shlex.join(
        [*UNATTENDED, *INSTALL[manager], *packages]
    )


def install(tools: list[Tool], allowed: bool, reporter: Reporter) -> None:
    names, (manager, packages) = ", ".join(tool.name for tool in tools), _packages_for(tools)
    root = [] if os.geteuid() == 0 else ["sudo", "-n", "--"]
    by_hand = f"Run on the host: sudo {manager} {'-S' if manager == 'pacman' else 'install'} {shlex.join(packages)}"
    if not allowed or not commands.run([*root, "true"]).ok:
        raise Failure(f"The host lacks {names}, and llamawright may not install packages there.", by_hand)
    reporter.progress(f"installing {' '.join(packages)}")
    if manager == "apt-get":
        _update_apt(root)
    commands.run(
        [*root, *UNATTENDED, *INSTALL[manager], *packages],
        timeout=3600,
    ).check(f"Cannot install {names}", by_hand)


def _update_apt(root: list[str]) -> None:
    # The lock timeout does not cover the lists' lock. Other failures are left for the install to explain.
    for _ in range(UPDATE_ATTEMPTS):
        if "Could not get lock" not in commands.run([*root, *APT, "update"], timeout=600).output:
            return
        time.sleep(10)


def manager_is_busy() -> bool:
    """Whether a package upgrade is under way, in which case the toolchain is half old and half new."""
    locked = {line.split()[-3].rpartition(":")[2] for line in Path("/proc/locks").read_text().splitlines()}
    locks = (Path("/var/lib/dpkg/lock-frontend"), Path("/var/lib/rpm/.rpm.lock"))
    return Path("/var/lib/pacman/db.lck").exists() or any(
        lock.exists() and str(lock.stat().st_ino) in locked for lock in locks
    )
