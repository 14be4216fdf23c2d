"""The systemd units: what their templates need to know, and installing them."""

import os
import pwd
from dataclasses import replace
from pathlib import Path

from ..errors import Failure, NotPromoted
from ..hardware import container
from ..host import Host
from ..servers import serving, transitions
from ..services.systemd import WATCH, Systemd
from ..spec.answers import UnitContext
from ..store.programs import service_of
from ..store.records import is_watched
from ..system import archive, commands
from ..system.files import read_text, replace_file
from ..watch.process import end_watch
from .changes import InstallUnits
from .machine import device_groups
from .operation import Planned
from .queries import DescribeUnitContext

FIRST_UNPRIVILEGED_PORT = 1024
SANDBOX = ("ProtectSystem=strict", "BindReadOnlyPaths=/usr", "ProtectProc=invisible")
NAMESPACE_FAILED = 226  # systemd's exit status
Units = dict[str, str]  # each unit's text, by its name


def unit_context(host: Host, asked: DescribeUnitContext) -> UnitContext:
    ports = [(name, settings.port) for name, settings in host.spec.servers.items()]
    ports += [(name, each.settings.port) for name, each in host.state.incumbents().items()]
    privileged = {service_of(name): None for name, port in ports if port < FIRST_UNPRIVILEGED_PORT}
    engines = [host.engine_of(name) for name in host.spec.servers]
    engines += [generation.engine for generation in host.state.generations.values()]
    may_race_on_a_gpu = any(host.may_race_vulkan(name) for name in host.spec.servers)
    return UnitContext(
        root=str(host.layout.root),
        agent_command=tuple(archive.command(host.layout.agent)),
        supervisor=host.supervisor_name,
        survives_logout=_survives_logout(host),
        privileged_ports=tuple(privileged),
        has_gpu=may_race_on_a_gpu or any(engine.backend != "cpu" for engine in engines),
        device_groups=tuple(group.gr_name for group in device_groups()),
        can_sandbox=_can_sandbox(host),
        cpu_weight=host.supervisor.weight,
        nice=host.supervisor.nice,
    )


def _can_sandbox(host: Host) -> bool:
    """Try it. In a container without nesting, systemd fails the unit or silently goes without."""
    has_a_sandbox = host.setup.scope == "system" and host.supervisor_name == "systemd"
    if not (has_a_sandbox and container.manager()):
        return True
    properties = [f"--property={line}" for line in SANDBOX]
    check = ["sh", "-c", f"test ! -w /etc || exit {NAMESPACE_FAILED}"]
    tried = commands.ask_systemd(
        ["systemd-run", "--quiet", "--wait", "--collect", *properties, *check]
    )
    return tried.status != NAMESPACE_FAILED


def _survives_logout(host: Host) -> bool:
    if host.setup.scope == "system" or host.supervisor_name != "systemd":
        return True
    user = pwd.getpwuid(os.geteuid()).pw_name
    return Path("/var/lib/systemd/linger", user).exists()


def pending_units(host: Host, asked: InstallUnits) -> list[Planned]:
    systemd = host.supervisor
    if not isinstance(systemd, Systemd):
        is_unwatched = host.state.incumbents() and not is_watched(host.layout)
        return [Planned("start the watch")] if is_unwatched else []  # as the end of any job does
    changed = _changed(systemd, asked)
    planned = [Planned(f"install {unit}") for unit in changed]
    for unit in [] if asked.only_missing else _watchers(systemd, asked.units):
        if unit not in changed and not systemd.systemctl("is-active", unit).ok:
            planned.append(Planned(f"start {unit}"))
    return planned


def apply_units(host: Host, asked: InstallUnits) -> list[str]:
    systemd = host.supervisor
    if not isinstance(systemd, Systemd):
        return []
    changed = _changed(systemd, asked)
    in_use = {}
    for name in serving.running_clients(host):
        unit = systemd.unit(service_of(name))
        if unit in changed and read_text(systemd.folder / unit) != changed[unit]:
            in_use[name] = {unit: changed.pop(unit)}
    _write(systemd, changed)
    never_idle = []
    for name, its_unit in in_use.items():
        try:
            with transitions.ready_to_stop(host, name, replace(asked.consent, no_way_back=False)):
                _restart_or_restore(host, systemd, name, its_unit)
        except transitions.NoWayBack as refusal:
            _write(systemd, its_unit)
            host.reporter.warn(f"{refusal.cause} It takes its new unit at its next start.")
        except transitions.NeverIdle:
            never_idle.append(name)
    if systemd.unit(WATCH) in changed:
        end_watch(host.layout)  # which may be running with no unit
    for unit in _watchers(systemd, asked.units):
        systemd.activate_watcher(unit, changed=unit in changed)
    return never_idle


def _changed(systemd: Systemd, asked: InstallUnits) -> Units:
    """Return those that are not installed and enabled as they should be, with our mark added."""
    changed = {}
    for unit, rendered in asked.units.items():
        if asked.only_missing and (systemd.folder / unit).exists():
            continue
        text = f"{systemd.mark}\n{rendered}"
        is_enabled = all(link.exists() for link in systemd.links(unit, text))
        if read_text(systemd.folder / unit) != text or not is_enabled:
            changed[unit] = text
    return changed


def _watchers(systemd: Systemd, units: Units) -> list[str]:
    return [
        unit for unit in units if unit.endswith((".timer", ".path")) or unit == systemd.unit(WATCH)
    ]


def _write(systemd: Systemd, units: Units) -> None:
    systemd.folder.mkdir(parents=True, exist_ok=True)
    for unit, text in units.items():
        replace_file(systemd.folder / unit, text)
        for link in systemd.links(unit, text):
            link.parent.mkdir(exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(systemd.folder / unit)
    systemd.reload()


def _restart_or_restore(host: Host, systemd: Systemd, name: str, units: Units) -> None:
    before = {unit: read_text(systemd.folder / unit) for unit in units}
    _write(systemd, units)
    host.reporter.progress(f"restarting `{name}` under its new unit")
    try:
        transitions.restart(host, name)
    except Failure as failure:
        old_units = {unit: text for unit, text in before.items() if text}
        with transitions.paused(host, name):
            _write(systemd, old_units)
        cause = f"{failure.cause}\nIts old unit is back, and serving."
        raise NotPromoted(cause, "Correct the template.") from None
