"""Keeping the door and its loader running, on a table that follows the state."""

import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from ..errors import Failure
from ..host import Host
from ..store import codec, stored
from ..store.layout import Layout
from ..store.programs import CANNOT_RUN, DOOR, LOADER
from ..store.state import State, load_state
from ..system import accounts, archive, commands, locks
from ..system.clock import wait_until
from ..system.debug_log import log, log_failure
from ..system.files import last_lines, read_text, remove, replace_file, replace_private_file
from ..system.ports import why_unavailable
from . import control, prompts
from .certificate import read_certificate
from .folder import CERTIFICATE, ROUTES, Folder
from .record import Door, has_door, load_door, save_door
from .routes import generations_of, published, routes_of
from .table import Greeting, Routes, digest_of

T = TypeVar("T")
SECONDS_TO_APPEAR = 30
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


def repair(host: Host) -> None:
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
            if not _greeting_in_time(host):
                _start(host)
            _see_to_the_loader(host)
            return
        try:
            _bring_up_to_date(host, door, state)
        except OSError:
            if not _lacks_only_speeds(host, routes_of(host, door, state)):
                raise
            _see_to_the_loader(host)
        renewed = replace(door, certificate=read_certificate(host, door.settings.tls))
        if renewed != door:
            _bring_up_to_date(host, renewed, state)
            save_door(host.layout, renewed)


def hand_over(host: Host) -> None:
    with locks.holding(host.layout.door_lock):
        control.hand_over(Folder.of(host.layout))
        _wait_for(host, DOOR, lambda: greeting(host) is not None)


def greeting(host: Host) -> Greeting | None:
    return control.greeting(Folder.of(host.layout))


def is_up(host: Host) -> bool:
    return greeting(host) is not None and control.loader_answers(Folder.of(host.layout))


def close(host: Host) -> None:
    if not has_door(host.layout) and not host.layout.door_folder.exists():
        return
    with locks.holding(host.layout.door_lock):
        stored.remove(host.layout.door)  # first, or the watch would open it again
        for service in (DOOR, LOADER):
            log.info("removing the %s", service)
            host.supervisor.forget(service)
        remove(host.layout.prompts)
        remove(host.layout.door_folder)


def in_its_own_folder(host: Host, returns: type[T], work: Callable[[], T]) -> T | None:
    """Work there as the door's account, so that no link that it has made leads root elsewhere."""
    if not Folder.of(host.layout).own.exists():
        return None
    account = accounts.for_scope(accounts.DOOR_ACCOUNT, host.setup.scope)
    return accounts.run_as(account, returns, work) if account else work()


def become(layout: Layout) -> int:
    try:
        program = published(Folder.of(layout)).program
        os.chdir(layout.door_folder)
    except (OSError, *stored.MISSHAPEN):
        print("The door has nothing to run yet. Run `llamawright provision`.", file=sys.stderr)
        return CANNOT_RUN
    return os.execvpe(sys.executable, [sys.executable, "-I", "-S", program], {})


def _bring_up_to_date(host: Host, door: Door, state: State) -> None:
    folder = Folder.of(host.layout)
    table = routes_of(host, door, state)
    texts = {CERTIFICATE: door.certificate, ROUTES: codec.dumps(table)}
    before = {name: read_text(folder.path / name) for name in texts}
    running = _greeting_in_time(host)
    _install(host, table.program)
    prompts.make_folders(host, generations_of(door, state).values())
    if running is None or before != texts or not _follows(running, table):
        if running is None:
            host.supervisor.stop(DOOR)  # one that hangs still has the ports
        _require_its_ports(table, running)
        try:
            _write(host, {name: text for name, text in texts.items() if text != before[name]})
            _take_up(host, table, is_running=running is not None)
        except (Failure, OSError):
            with suppress(OSError):
                _write(host, before)
            if running is None:
                host.supervisor.stop(DOOR)  # or systemd would go on starting it
            raise
    _see_to_the_loader(host)


