"""What the host serves now, and what has happened on it."""

import subprocess
import time
from contextlib import suppress

from ..errors import Failure
from ..generations.overlay import stale_facts
from ..hardware.gpu import is_used_by
from ..hardware.resources import read_memory
from ..host import Host
from ..jobs.caller import on_hang_up
from ..jobs.job import Job
from ..jobs.lock import GIVES_WAY, holder_of
from ..schedule import timing
from ..schedule.calendar import next_after
from ..schedule.triggers import awaits_own_build, due_rebuilds, reasons_for
from ..servers import activity, serving
from ..servers.access import api_key_of
from ..servers.needs import what_it_lacks
from ..servers.state import (
    is_loading,
    is_stopped,
    load_failure,
    state_of,
)
from ..servers.workloads import awaits_samples, work_of
from ..services.supervisor import tail_command
from ..sizing.copies import memory_in_use
from ..spec.addresses import addresses_of
from ..spec.answers import HostStatus, MemoryStatus, PastAlert, ServerStatus
from ..store.history import Run, read, read_alerts
from ..store.programs import DOOR, LOADER, argv_of, service_of
from ..store.records import (
    Alert,
    Observation,
    Report,
    WatchRecord,
    is_watched,
    load_record,
    open_alerts,
)
from ..store.state import Generation, is_set_up
from ..store.stored import MISSHAPEN
from ..system import clock
from ..system.processes import is_working
from ..tuning import schedule
from . import door
from .choosing import chosen_chat_server, chosen_server
from .queries import History, Keys, LastSearch, Logs, Status

ALERTS_ARE_NEWS_FOR = 24 * 3600  # seconds
RUNS_SEARCHED_FOR_ALERTS = 200


def status(with_the_file: Host, asked: Status) -> HostStatus:
    host = with_the_file.as_applied()
    due = tuple(reasons_for(due_rebuilds(host)))
    delay = timing.delay_of(host.layout, "rebuild")
    holder = holder_of(host.layout)
    incumbents = host.state.incumbents()
    watched = is_watched(host.layout)
    record = load_record(host.layout) if watched else WatchRecord()
    servers = {
        name: _server_status(host, name, generation, record.servers.get(name, Observation()))
        for name, generation in incumbents.items()
    }
    alerts = tuple(open_alerts(host.layout))
    return HostStatus(
        servers=servers,
        supervisor=host.supervisor_name,
        due=due,
        running=holder.subject if holder else None,
        last_run=host.state.last_run,
        agent=str(host.layout.agent),
        missing=_never_came_up(with_the_file, host),
        watched=watched,
        alerts=alerts,
        door=door.status_of(host),
        progress=Job(host.layout, holder.job).progress() if holder and holder.job else None,
        agent_version=host.state.release,
        rebuild_waits=delay.reason if due and delay else None,
        memory=_memory(host),
        past_alerts=_past_alerts(host, alerts),
        has_another_agent=host.has_another_agent,
    )


def _memory(host: Host) -> MemoryStatus:
    memory = MemoryStatus(read_memory().total)
    for name in host.state.incumbents():
        if used := memory_in_use(host, name):
            memory.ram[name] = used.ram
            if used.vram:
                memory.vram[name] = used.vram
    return memory


def _past_alerts(host: Host, still_open: tuple[Alert, ...]) -> tuple[PastAlert, ...]:
    runs = []
    with suppress(OSError, *MISSHAPEN):  # status must work whatever is damaged
        runs = read_alerts(host.layout.history, RUNS_SEARCHED_FOR_ALERTS)
    topics = {(alert.id, alert.server or "") for alert in still_open}
    return tuple(
        PastAlert(run.at, run.headline)
        for run in runs
        if run.opens_an_alert
        and time.time() - run.at < ALERTS_ARE_NEWS_FOR
        and (run.alert, run.worst.server) not in topics
    )


def keys(host: Host, asked: Keys) -> dict[str, str | None]:
    return {name: api_key_of(generation) for name, generation in host.state.incumbents().items()}


def _never_came_up(host: Host, applied: Host) -> tuple[str, ...]:
    """List the servers that `provision` was asked for, and that have no generation."""
    asked = {*host.state.asked, *applied.spec.servers} if is_set_up(host.layout) else set()
    return tuple(
        name for name in host.spec.servers if name in asked and not host.state.incumbent(name)
    )


