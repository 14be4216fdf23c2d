"""The user's own llama-servers: remembering them for a takeover, and describing them for import."""

import json
import os
import re
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from ..host import Host
from ..servers import handover, predecessors
from ..servers.predecessors import pinned_cpus, root_of
from ..spec.addresses import addresses_of
from ..spec.answers import RunningServer, TheirServer
from ..system import commands, processes
from ..system.files import read_text
from ..system.processes import Process, volumes_of
from .changes import NotePredecessors
from .operation import Planned
from .queries import Running, TheirServers

SECRET_FLAG = re.compile(r"--api[-_]key|-hft|--hf[-_]token")
SECRET_VARIABLE = re.compile(r"KEY|TOKEN(?!S)")
SECRET_PRESET = re.compile(r"^(.*(?:key|token)\s*=).*", re.MULTILINE | re.IGNORECASE)
HIDDEN = "hidden"
# A process has many variables. These are the ones that an engine or its libraries read.
BEARING = re.compile(
    r"(LLAMA|GGML|CUDA_VISIBLE|CUDA_DEVICE|HIP_VISIBLE|HSA|ROCR|G?OMP|KMP|OPENBLAS|VK|RADV)_"
    r"|HF_TOKEN|GLIBC_TUNABLES"
)
LIBRARIES = {"cuda": "libcuda.so", "hip": "libamdhip", "vulkan": "libvulkan"}
CONTAINER_ID = re.compile(r"(docker|libpod)[-/]([0-9a-f]{64})")
RUNTIMES = {"docker": "docker", "libpod": "podman"}


def on_wanted_ports(host: Host, asked: TheirServers) -> dict[str, TheirServer]:
    """Return each by the name of the server that wants its port."""
    known = predecessors.remembered(host.layout)
    return {
        name: TheirServer(
            title=predecessors.title_of(process, process.unit()),
            has_key=bool(process.keys),
            is_on_the_network=not process.listen.startswith(("127.", "::1")),
            lacks=predecessors.what_it_lacks(process),
            speeds=known[name].speeds if name in known else {},
        )
        for name, process in _holders(host).items()
    }


def pending_predecessors(host: Host, asked: NotePredecessors) -> list[Planned]:
    planned = []
    for process in _unnoted(host).values():
        speed = "" if process.is_ollama else ", and its speed"
        planned.append(Planned(f"note how your server on port {process.port} runs{speed}"))
    for _ in predecessors.lost_in_a_restart(host):
        planned.append(Planned("start your own server again"))
    return planned


def apply_predecessors(host: Host, asked: NotePredecessors) -> None:
    for name, process in _unnoted(host).items():
        predecessors.remember(host, name, process)
    for name in predecessors.lost_in_a_restart(host):
        handover.bring_back_predecessor(host, name)


def _holders(host: Host) -> dict[str, Process]:
    holders = {}
    for name, settings in host.spec.servers.items():
        if process := predecessors.holder_of(addresses_of(settings).public.port):
            holders[name] = process
    if host.spec.door and (process := predecessors.ollama_on(host.spec.door.port)):
        holders[predecessors.OF_THE_DOOR] = process
    return holders


def _unnoted(host: Host) -> dict[str, Process]:
    known = predecessors.remembered(host.layout)
    return {
        name: process
        for name, process in _holders(host).items()
        if name not in known or known[name].process.argv != process.argv
    }


def running(host: Host, asked: Running) -> list[RunningServer]:
    everyone = processes.llama_servers()
    pids = {process.pid for process in (*everyone, *processes.ollamas())}
    servers = []
    for process in everyone:
        if root_of(process) or process.parent in pids:  # ours, a router's or Ollama's
            continue
        with suppress(ProcessLookupError):
            servers.append(_describe(process))
    return servers


def _describe(process: Process) -> RunningServer:
    is_readable = bool(process.folder)
    presets = process.value_of("--models-preset", variable="LLAMA_ARG_MODELS_PRESET")
    files = {}
    if presets:
        files[presets] = SECRET_PRESET.sub(rf"\1 {HIDDEN}", process.read_as_itself(presets))
    return RunningServer(
        pid=process.pid,
        program=process.program or process.argv[0],
        args=tuple(_hidden(flag, word) for flag, word in pairwise(("", *process.arguments))),
        environment={
            name: HIDDEN if value and SECRET_VARIABLE.search(name) else value
            for name, value in process.environment.items()
            if BEARING.match(name)
        },
        is_readable=is_readable,
        folder=process.folder,
        port=process.port,
        volumes=volumes_of(process.pid),
        published=published_ports(process) if has_its_own_network(process) else None,
        backend=_backend(process) if is_readable else None,
        cpus=pinned_cpus(process),
        starter=Path("".join(processes.command_line_of(process.parent)[:1])).name,
        files=files,
    )


def _hidden(previous: str, word: str) -> str:
    if SECRET_FLAG.fullmatch(previous):
        return HIDDEN
    flag, equals, _ = word.partition("=")
    return f"{flag}={HIDDEN}" if equals and SECRET_FLAG.fullmatch(flag) else word


def has_its_own_network(process: Process) -> bool:
    can_tell = os.access(f"/proc/{process.pid}/ns/net", os.R_OK)
    return not process.shares_our_network if can_tell else process.is_in_a_container


def published_ports(process: Process) -> tuple[str, ...]:
    """Ask the container's runtime for its ports, as ADDRESS:OUTSIDE:INSIDE."""
    container = CONTAINER_ID.search(read_text(f"/proc/{process.pid}/cgroup"))
    if not container:
        return ()
    question = ["inspect", "--format", "{{json .NetworkSettings.Ports}}", container[2]]
    answer = commands.run([RUNTIMES[container[1]], *question])
    mappings = []
    with suppress(ValueError):
        for inside, bindings in (json.loads(answer.output) or {}).items():
            mappings += [f"{each['HostIp']}:{each['HostPort']}:{inside}" for each in bindings or ()]
    return tuple(mappings)


def _backend(process: Process) -> str:
    """Tell it from the libraries that are loaded."""
    maps = read_text(f"/proc/{process.pid}/maps")
    if known := [backend for backend, library in LIBRARIES.items() if library in maps]:
        return known[0]
    return "auto" if "/dev/dri/" in maps or "libsycl" in maps else "cpu"
