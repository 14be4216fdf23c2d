"""Questions about the host. None of them changes anything."""

import grp
import os
import pwd
import select
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

from .. import archive
from ..answers import Detection, HostStatus, ServerStatus, Site
from ..candidates.candidate import from_host_file
from ..candidates.overlay import stale_facts
from ..errors import BadInput, Failure
from ..hardware.cpu import Cpu, read_cpu
from ..hardware.gpu import is_used_by
from ..hardware.isa import features_of, names
from ..history import entries
from ..host import Host
from ..jobs.lock import holder_of
from ..launcher import argv_of, features_lost, slot_of
from ..request import load_setup
from ..servers import serving
from ..servers.keys import api_key_of
from ..services.supervisor import tail_command
from ..sizing.usage import spare_memory
from ..spec import ServerSpec
from ..state import Generation, Server
from ..system.processes import is_working
from ..upkeep.calendar import next_after
from ..upkeep.triggers import due_rebuilds, reasons_for


def cpu(host: Host) -> Cpu:
    return read_cpu()


def detect(host: Host) -> Detection:
    recipe = from_host_file(host)[0].recipe
    features = tuple(names(features_of(host.facts.cpu)))
    return Detection(
        host.facts, recipe.engine.name, features, recipe.cmake(), recipe.jobs(spare_memory(host))
    )


def site(host: Host) -> Site:
    lingers = Path("/var/lib/systemd/linger", pwd.getpwuid(os.geteuid()).pw_name).exists()
    possible = {slot_of(name): _possible_settings(host, name) for name in host.spec.servers}
    engines = [
        *map(host.engine_of, host.spec.servers),
        *(each.engine for each in host.state.generations.values()),
    ]
    return Site(
        root=str(host.layout.root),
        agent_command=tuple(archive.command(host.layout.agent)),
        supervisor=host.supervisor_name,
        survives_logout=host.setup.scope == "system"
        or host.supervisor_name != "systemd"
        or lingers,
        privileged_ports=tuple(
            slot for slot, each in possible.items() if min(one.port for one in each) < 1024
        ),
        unloading=tuple(
            slot for slot, each in possible.items() if any(one.idle_unload for one in each)
        ),
        has_gpu=any(each.backend != "cpu" for each in engines),
        device_groups=tuple(
            group.gr_name for group in grp.getgrall() if group.gr_name in ("video", "render")
        ),
    )


def _possible_settings(host: Host, name: str) -> list[ServerSpec]:
    """The host file's, and those that a rollback could bring back."""
    server = host.state.servers.get(name, Server())
    kept = [
        host.state.generations[number]
        for number in filter(None, (server.current, *server.previous))
    ]
    return [host.spec.servers[name], *(generation.settings for generation in kept)]


def status(host: Host) -> HostStatus:
    holder = holder_of(host.layout)
    missing = [name for name in host.spec.servers if not host.state.incumbent(name)]
    provisioned = (
        load_setup(host.layout).spec.servers if missing and host.layout.setup.exists() else {}
    )
    return HostStatus(
        servers={
            name: _server_status(host, name, each) for name, each in host.state.incumbents().items()
        },
        supervisor=host.supervisor_name,
        due=tuple(reasons_for(due_rebuilds(host))),
        running=holder.subject if holder else None,
        last_run=host.state.last_run,
        agent=str(host.layout.agent),
        missing=tuple(name for name in missing if name in provisioned),
    )


def _server_status(host: Host, name: str, generation: Generation) -> ServerStatus:
    server, build, rebuild = host.state.servers[name], generation.build, host.spec.rebuild
    pid, client = host.supervisor.pid(slot_of(name)), serving.client_of(generation)
    tuning, unloaded = generation.tuning, pid is None and serving.is_available(host, name)
    answers = pid is not None and client.health()
    busy = pid is not None and not answers and is_working(pid) and client.activity(timeout=1).busy
    return ServerStatus(
        listen=generation.settings.listen,
        port=generation.settings.port,
        healthy=answers
        or busy
        or (
            unloaded and not features_lost(build) and not host.supervisor.has_failed(slot_of(name))
        ),
        pid=pid,
        generation=generation.id,
        previous=tuple(server.previous),
        argv=tuple(argv_of(host.layout, generation)),
        engine=build.engine,
        commit=build.commit,
        label=build.label,
        built_at=build.built_at,
        features=build.features,
        model=generation.model.path,
        model_origin=generation.model.origin,
        model_sha256=generation.model.sha256,
        speeds=generation.speeds or generation.gate_speeds,
        next_rebuild=None
        if "schedule" in rebuild.ignore
        else next_after(rebuild.schedule, server.refreshed_at),
        tuning=tuning,
        stale=tuple(stale_facts(host, tuning, generation.settings, generation.engine))
        if tuning
        else (),
        kind=generation.settings.kind,
        unloaded=unloaded,
        busy=busy,
        uses_gpu=is_used_by(pid) if pid and generation.on_gpu else None,
    )


def keys(host: Host) -> dict[str, str | None]:
    return {name: api_key_of(each) for name, each in host.state.incumbents().items()}


def history(host: Host) -> list[Any]:
    return entries(host.layout.history)[-host.arguments.lines :]


def logs(host: Host) -> None:
    wanted = host.arguments
    if wanted.log:
        if not (wanted.follow or host.layout.log(wanted.log).exists()):
            raise Failure(f"There is no {wanted.log} log on {host.spec.name} yet.")
        command = tail_command(host.layout.log(wanted.log), wanted.lines, wanted.follow)
    else:
        command = host.supervisor.log_command(
            slot_of(chosen_server(host)), wanted.lines, wanted.follow
        )
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
    ) as reader:
        _end_with_the_caller(reader)
        for line in reader.stdout or ():
            host.reporter.note(line.rstrip("\n"))


def _end_with_the_caller(process: subprocess.Popen[str]) -> None:
    """A follower of a quiet log would never write, and so never learn that nobody is reading."""

    def watch() -> None:
        hang_up = select.poll()
        hang_up.register(sys.stdout, select.POLLERR | select.POLLHUP)
        hang_up.poll()
        process.kill()

    threading.Thread(target=watch, daemon=True).start()


def chosen_chat_server(host: Host) -> str:
    chatting = [
        name for name, each in host.state.incumbents().items() if each.settings.kind == "chat"
    ]
    name = chatting[0] if len(chatting) == 1 and not host.arguments.server else chosen_server(host)
    if name not in chatting:
        raise BadInput(
            f"`{name}` is not a chat server, and only those can be tuned or benchmarked."
        )
    return name


def chosen_server(host: Host) -> str:
    known, name = list(host.state.incumbents()), host.arguments.server
    if not known:
        raise Failure(f"{host.spec.name} is not serving yet.", "Provision it first.")
    if name in known or (name is None and len(known) == 1):
        return name or known[0]
    raise BadInput(
        f"{host.spec.name} has the servers {', '.join(known)}.", "Name one with --server."
    )
