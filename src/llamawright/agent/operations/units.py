"""Installing the systemd units that the controller rendered."""

from ..errors import Failure, NotPromoted
from ..host import Host
from ..servers import draining, needs, serving, transitions
from ..services.systemd import WATCH, Systemd
from ..store.programs import slot_of
from ..store.records import is_watched
from ..system.files import read_text, replace_file
from ..watch.process import end_watch
from .changes import InstallUnits
from .operation import Planned

Units = dict[str, str]  # each unit's text, by its name


def pending(host: Host, asked: InstallUnits) -> list[Planned]:
    systemd = host.supervisor
    if not isinstance(systemd, Systemd):
        is_unwatched = host.state.incumbents() and not is_watched(host.layout)
        return [Planned("start the watch")] if is_unwatched else []  # as the end of any job does
    changed = _changed(systemd, asked.units)
    planned = [Planned(f"install {unit}") for unit in changed]
    for unit in _watchers(systemd, asked.units):
        if unit not in changed and not systemd.systemctl("is-active", unit).ok:
            planned.append(Planned(f"start {unit}"))
    return planned


def apply(host: Host, asked: InstallUnits) -> None:
    systemd = host.supervisor
    if not isinstance(systemd, Systemd):
        return
    changed = _changed(systemd, asked.units)
    before = {unit: read_text(systemd.folder / unit) for unit in changed}
    running = serving.running_clients(host)
    _write(systemd, changed)
    for name in running:
        unit = systemd.unit(slot_of(name))
        if unit not in changed or before[unit] == changed[unit]:
            continue
        if lack := needs.why_it_would_not_start(host, host.state.incumbents()[name]):
            host.reporter.warn(f"`{name}` takes its new unit at its next start, since {lack}.")
            continue
        with draining.emptied(host, name):
            _restart_or_restore(host, systemd, name, before)
    if systemd.unit(WATCH) in changed:
        end_watch(host.layout)  # which may be running with no unit
    for unit in _watchers(systemd, asked.units):
        systemd.activate_watcher(unit, changed=unit in changed)


def _changed(systemd: Systemd, units: Units) -> Units:
    """Return those that are not installed and enabled as they should be, with our mark added."""
    changed = {}
    for unit, rendered in units.items():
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


def _restart_or_restore(host: Host, systemd: Systemd, name: str, before: Units) -> None:
    host.reporter.progress(f"restarting `{name}` under its new unit")
    try:
        transitions.restart(host, name)
    except Failure as failure:
        old_units = {unit: text for unit, text in before.items() if text}
        with transitions.paused(host, name):
            _write(systemd, old_units)
        cause = f"{failure.cause}\nThe old units are back, and serving."
        raise NotPromoted(cause, "Correct the template.") from None
