"""Keeping nginx and the keeper running, on files that follow the state."""

import os
import signal
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ..errors import Failure
from ..host import Host
from ..store import stored
from ..store.programs import DOOR, KEEPER
from ..store.state import State, load_state
from ..system import accounts, commands, locks
from ..system.clock import wait_until
from ..system.debug_log import log, log_failure
from ..system.files import last_lines, read_text, remove, replace_private_file
from ..system.ports import listening_ports, why_unavailable
from . import nginx
from .certificate import read_certificate
from .config import Edition, edition_of
from .folder import Folder
from .record import Door, has_door, load_door, save_door

SECONDS_TO_APPEAR = 20
OLD_WORKER_LISTENS_FOR = 0.15  # seconds, beside the new one, after a reload
LOG_LINES_SHOWN = 3


def adopt(host: Host, door: Door) -> None:
    """Run the door so from now on. If it cannot be, the one that was running stays."""
    with locks.holding(host.layout.door_lock):
        _bring_up_to_date(host, door, load_state(host.layout))
        save_door(host.layout, door)


def publish(host: Host) -> None:
    """Make the door, if there is one, match the saved state."""
    if not has_door(host.layout):
        return
    with locks.holding(host.layout.door_lock):
        if door := load_door(host.layout):
            _bring_up_to_date(host, door, load_state(host.layout))


def follow(host: Host) -> None:
    """Do likewise, for work that must go on if that fails. The watch tells of the failure."""
    try:
        publish(host)
    except (Failure, OSError) as error:
        log_failure("the door", error)


def mend(host: Host) -> None:
    """Bring back whatever has died, hung or been lost, and take up a renewed certificate."""
    with locks.opened(host.layout.door_lock) as lock:
        if not locks.try_to_take(lock):
            return
        door = load_door(host.layout)
        if door is None:
            return
        state = None if host.lost_state else load_state(host.layout)
        # In a switch, the state is ahead of the ports.
        if state is None or any(server.switch for server in state.servers.values()):
            _run_as_published(host)
            return
        _bring_up_to_date(host, door, state)
        renewed = replace(door, certificate=read_certificate(host, door.settings.tls))
        if renewed != door:
            _bring_up_to_date(host, renewed, state)
            save_door(host.layout, renewed)


def is_up(host: Host) -> bool:
    """Whether nginx answers, and the keeper behind it."""
    return nginx.reaches_the_keeper(Folder.of(host.layout), SECONDS_TO_APPEAR)


def is_up_to_date(host: Host, door: Door) -> bool:
    edition = edition_of(host.layout, door, host.state)
    if _outdated(host, edition.texts) or not is_up(host):
        return False
    return _greeting(host) == edition.greeting


def close(host: Host) -> None:
    if not has_door(host.layout) and not host.layout.door_folder.exists():
        return
    with locks.holding(host.layout.door_lock):
        stored.remove(host.layout.door)  # first, or the watch would open it again
        for service in (DOOR, KEEPER):
            log.info("removing the %s", service)
            host.supervisor.forget(service)
        remove(host.layout.door_folder)


def _bring_up_to_date(host: Host, door: Door, state: State) -> None:
    edition = edition_of(host.layout, door, state)
    outdated = _outdated(host, edition.texts)
    running = _greeting(host)
    if running == edition.greeting:
        _write(host, outdated)
    else:
        _load(host, edition, outdated, running or _late_greeting(host))
    _see_to_the_keeper(host)


def _load(
    host: Host, edition: Edition, outdated: dict[str, str], running: nginx.Greeting | None
) -> None:
    if running is None:
        host.supervisor.stop(DOOR)  # one that hangs still has the ports
    ours = running.ports if running else ()
    for listen, port in edition.listeners:
        if port not in ours and (reason := why_unavailable(listen, port)):
            cause = f"The door cannot listen on {listen}, port {port}: {reason}."
            raise Failure(cause, "Stop what is using the port, or change `port` or `listen`.")
    if outdated:
        nginx.check(edition.texts)
    before = {name: read_text(host.layout.door_folder / name) for name in outdated}
    try:
        _write(host, outdated)
        _start_or_reload(host, is_running=running is not None)
        _wait_for(host, DOOR, lambda: _greeting(host) == edition.greeting)
    except (Failure, OSError):
        with suppress(OSError):
            _write(host, before)
        if running is None:
            host.supervisor.stop(DOOR)  # or systemd would go on starting it
        raise
    if running:
        time.sleep(OLD_WORKER_LISTENS_FOR)
    given_up = set(ours) - set(edition.greeting.ports)
    wait_until(lambda: given_up.isdisjoint(listening_ports()), SECONDS_TO_APPEAR, 0.01)


def _start_or_reload(host: Host, is_running: bool) -> None:
    pid = host.supervisor.pid(DOOR) if is_running else None
    if pid:
        log.info("reloading the door")
        with suppress(ProcessLookupError):  # a worker has outlived its master
            os.kill(pid, signal.SIGHUP)
            return
    log.info("starting the door")
    host.supervisor.restart(DOOR)


def _run_as_published(host: Host) -> None:
    if not (_greeting(host) or _late_greeting(host)):
        _start_or_reload(host, is_running=False)
        _wait_for(host, DOOR, lambda: _greeting(host) is not None)
    _see_to_the_keeper(host)


def _see_to_the_keeper(host: Host) -> None:
    if is_up(host):
        return
    if host.supervisor.pid(KEEPER) and wait_until(lambda: is_up(host), SECONDS_TO_APPEAR):
        return
    log.info("starting the keeper")
    host.supervisor.restart(KEEPER)
    _wait_for(host, KEEPER, lambda: is_up(host))


def _greeting(host: Host) -> nginx.Greeting | None:
    return nginx.greeting(Folder.of(host.layout), SECONDS_TO_APPEAR)


def _late_greeting(host: Host) -> nginx.Greeting | None:
    """Give an nginx that is only starting, or is starved, its time."""
    if not host.supervisor.pid(DOOR):
        return None
    has_appeared = wait_until(lambda: _greeting(host) is not None, SECONDS_TO_APPEAR)
    return _greeting(host) if has_appeared else None


def _wait_for(host: Host, service: str, is_ready: Callable[[], bool]) -> None:
    has_ended = partial(_has_ended, host, service)
    in_time = wait_until(lambda: is_ready() or has_ended(), SECONDS_TO_APPEAR, 0.02)
    if not in_time or has_ended():
        output = commands.output_of(host.supervisor.log_command(service, LOG_LINES_SHOWN))
        fix = f"See why with logs --{service}, put that right, and run provision."
        raise Failure(f"The {service} did not come up.", fix, last_lines(output, LOG_LINES_SHOWN))


def _has_ended(host: Host, service: str) -> bool:
    return host.supervisor.pid(service) is None


def _outdated(host: Host, texts: Mapping[str, str]) -> dict[str, str]:
    folder = Folder.of(host.layout)
    if not folder.is_whole:
        return dict(texts)
    return {name: text for name, text in texts.items() if read_text(folder.path / name) != text}


def _write(host: Host, texts: Mapping[str, str]) -> None:
    if not texts:
        return
    folder = Folder.of(host.layout)
    account = accounts.for_scope(accounts.DOOR_ACCOUNT, host.setup.scope)

    def write() -> None:
        folder.make(account)
        for name, text in texts.items():
            replace_private_file(folder.path / name, text, account.pw_gid if account else None)

    stored.with_the_reserve(host.layout, write, keep=2)  # a rollback may need it
