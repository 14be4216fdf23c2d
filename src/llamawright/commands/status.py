"""The commands that look at machines as they are now."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from llamawright.agent.engines import ENGINES, engine_named
from llamawright.agent.errors import BadInput, Failure, as_failure
from llamawright.agent.hardware.cpu import parse_cpuinfo
from llamawright.agent.hardware.isa import names
from llamawright.agent.operations.queries import CountUsage, Logs, Status, TakeStock
from llamawright.agent.spec import EngineName, EngineSpec
from llamawright.agent.store import codec
from llamawright.agent.system import debug_log
from llamawright.commands.fleet import on_each, on_named
from llamawright.commands.frame import Frame
from llamawright.commands.targets import Targets
from llamawright.commands.values import quantity
from llamawright.config.document import LARGEST_MIB, nearest
from llamawright.config.host_file import HostFile
from llamawright.config.loading import load_host, own_hosts
from llamawright.config.text import read_text
from llamawright.display import health, views
from llamawright.display.usage import show_usage
from llamawright.remote.runner import ConnectionLost, NotSetUp, Unreachable
from llamawright.steps import access
from llamawright.steps.session import Session


def detect(frame: Frame, host: str | None, cpuinfo: str | None, engine: str | None) -> None:
    chosen = None if engine is None else _engine_name(engine)
    if host is None:
        spec = EngineSpec(name=chosen or "llama.cpp")
        frame.document = _from_cpuinfo(Path(cpuinfo or "/proc/cpuinfo"), spec)
    elif cpuinfo:
        raise BadInput("Give --host or --cpuinfo, not both.")
    else:
        frame.document = _from_host(frame, host, chosen)
    frame.show(views.detection, frame.document)


def status(frame: Frame, targets: Targets) -> None:
    # One host's mistakes are the command's. Among several, they must hide no other.
    files = targets.files() if targets.are_named and targets.is_one else {}
    if not targets.are_named and not targets.names():
        _find_provisioned_hosts(frame)
    hosts = on_each(frame, targets.names(), partial(_report_status, files))
    frame.show(health.status, hosts)


def list_stock(frame: Frame, targets: Targets) -> None:
    def list_host(frame: Frame, host: HostFile) -> None:
        with frame.session(host) as session:
            stock = session.agent.ask(TakeStock())
        frame.document.update(host=host.name, **codec.plain(stock))
        frame.show(health.show_inventory, stock, host.name)

    on_named(frame, targets, list_host)


def usage(frame: Frame, host: str | None, days: str, last: str) -> None:
    query = CountUsage(quantity(days, "--days"), quantity(last, "--last", minimum=0))
    with frame.session(load_host(host)) as session:
        counted = session.agent.ask(query)
    frame.document.update(host=session.host.name, **codec.plain(counted))
    frame.show(show_usage, counted)


def _find_provisioned_hosts(frame: Frame) -> None:
    """On a new controller, take up the hosts that another has provisioned."""
    for name in own_hosts():
        try:
            with frame.session(load_host(name)) as session:
                if session.agent.ask(Status()).servers and not frame.dry:
                    session.remember()
        except NotSetUp as failure:
            frame.terminal.note(failure.cause)
        except Failure as failure:
            frame.terminal.note(f"{name} could not be asked: {failure.cause}")


def logs(
    frame: Frame, host: str | None, server: str | None, log: str | None, lines: str, follow: bool
) -> None:
    if frame.json and follow:
        raise BadInput("--json prints one document, so it cannot --follow.")
    query = Logs(quantity(lines, "--lines"), follow, server, log)
    with frame.session(load_host(host)) as session, suppress(KeyboardInterrupt):
        frame.document["lines"] = []
        on_line = frame.document["lines"].append if frame.json else views.say
        session.agent.stream(query, on_line)


def _engine_name(given: str) -> EngineName:
    if given.lower() not in (*ENGINES, "auto"):
        raise BadInput(f"There is no engine `{given}`.", nearest(given, ENGINES))
    return cast(EngineName, given.lower())


def _from_cpuinfo(path: Path, spec: EngineSpec) -> dict[str, Any]:
    text = read_text(path, 16 * LARGEST_MIB, "Save one with: cat /proc/cpuinfo > FILE")
    cpu = parse_cpuinfo(text, str(path))
    engine = engine_named(spec.name)
    features = engine.usable_features(cpu)
    cmake = engine.cmake_options(spec, cpu, features)
    return {"cpu": cpu.model, "engine": engine.name, "features": names(features), "cmake": cmake}


def _from_host(frame: Frame, host: str, engine: EngineName | None) -> dict[str, Any]:
    from llamawright.steps.detect import detection_of  # slow to import, for status

    file = load_host(host)
    if engine:
        file = replace(file, engine=replace(file.engine, name=engine))
    with frame.session(file) as session:
        detection = detection_of(session)
    return {"cpu": detection.facts.cpu.model, **codec.plain(detection)}


def _report_status(files: dict[str, HostFile], frame: Frame, name: str) -> None:
    frame.terminal.begin("status")
    frame.document.update(state="invalid", servers={})  # which stands if its files cannot be read
    with frame.session(files.get(name) or load_host(name)) as session:
        frame.document.update(_status(session))
    state = frame.document["state"]
    frame.terminal.settle(state)
    if state not in ("healthy", "off", "stopped"):
        frame.end_with(1)


def _status(session: Session) -> dict[str, Any]:
    session.read_notes()  # damaged ones are no failure to connect
    try:
        session.connect()
    except Exception as error:
        is_off = isinstance(error, Unreachable) and session.host.rebuild.often_off
        return _without_an_answer("off" if is_off else "unreachable", error)
    try:
        status = access.status_of(session)
    except (Unreachable, ConnectionLost) as error:
        return _without_an_answer("unreachable", error)
    except Exception as error:
        return _without_an_answer("error", error)
    return {"state": _state_of(status), **status}


def _state_of(status: dict[str, Any]) -> str:
    servers = status["servers"].values()
    if not servers:
        return "not serving"
    started = [server for server in servers if not server["stopped"]]
    if status["missing"] or not all(server["healthy"] for server in started):
        return "down"
    if status["door"] and not status["door"]["healthy"]:
        return "down"
    if not started:
        return "stopped"
    if any(server["uses_gpu"] is False for server in servers):
        return "degraded"
    return "healthy"


def _without_an_answer(state: str, error: Exception) -> dict[str, Any]:
    debug_log.log_failure("status", error)
    failure = as_failure(error)
    return {"state": state, "error": failure.cause, "fix": failure.fix, "servers": {}}
