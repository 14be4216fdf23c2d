"""The commands that look at machines as they are now."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from llamawright.agent import codec
from llamawright.agent.engines import ENGINES, engine_named
from llamawright.agent.errors import BadInput, as_failure
from llamawright.agent.hardware.cpu import parse_cpuinfo
from llamawright.agent.hardware.isa import names
from llamawright.agent.request import Arguments
from llamawright.agent.spec import EngineSpec
from llamawright.commands.fleet import on_each
from llamawright.commands.frame import Frame
from llamawright.commands.targets import Targets
from llamawright.commands.values import quantity
from llamawright.config.document import LARGEST_MIB, nearest
from llamawright.config.loading import load_host
from llamawright.config.text import read_text
from llamawright.display import health, views
from llamawright.remote.runner import ConnectionLost, Unreachable
from llamawright.steps import access
from llamawright.steps.detect import detection_of
from llamawright.steps.session import Session


def detect(frame: Frame, host: str | None, cpuinfo: str | None, engine: str | None) -> None:
    if engine is not None and engine.lower() not in (*ENGINES, "auto"):
        raise BadInput(f"There is no engine `{engine}`.", nearest(engine, ENGINES))
    chosen: Any = engine and engine.lower()
    if host is None:
        frame.document = _from_cpuinfo(Path(cpuinfo or "/proc/cpuinfo"), EngineSpec(name=chosen or "llama.cpp"))
    elif cpuinfo:
        raise BadInput("Give --host or --cpuinfo, not both.")
    else:
        file = load_host(host)
        with frame.session(replace(file, engine=replace(file.engine, name=chosen or file.engine.name))) as session:
            found = detection_of(session)
        frame.document = {"cpu": found.facts.cpu.model, **codec.plain(found)}
    frame.show(views.detection, frame.document)


def status(frame: Frame, targets: Targets) -> None:
    if targets.is_one:
        targets.files()  # its mistakes are the command's; among several, they must not hide the others

    def one(own: Frame, name: str) -> None:
        own.terminal.begin("status")
        own.document.update(state="invalid", servers={})
        with own.session(load_host(name)) as session:
            own.document.update(_status(session))
        own.terminal.settle(own.document["state"])
        own.end_with(0 if own.document["state"] in ("healthy", "off") else 1)

    frame.show(health.status, on_each(frame, targets.names(), one))


def logs(frame: Frame, host: str | None, server: str | None, log: str | None, lines: str, follow: bool) -> None:
    if frame.json and follow:
        raise BadInput("--json prints one document, so it cannot --follow.")
    arguments = Arguments(server=server, log=log, lines=quantity(lines, "--lines"), follow=follow)
    with frame.session(load_host(host)) as session, suppress(KeyboardInterrupt):
        collected = frame.document["lines"] = []
        session.agent.read_log(arguments, collected.append if frame.json else views.say)


def _from_cpuinfo(path: Path, spec: EngineSpec) -> dict[str, Any]:
    cpu = parse_cpuinfo(read_text(path, 16 * LARGEST_MIB, "Save one with: cat /proc/cpuinfo > FILE"), str(path))
    engine = engine_named(spec.name)
    features = engine.usable_features(cpu)
    cmake = engine.cmake_options(spec, cpu, features)
    return {"cpu": cpu.model, "engine": engine.name, "features": names(features), "cmake": cmake}


def _status(session: Session) -> dict[str, Any]:
    session.record  # noqa: B018  # damaged notes are no failure to connect
    try:
        session.shell  # noqa: B018
    except Exception as error:
        off = isinstance(error, Unreachable) and session.host.rebuild.often_off
        return _without_an_answer("off" if off else "unreachable", error)
    try:
        found = access.status_of(session)
    except (Unreachable, ConnectionLost) as error:
        return _without_an_answer("unreachable", error)
    except Exception as error:
        return _without_an_answer("error", error)
    servers = found["servers"].values()
    if not servers or found["missing"] or not all(server["healthy"] for server in servers):
        return {"state": "down" if servers else "not serving", **found}
    return {"state": "degraded" if any(server["uses_gpu"] is False for server in servers) else "healthy", **found}


def _without_an_answer(state: str, error: Exception) -> dict[str, Any]:
    failure = as_failure(error)
    return {"state": state, "error": failure.cause, "fix": failure.fix, "servers": {}}