def _follows(running: Greeting | None, table: Routes) -> bool:
    wanted = (digest_of(codec.dumps(table)), table.program)
    return running is not None and (running.table, running.program) == wanted


def _lacks_only_speeds(host: Host, wanted: Routes) -> bool:
    """Such a door serves as it should, so a disk that takes no new table is no fault of its."""

    def without_speeds(table: Routes) -> Routes:
        servers = [replace(each, speed=None, saving=None) for each in table.servers]
        return replace(table, servers=tuple(servers))

    with suppress(OSError, *stored.MISSHAPEN):
        table = published(Folder.of(host.layout))
        return _follows(greeting(host), table) and without_speeds(table) == without_speeds(wanted)
    return False


def _require_its_ports(table: Routes, running: Greeting | None) -> None:
    for listener in table.listeners:
        if running and listener.port in running.ports:
            continue
        if reason := why_unavailable(listener.listen, listener.port):
            cause = f"The door cannot listen on {listener.listen}, port {listener.port}: {reason}."
            raise Failure(cause, "Stop what is using the port, or change `port` or `listen`.")


def _take_up(host: Host, table: Routes, is_running: bool) -> None:
    answer = control.reload(Folder.of(host.layout)) if is_running else None
    if answer is None:
        _start(host)
    elif answer.fault:
        raise Failure(f"The door keeps its old settings: {answer.fault}", "Correct the host file.")
    if not _follows(answer, table):
        _wait_for(host, DOOR, lambda: _follows(greeting(host), table))


def _start(host: Host) -> None:
    log.info("starting the door")
    host.supervisor.restart(DOOR)
    _wait_for(host, DOOR, lambda: greeting(host) is not None)


def _see_to_the_loader(host: Host) -> None:
    def answers() -> bool:
        return control.loader_answers(Folder.of(host.layout))

    if answers() or (host.supervisor.pid(LOADER) and wait_until(answers, SECONDS_TO_APPEAR)):
        return
    log.info("starting the loader")
    host.supervisor.restart(LOADER)
    _wait_for(host, LOADER, answers)


def _greeting_in_time(host: Host) -> Greeting | None:
    """Give a door that is only starting, or is starved, its time."""
    if answer := greeting(host):
        return answer
    if not any(host.layout.door_folder.glob("*.pyz")):  # so what runs is no program of ours
        return None
    wait_until(lambda: not host.supervisor.pid(DOOR) or bool(greeting(host)), SECONDS_TO_APPEAR)
    return greeting(host)


def _wait_for(host: Host, service: str, is_ready: Callable[[], bool]) -> None:
    def has_ended() -> bool:
        return host.supervisor.pid(service) is None

    in_time = wait_until(lambda: is_ready() or has_ended(), SECONDS_TO_APPEAR, 0.02)
    if not in_time or has_ended():
        output = commands.output_of(host.supervisor.log_command(service, LOG_LINES_SHOWN))
        name = "loader" if service == LOADER else "door"
        fix = (
            f"See why with `llamawright logs --{name}`, put that right, and run "
            "`llamawright provision`."
        )
        raise Failure(f"The {name} did not come up.", fix, last_lines(output, LOG_LINES_SHOWN))


def _install(host: Host, program: str) -> None:
    """Keep the last program too, from which a door may still be finishing its requests."""
    folder = Folder.of(host.layout)
    if not folder.is_whole:
        folder.make(accounts.for_scope(accounts.DOOR_ACCOUNT, host.setup.scope))
    if (folder.path / program).exists():
        return
    for older in sorted(folder.path.glob("*.pyz"), key=lambda path: path.stat().st_mtime)[:-1]:
        older.unlink()
    replace_file(folder.path / program, archive.door_with_bytecode())


def _write(host: Host, texts: Mapping[str, str]) -> None:
    account = accounts.for_scope(accounts.DOOR_ACCOUNT, host.setup.scope)

    def write() -> None:
        for name, text in texts.items():
            path = host.layout.door_folder / name
            replace_private_file(path, text, account.pw_gid if account else None)

    stored.with_the_reserve(host.layout, write, keep=2)  # a rollback may need it