def _server_status(
    host: Host, name: str, generation: Generation, seen: Observation
) -> ServerStatus:
    build = generation.build
    address = addresses_of(generation.settings).public
    was_taking_turns = is_loading(host, name)
    pid = host.supervisor.pid(service_of(name))
    if pid is None:
        busy = False
        unloaded = state_of(host, name).is_available
        healthy = unloaded and _would_load(host, name, generation)
    else:
        client = serving.client_of(generation)
        answers = client.health()
        busy = not answers and is_working(pid) and activity.is_busy(client, timeout=1)
        unloaded = False
        healthy = answers or busy
    if not healthy and generation.settings.behind_door:
        has_changed = host.supervisor.pid(service_of(name)) != pid
        if was_taking_turns or is_loading(host, name) or has_changed:
            unloaded = True  # for the moment, and its requests wait at the door
            healthy = _would_load(host, name, generation)
    # The watch sees what one look cannot, unless its finding is about a process that has gone.
    fault = seen.fault if not healthy or seen.pid == pid else None
    if fault in ("hung", "errors"):
        healthy = False
    return ServerStatus(
        listen=address.listen,
        port=address.port,
        healthy=healthy,
        pid=pid,
        generation=generation.id,
        previous=tuple(host.state.servers[name].previous),
        argv=tuple(argv_of(host.layout, generation)),
        engine=build.engine,
        commit=build.commit,
        label=build.label,
        built_at=build.built_at,
        features=build.features,
        model=generation.model.path,
        model_origin=generation.model.origin,
        model_sha256=generation.model.sha256,
        speeds=generation.best_known_speeds,
        next_rebuild=_next_rebuild(host, name),
        tuning=generation.tuning,
        stale=_stale_facts(host, generation),
        kind=generation.settings.kind,
        alias=generation.settings.alias,
        unloaded=unloaded,
        busy=busy,
        uses_gpu=is_used_by(pid) if pid and generation.on_gpu else None,
        stopped=is_stopped(host, name),
        fault=None if healthy else fault,
        restarts=seen.restarts,
        speeds_busy=generation.was_measured_busy,
        tunes_itself=work_of(host, name) is not None or awaits_samples(host, name),
        has_page=build.cmake.get("LLAMA_USE_PREBUILT_UI") != "OFF",
        prebuilt=bool(build.archive),
        awaits_own_build=awaits_own_build(host, name),
        search_waits=_why_the_search_waits(host, name),
    )


def last_search(host: Host, asked: LastSearch) -> Report:
    name = chosen_chat_server(host, asked.server)
    searched = host.state.servers[name].searched
    if searched is None:
        raise Failure(
            f"No search for faster settings has finished for `{name}` yet.",
            "A server with a `workload` searches by itself. To search now, run "
            f"`llamawright tune --server {name}`.",
        )
    return searched.report


def _why_the_search_waits(host: Host, name: str) -> str | None:
    if awaits_samples(host, name):
        return "the door must first see enough different requests"
    if not schedule.due_for(host, name):
        return None
    holder = holder_of(host.layout)
    if holder and holder.subject == GIVES_WAY and not schedule.reason_to_wait(host, name):
        return None
    return schedule.why_it_waits(host, name)


def _would_load(host: Host, name: str, generation: Generation) -> bool:
    if generation.settings.behind_door and not host.supervisor.pid(LOADER):
        return False
    return not (
        what_it_lacks(host, generation)
        or load_failure(host, name)
        or host.supervisor.has_failed(service_of(name))
    )


def _next_rebuild(host: Host, name: str) -> float | None:
    if "schedule" in host.spec.rebuild.ignore:
        return None
    refreshed_at = host.state.servers[name].refreshed_at
    if clock.is_in_the_future(refreshed_at):
        return time.time()
    return next_after(host.spec.rebuild.schedule, refreshed_at)


def _stale_facts(host: Host, generation: Generation) -> tuple[str, ...]:
    if generation.tuning is None:
        return ()
    return tuple(stale_facts(host, generation.tuning, generation.settings, generation.engine))


def history(host: Host, asked: History) -> list[Run]:
    return read(host.layout.history, last=asked.runs)


def logs(host: Host, asked: Logs) -> None:
    command = _command_for(host, asked)
    with (
        subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
        ) as reader,
        on_hang_up(reader.kill),
    ):
        for line in reader.stdout or ():
            host.reporter.note(line.rstrip("\n"))


def _command_for(host: Host, asked: Logs) -> list[str]:
    if asked.log is None:
        service = service_of(chosen_server(host, asked.server))
        return host.supervisor.log_command(service, asked.lines, asked.follow)
    if asked.log in (DOOR, LOADER):
        return host.supervisor.log_command(asked.log, asked.lines, asked.follow)
    path = host.layout.log(asked.log)
    if not asked.follow and not path.exists():
        raise Failure(f"There is no {asked.log} log on {host.spec.name} yet.")
    return tail_command(path, asked.lines, asked.follow)
