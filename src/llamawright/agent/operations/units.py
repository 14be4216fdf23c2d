"""Installing the systemd units that the controller rendered."""

from ..errors import Failure, NotPromoted
from ..host import Host
from ..launcher import slot_of
from ..servers import serving, transitions
from ..services.systemd import Systemd
from ..system.files import read_text, replace_file

STARTED_AT_ONCE = (".timer", ".path")


def pending(host: Host) -> list[str]:
    systemd = host.supervisor
    if not isinstance(systemd, Systemd):
        return []
    changed = _changed(host, systemd)
    idle = [
        unit
        for unit in _watchers(host)
        if unit not in changed and not systemd.systemctl("is-active", unit).ok
    ]
    return [*(f"install {unit}" for unit in changed), *(f"start {unit}" for unit in idle)]


def apply(host: Host) -> None:
    systemd = host.supervisor
    if not isinstance(systemd, Systemd):
        return
    changed = _changed(host, systemd)
    before = {unit: read_text(systemd.folder / unit) for unit in changed}
    running = serving.running_clients(host)
    _write(systemd, changed)
    for name, client in running.items():
        unit = systemd.unit(slot_of(name))
        if unit in changed and before[unit] != changed[unit]:
            serving.wait_for_idle(host, client)
            _restart_or_restore(host, systemd, name, before)
    for unit in _watchers(host):
        systemd.systemctl("restart" if unit in changed else "start", unit).check(
            f"Cannot start {unit}"
        )


def _changed(host: Host, systemd: Systemd) -> dict[str, str]:
    marked = {unit: f"{systemd.mark}\n{text}" for unit, text in host.arguments.units.items()}
    return {
        unit: text
        for unit, text in marked.items()
        if read_text(systemd.folder / unit) != text
        or not all(link.exists() for link in systemd.links(unit, text))
    }


def _watchers(host: Host) -> list[str]:
    return [unit for unit in host.arguments.units if unit.endswith(STARTED_AT_ONCE)]


def _write(systemd: Systemd, units: dict[str, str]) -> None:
    systemd.folder.mkdir(parents=True, exist_ok=True)
    for unit, text in units.items():
        replace_file(systemd.folder / unit, text)
        for link in systemd.links(unit, text):
            link.parent.mkdir(exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(systemd.folder / unit)
    systemd.reload()


def _restart_or_restore(host: Host, systemd: Systemd, name: str, before: dict[str, str]) -> None:
    host.reporter.progress(f"restarting `{name}` under its new unit")
    try:
        transitions.restart(host, name)
    except Failure as failure:
        with transitions.paused(host, name):
            _write(systemd, {unit: text for unit, text in before.items() if text})
        raise NotPromoted(
            f"{failure.cause}\nThe old units are back, and serving.", "Correct the template."
        ) from None
