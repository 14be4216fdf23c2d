"""All that can be learnt about one llama-server without changing anything."""

import json
import os
import re
import resource
import shutil
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..builds.probe import program_has
from ..builds.store import MANIFEST
from ..hardware import gpu
from ..hardware.resources import Cores, parse_cpu_list, parse_sizes, read_cores
from ..measure.client import Client
from ..spec.addresses import LOOPBACK, reachable_address
from ..store import codec
from ..store.standing import PLACES
from ..store.state import Build
from ..system import accounts, commands, load, processes
from ..system.files import read_text
from ..system.ports import free_port
from ..system.processes import Process

REPORT_TIMEOUT = 2.5
UNITS = Path("/etc/systemd/system")
UNIT_PROGRAM = re.compile(r"^ExecStart=-?(/\S+)[ \t]*(\S*)", re.MULTILINE)
MARK_OF_THE_SINGLE_PROGRAM = b"LLAMA_APP_CMD"
MAPPED_LIBRARY = re.compile(r"/(lib[^/\s]+\.so)[^/\s]*$", re.MULTILINE)
IP_ADDRESS = re.compile(r"[\d.]+|[\da-f]*:[\da-f:]+")


@dataclass(frozen=True)
class Report:
    """How a run with no model ended, and what it printed."""

    status: int
    output: str


@dataclass(frozen=True)
class InspectedServer:
    """What was seen of one server. The fields that have defaults need a running process."""

    process: Process  # with no pid, for one that is installed and not running
    build: Build | None  # if we made it
    report: Report | None  # where it is safe to run the program
    built_at: float | None
    cores: Cores | None = None
    memory: dict[str, int] = field(default_factory=dict)
    seconds_run_and_queued: tuple[float, float] = (0, 0)
    libraries: tuple[str, ...] = ()
    uses_gpu: bool | None = None
    replaced: bool = False
    address_is_known: bool = True  # another user's environment could set it
    is_open: bool | None = None  # whether it answers without a key, where it could be asked

    @property
    def title(self) -> str:
        process = self.process
        state = f"pid {process.pid}, port {process.port}" if process.pid else "not running"
        return f"{process.program} ({state})"


def candidates() -> list[Process]:
    """List the running servers or, with none running, those that a unit or the PATH has.

    A server that dies at once is the one that most needs looking at.
    """
    if running := processes.llama_servers():
        return running
    return [Process(pid=0, uid=Path(argv[0]).stat().st_uid, argv=argv) for argv in _installed()]


def _installed() -> list[tuple[str, ...]]:
    """List the words that start each server."""
    units = "".join(read_text(unit) for unit in UNITS.glob("*.service"))
    lines = UNIT_PROGRAM.findall(units)
    single = shutil.which(processes.SINGLE_PROGRAM)
    if on_path := shutil.which("llama-server"):
        lines.append((on_path,))
    elif single and program_has(single, MARK_OF_THE_SINGLE_PROGRAM):  # others use the name too
        lines.append((single, processes.SERVING_COMMANDS[0]))
    starts = [words[: processes.words_that_start_a_server(words)] for words in lines]
    return [argv for argv in dict.fromkeys(starts) if argv and Path(argv[0]).exists()]


def examine(process: Process, cards: tuple[gpu.Gpu, ...]) -> InspectedServer:
    """Gather what can be seen of the server's program and, if it is running, of its process."""
    # A container's paths and ports are not ours.
    contained = process.is_in_a_container and not process.shares_our_network
    server = _examine_program(process, contained)
    pid = process.pid
    if not pid:
        return server
    maps = read_text(f"/proc/{pid}/maps")
    return replace(
        server,
        cores=read_cores(affinity=_cpus_of(process), pid=pid),
        memory=parse_sizes(read_text(f"/proc/{pid}/status")),
        seconds_run_and_queued=load.seconds_run_and_queued(pid),
        libraries=tuple(sorted(set(MAPPED_LIBRARY.findall(maps)))),
        uses_gpu=gpu.is_used_by(pid) if cards and maps else None,
        replaced=process.was_replaced,
        address_is_known=not contained and bool(process.folder or process.has("--host")),
        is_open=_answers_without_a_key(process),
    )


def _cpus_of(process: Process) -> set[int]:
    """Join its threads' CPUs, since each may be bound to one core, and some may not exist yet."""
    places = process.environment.get(PLACES, "")
    cpus = parse_cpu_list(places) if "{" in places else set()
    for thread in Path(f"/proc/{process.pid}/task").glob("[0-9]*"):
        with suppress(ProcessLookupError):
            cpus |= os.sched_getaffinity(int(thread.name))
    return cpus


def _examine_program(process: Process, contained: bool) -> InspectedServer:
    """Learn how the program was built: from our manifest, or else by running it."""
    if build := manifest_of(process):
        return InspectedServer(process, build, report=None, built_at=build.built_at)
    program = Path(process.program)
    if contained or not program.is_absolute() or not os.access(program, os.X_OK):
        return InspectedServer(process, build=None, report=None, built_at=None)
    report = _self_report(process)
    return InspectedServer(process, build=None, report=report, built_at=program.stat().st_mtime)


def manifest_of(process: Process) -> Build | None:
    """Read the record of the program's build, if it is one of ours."""
    try:
        manifest = Path(process.program).parent.parent / MANIFEST
        return codec.decode(Build, json.loads(read_text(manifest)))
    except (ValueError, TypeError):
        return None


def _answers_without_a_key(process: Process) -> bool | None:
    """Ask the server with no key, or return None if it has no IP address that we can reach."""
    if not process.shares_our_network or not IP_ADDRESS.fullmatch(process.listen):
        return None
    return Client(reachable_address(process.listen), process.port).is_open()


def _self_report(process: Process) -> Report | None:
    """Run the program with a missing model, so that it reports its CPU features and ends.

    Somebody's program is run only as themselves, unless it is root's. Otherwise there is no report.
    """
    owner = Path(process.program).stat().st_uid
    uid = os.geteuid()
    if uid == 0:
        uid = process.uid or owner
    if owner not in (0, uid):
        return None
    environment = _harmless_environment(process)
    address = ["--host", LOOPBACK, "--port", str(free_port())]
    flags = ["--verbosity", "4", *address, "--model", "/proc/no-model.gguf"]
    argv = [process.program, *process.command, *flags]

    def run() -> Report:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        finished = commands.run(argv, timeout=REPORT_TIMEOUT, env=environment, cwd=Path("/proc"))
        return Report(finished.status, finished.output)

    return accounts.run_as(accounts.with_id(uid), Report, run)


def _harmless_environment(process: Process) -> dict[str, str]:
    """Give the program its libraries, but nowhere to write, and leave the GPUs to the server."""
    environment = {
        "HOME": "/proc",
        "PATH": os.defpath,
        "CUDA_VISIBLE_DEVICES": "",
        "HIP_VISIBLE_DEVICES": "-1",
    }
    if "LD_LIBRARY_PATH" in process.environment:
        environment["LD_LIBRARY_PATH"] = process.environment["LD_LIBRARY_PATH"]
    return environment
