"""All that can be learnt about one llama-server without changing anything."""

import json
import os
import re
import resource
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from .. import codec
from ..addresses import reachable_address
from ..builds.store import MANIFEST
from ..hardware import gpu
from ..hardware.resources import Cores, parse_sizes, read_cores
from ..measure.client import Client
from ..state import Build
from ..system import accounts, commands, processes
from ..system.files import read_text
from ..system.ports import LOOPBACK, free_port
from ..system.processes import PROGRAM, Process

PATIENCE = 2.5


@dataclass(frozen=True)
class Report:
    """How a run with no model ended, and what it printed."""

    status: int
    output: str


@dataclass(frozen=True)
class Patient:
    process: Process  # with no pid, for one that is installed and not running
    build: Build | None  # if we made it
    report: Report | None  # where it is safe to run the program
    built_at: float | None
    cores: Cores | None = None
    memory: dict[str, int] = field(default_factory=dict)
    libraries: tuple[str, ...] = ()
    uses_gpu: bool | None = None
    replaced: bool = False
    address_is_known: bool = True  # another user's environment could set it
    is_open: bool | None = None

    @property
    def title(self) -> str:
        process = self.process
        return f"{process.program} ({f'pid {process.pid}, port {process.port}' if process.pid else 'not running'})"


def candidates() -> list[Process]:
    """With none running, those that a unit or the PATH has: one that dies at once is most in need of a doctor."""
    if running := processes.llama_servers():
        return running
    units = "".join(read_text(unit) for unit in Path("/etc/systemd/system").glob("*.service"))
    programs = [*re.findall(r"^ExecStart=-?(/\S+)", units, re.MULTILINE), shutil.which("llama-server") or ""]
    found = [Path(each) for each in dict.fromkeys(programs) if PROGRAM.fullmatch(Path(each).name)]
    return [Process(0, path.stat().st_uid, (str(path),)) for path in found if path.exists()]


def examine(process: Process, cards: tuple[gpu.Gpu, ...]) -> Patient:
    build, program, pid = manifest_of(process), Path(process.program), process.pid
    contained = process.is_in_a_container and not process.shares_our_network  # its paths and ports are not ours
    visible = program.is_absolute() and os.access(program, os.X_OK) and not contained
    report = _self_report(process) if visible and not build else None
    built_at = build.built_at if build else program.stat().st_mtime if visible else None
    if not pid:
        return Patient(process, build, report, built_at)
    maps = read_text(f"/proc/{pid}/maps")
    return Patient(
        process,
        build,
        report,
        built_at,
        cores=read_cores(pid=pid),
        memory=parse_sizes(read_text(f"/proc/{pid}/status")),
        libraries=tuple(sorted(set(re.findall(r"/(lib[^/\s]+\.so)[^/\s]*$", maps, re.MULTILINE)))),
        uses_gpu=gpu.is_used_by(pid) if cards and maps else None,
        replaced=process.was_replaced,
        address_is_known=not contained and bool(process.folder or process.has("--host")),
        is_open=Client(reachable_address(process.listen), process.port).is_open() if _is_reachable(process) else None,
    )


def manifest_of(process: Process) -> Build | None:
    with suppress(ValueError, TypeError):
        return codec.decode(Build, json.loads(read_text(Path(process.program).parent.parent / MANIFEST)))
    return None


def _is_reachable(process: Process) -> bool:
    return process.shares_our_network and bool(re.fullmatch(r"[\d.]+|[\da-f]*:[\da-f:]+", process.listen))


def _self_report(process: Process) -> Report | None:
    """Somebody's program is run only as themselves, unless it is root's."""
    ours, owner = os.geteuid(), Path(process.program).stat().st_uid
    uid = (process.uid or owner) if ours == 0 else ours
    if owner not in (0, uid):
        return None
    # It ends at the missing model. It has nowhere to write, and leaves the GPUs to the server.
    environment = {name: value for name, value in process.environment.items() if name == "LD_LIBRARY_PATH"}
    environment |= {"HOME": "/proc", "PATH": os.defpath, "CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "-1"}
    words = ["--verbosity", "4", "--host", LOOPBACK, "--port", str(free_port()), "--model", "/proc/no-model.gguf"]

    def run() -> Report:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        finished = commands.run([process.program, *words], timeout=PATIENCE, env=environment, cwd=Path("/proc"))
        return Report(finished.status, finished.output)

    return accounts.run_as(accounts.with_id(uid), Report, run)
