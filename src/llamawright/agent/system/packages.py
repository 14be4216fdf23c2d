"""The tools that a build needs, and installing them from the distribution."""

import os
import re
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
# Runs "$@" while Debian's policy forbids the service $1 to start, and then disables it.
WITHOUT_ITS_SERVICE = """
service=$1 policy=/usr/sbin/policy-rc.d; shift
if [ ! -e $policy ]; then
    trap 'rm -f $policy' EXIT; trap 'exit 1' HUP INT TERM
    printf '#!/bin/sh\\ncase " $* " in *" %s "* | *" %s.service "*) exit 101;; esac\\n' \\
        "$service" "$service" > $policy
    chmod 755 $policy
fi
"$@" || exit
systemctl disable --now "$service" || update-rc.d "$service" disable
"""
UPDATE_ATTEMPTS = 30
LISTS_ARE_LOCKED = "Could not get lock"  # apt has one status for every error, so its words must do
PACMAN_LOCK = Path("/var/lib/pacman/db.lck")  # it exists only while it is held
KERNEL_LOCKS = (Path("/var/lib/dpkg/lock-frontend"), Path("/var/lib/rpm/.rpm.lock"))


@dataclass(frozen=True)
class Tool:
    """Something that a host may lack, and the packages that provide it."""

    name: str
    present: Callable[[], bool]
    packages: tuple[str, str, str]  # for apt, dnf and pacman, as in INSTALL; separated by spaces
    unwanted_service: str | None = None  # that its package would start, and enable

    def packages_for(self, manager: str) -> list[str]:
        by_manager = dict(zip(INSTALL, self.packages, strict=True))
        return by_manager[manager].split()


def programs(*names: str) -> Callable[[], bool]:
    """Make a check that all these programs are on the PATH."""
    return lambda: all(shutil.which(name) for name in names)


def _has_openblas() -> bool:
    return commands.run(["pkg-config", "--exists", "openblas"]).ok


def _has_vulkan() -> bool:
    headers = Path(os.environ.get("VULKAN_SDK", "/usr"), "include/spirv")
    return shutil.which("glslc") is not None and headers.is_dir()


def _has_venv() -> bool:
    return find_spec("ensurepip") is not None


COMPILER = Tool(
    "a C++ compiler",
    programs("cc", "c++", "make"),
    ("build-essential", "gcc-c++ make", "base-devel"),
)
CLANG = Tool(
    "clang",
    programs("clang", "clang++"),
    ("clang libomp-dev", "clang libomp-devel", "clang openmp"),
)
CMAKE = Tool("CMake", programs("cmake"), ("cmake", "cmake", "cmake"))
GIT = Tool("git", programs("git"), ("git ca-certificates", "git", "git"))
CCACHE = Tool("ccache", programs("ccache"), ("ccache", "ccache", "ccache"))
NINJA = Tool("Ninja", programs("ninja"), ("ninja-build", "ninja-build", "ninja"))
OPENSSL = Tool(
    "OpenSSL's headers",
    Path("/usr/include/openssl/ssl.h").exists,
    ("libssl-dev", "openssl-devel", "openssl"),
)
OPENBLAS = Tool(
    "OpenBLAS",
    _has_openblas,
    ("libopenblas-dev pkg-config", "openblas-devel pkgconf", "openblas pkgconf"),
)
VULKAN = Tool(
    "Vulkan's compiler and headers",
    _has_vulkan,
    (
        "libvulkan-dev glslc spirv-headers",
        "vulkan-loader-devel glslc spirv-headers-devel",
        "vulkan-headers vulkan-icd-loader shaderc spirv-headers",
    ),
)
NUMACTL = Tool("numactl", programs("numactl"), ("numactl", "numactl", "numactl"))
GUEST_AGENT = Tool(
    "the QEMU guest agent",
    programs("qemu-ga"),
    ("qemu-guest-agent", "qemu-guest-agent", "qemu-guest-agent"),
)
PYTHON = Tool("Python", programs("python3"), ("python3 ca-certificates", "python3", "python"))
VENV = Tool("Python's venv", _has_venv, ("python3-venv", "python3", "python"))


def missing(tools: Iterable[Tool]) -> list[Tool]:
    return [tool for tool in tools if not tool.present()]


def install_script(tools: list[Tool]) -> str:
    """Write a shell command that installs the tools, for whoever can give sudo a password."""
    manager, _ = _manager_and_packages(tools)
    return _script_for(manager, tools)


