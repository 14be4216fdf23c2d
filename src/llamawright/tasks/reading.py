"""The tasks that only look."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from invoke.context import Context

from llamawright.agent import codec
from llamawright.agent.engines import ENGINES, engine_named
from llamawright.agent.errors import BadInput, as_failure
from llamawright.agent.hardware.cpu import parse_cpuinfo
from llamawright.agent.hardware.isa import names
from llamawright.agent.history import Run
from llamawright.agent.request import Arguments
from llamawright.agent.spec import EngineSpec
from llamawright.config.document import nearest
from llamawright.config.loading import load_host
from llamawright.display import views
from llamawright.remote.runner import Unreachable
from llamawright.steps import access
from llamawright.steps.machine import detection_of
from llamawright.tasks.frame import Frame, command, framed, named_or_provisioned, quantity


@command(cpuinfo="A saved /proc/cpuinfo, in place of a host.", engine="llama.cpp or ik_llama.cpp.")
def detect(
    context: Context, host: str | None = None, cpuinfo: str | None = None, engine: str | None = None, json: bool = False
) -> None:
    """Show a machine's facts, and the build options that follow from them. This machine's CPU, by default."""
    with framed(context, json) as frame:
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


@command()
def status(context: Context, host: str | None = None, json: bool = False) -> None:
    """Show what each host is serving. Exits 1 if a server is down or a host cannot be reached."""
    with framed(context, json) as frame:
        hosts = frame.document["hosts"] = {name: _status(frame, name) for name in named_or_provisioned(host)}
        if any(each["state"] not in ("healthy", "off") for each in hosts.values()):
            frame.exit_status = 1
        frame.show(views.status, hosts)


@command(
    build="The last compile's output.",
    trial="What the last candidate printed while on trial.",
    lines="How many lines to show.",
    follow="Go on showing new lines.",
)
def logs(
    context: Context,
    host: str | None = None,
    server: str | None = None,
    build: bool = False,
    trial: bool = False,
    lines: str = "50",
    follow: bool = False,
    json: bool = False,
) -> None:
    """Show a server's log."""
    with framed(context, json) as frame, frame.session(load_host(host)) as session:
        if json and follow:
            raise BadInput("--json prints one document, so it cannot --follow.")
        log = "build" if build else "trial" if trial else None
        arguments = Arguments(server=server, log=log, lines=quantity(lines, "--lines"), follow=follow)
        collected = frame.document["lines"] = []
        with suppress(KeyboardInterrupt):
            session.agent.read_log(arguments, collected.append if json else views.say)


@command(lines="How many runs to show.")
def history(context: Context, host: str | None = None, lines: str = "20", json: bool = False) -> None:
    """Show a host's runs: why each began, its verdict and its numbers."""
    with framed(context, json) as frame, frame.session(load_host(host)) as session:
        runs = session.agent.ask("history", list[Run], Arguments(lines=quantity(lines, "--lines")))
        frame.document["runs"] = runs
        frame.show(views.history, runs)


def _from_cpuinfo(path: Path, spec: EngineSpec) -> dict[str, Any]:
    try:
        cpu = parse_cpuinfo(path.read_text(errors="replace"), str(path))
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}.", "Save one with: cat /proc/cpuinfo > FILE") from None
    engine = engine_named(spec.name)
    features = engine.usable_features(cpu)
    cmake = engine.cmake_options(spec, cpu, features)
    return {"cpu": cpu.model, "engine": engine.name, "features": names(features), "cmake": cmake}


def _status(frame: Frame, name: str) -> dict[str, Any]:
    with frame.session(load_host(name)) as session:
        try:
            found = access.status_of(session)
        except Exception as error:
            off = isinstance(error, Unreachable) and session.host.rebuild.often_off
            return {"state": "off" if off else "unreachable", "error": as_failure(error).cause, "servers": {}}
    healthy = all(server["healthy"] for server in found["servers"].values())
    return {"state": ("healthy" if healthy else "down") if found["servers"] else "not serving", **found}