def script_for_any_manager(tools: list[Tool]) -> str:
    """Do as `install_script`, for a host on which the agent cannot run yet."""
    branches = [
        f"if command -v {manager} >/dev/null; then {_script_for(manager, tools)}; exit; fi"
        for manager in INSTALL
    ]
    return "; ".join([*branches, f"echo 'It has none of {', '.join(INSTALL)}.'", "exit 1"])


def _script_for(manager: str, tools: list[Tool]) -> str:
    packages = [package for tool in tools for package in tool.packages_for(manager)]
    script = shlex.join(_install_command(manager, packages, tools))
    if manager == "apt-get":
        return f"{shlex.join(APT)} update; {script}"
    return script


def install(tools: list[Tool], allowed: bool, reporter: Reporter) -> None:
    """Install the tools as root. Where that is not allowed or not possible, say how to by hand."""
    names = _names_of(tools)
    manager, packages = _manager_and_packages(tools)
    as_root = _as_root()
    verb = "-S" if manager == "pacman" else "install"
    by_hand = f"Run on the host: sudo {manager} {verb} {shlex.join(packages)}"
    if not allowed or not commands.run([*as_root, "true"]).ok:
        raise Failure(
            f"The host lacks {names}, and llamawright may not install packages there.", by_hand
        )
    reporter.progress(f"installing {' '.join(packages)}")
    if manager == "apt-get":
        _update_apt(as_root)
    installed = commands.run([*as_root, *_install_command(manager, packages, tools)], timeout=3600)
    installed.check(f"Cannot install {names}", by_hand)


def run_as_root(argv: list[str]) -> commands.Finished:
    """Run a program that may install packages in its turn."""
    return commands.run([*_as_root(), *UNATTENDED, *argv], timeout=3600)


def version_on_offer(package: str) -> str:
    """Return the version that apt would install, or nothing if there is none, or no apt."""
    _update_apt(_as_root())
    description = commands.output_of(["apt-cache", "show", "--no-all-versions", package])
    version = re.search(r"^Version: (?:\d+:)?([\d.]+)", description, re.MULTILINE)
    return version[1] if version else ""


def _install_command(manager: str, packages: list[str], tools: list[Tool]) -> list[str]:
    """Only Debian's packages start their services. One that the user had before is theirs."""
    command = [*UNATTENDED, *INSTALL[manager], *packages]
    services = [tool.unwanted_service for tool in tools if tool.unwanted_service]
    for service in services if manager == "apt-get" else ():
        if not Path("/etc/init.d", service).exists():
            command = ["sh", "-c", WITHOUT_ITS_SERVICE, "sh", service, *command]
    return command


def _as_root() -> list[str]:
    return [] if os.geteuid() == 0 else ["sudo", "-n", "--"]


def _names_of(tools: list[Tool]) -> str:
    return ", ".join(tool.name for tool in tools)


def _manager_and_packages(tools: list[Tool]) -> tuple[str, list[str]]:
    """Find the host's package manager, and the tools' packages by the names that it uses."""
    manager = next((name for name in INSTALL if shutil.which(name)), None)
    if manager is None:
        raise Failure(
            f"The host lacks {_names_of(tools)}.",
            "Install that with its package manager, then run this again.",
        )
    packages = []
    for tool in tools:
        packages += tool.packages_for(manager)
    return manager, packages


def _update_apt(as_root: list[str]) -> None:
    """Update apt's lists, waiting for their lock, which apt's own timeout does not cover.

    Any other failure is left for the install to explain.
    """
    for _ in range(UPDATE_ATTEMPTS):
        update = commands.run([*as_root, *APT, "update"], timeout=600)
        if LISTS_ARE_LOCKED not in update.output:
            return
        time.sleep(10)


def manager_is_busy() -> bool:
    """Whether a package upgrade is under way, which leaves the toolchain half old and half new."""
    if PACMAN_LOCK.exists():
        return True
    locked = _locked_inodes()
    return any(lock.exists() and str(lock.stat().st_ino) in locked for lock in KERNEL_LOCKS)


def _locked_inodes() -> set[str]:
    inodes = set()
    for line in Path("/proc/locks").read_text().splitlines():
        file = line.split()[-3]  # MAJOR:MINOR:INODE
        inodes.add(file.rpartition(":")[2])
    return inodes
