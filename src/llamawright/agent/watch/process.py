"""The watch as a process: starting it, its loop, and ending it."""

import os
import signal
import time
from contextlib import suppress

from ..errors import as_failure
from ..host import Host
from ..jobs.events import to_the_journal
from ..progress import Reporter
from ..services.supervisor import is_alive
from ..spec.request import enter_environment
from ..store.applied import setup_or_defaults
from ..store.layout import Layout
from ..store.records import is_watched
from ..store.state import boot_id
from ..system import archive, debug_log, libraries, locks
from ..system.clock import wait_until
from ..system.files import stamp_of
from .watch import Watch

SECONDS_TO_APPEAR = 5
SHORTEST_PAUSE = 1 / 20  # of an interval
SECONDS_BETWEEN_GLANCES = 1
INHERITED_LOCK = "LLAMAWRIGHT_WATCH_LOCK"


def ensure_watch(host: Host) -> None:
    """Start the watch unless it runs."""
    layout = host.layout
    if is_watched(layout) or not layout.agent.exists():
        return
    if host.state.incumbents() or host.lost_state:
        host.supervisor.start_watch(archive.command(layout.agent, "watch", "--stay"))
        wait_until(lambda: is_watched(layout), SECONDS_TO_APPEAR, 0.01)


def end_watch(layout: Layout) -> None:
    for marker in layout.run.glob(f"watch.{boot_id()}.*"):
        if is_watched(layout):
            with suppress(ProcessLookupError):
                os.killpg(int(marker.suffix[1:]), signal.SIGKILL)
    wait_until(lambda: not is_watched(layout), SECONDS_TO_APPEAR, 0.01)


def start_from_cron(layout: Layout) -> int:
    journal = to_the_journal()

    def start() -> None:
        setup = setup_or_defaults(layout)
        enter_environment(setup)
        ensure_watch(Host(layout, setup, journal, needs_state=False))

    return journal.conclude(start)


def stay(layout: Layout) -> int:
    journal = to_the_journal()
    return journal.conclude(lambda: _stay(layout, journal))


def _stay(layout: Layout, reporter: Reporter) -> None:
    """Watch until the host is destroyed. A new agent or Python takes over in this same process."""
    agent = stamp_of(layout.agent)
    with locks.opened(layout.watch_lock) as lock:
        _inherit(lock.fileno())
        # More than one try, since whoever asks whether it is held takes it for a moment.
        if not wait_until(lambda: locks.try_to_take(lock), 1):
            return
        with suppress(PermissionError):  # already a session's leader
            os.setpgid(0, 0)
        watch = Watch(layout, reporter)
        while stamp_of(layout.agent) == agent and layout.watch_lock.exists():
            _mark(layout)
            _look_and_wait(watch)
            if libraries.should_start_again(layout.root):
                break
        if layout.agent.exists() and layout.private.exists():
            watch.hand_over()
            _become_the_new_agent(layout, lock.fileno())


def _become_the_new_agent(layout: Layout, lock: int) -> None:
    """The lock stays held while it starts, so that the host never seems unwatched."""
    os.set_inheritable(lock, True)
    command = archive.command(layout.agent, "watch", "--stay")
    os.execve(command[0], command, os.environ | {INHERITED_LOCK: str(lock)})


def _inherit(lock: int) -> None:
    if INHERITED_LOCK not in os.environ:
        return
    held = int(os.environ.pop(INHERITED_LOCK))
    if os.path.sameopenfile(held, lock):  # it is not if the file was deleted
        os.dup2(held, lock, inheritable=False)
    os.close(held)


def _look_and_wait(watch: Watch) -> None:
    layout = watch.layout
    began = time.monotonic()
    files = (layout.agent, layout.setup, layout.watch_lock)
    stamps = list(map(stamp_of, files))
    state = stamp_of(layout.state)
    try:
        enter_environment(watch.setup)
        watch.look()
    except Exception as error:  # the next look may go better; until then no heartbeat is sent
        watch.reporter.warn(str(as_failure(error)))
        with debug_log.written_to(layout.debug_log):
            debug_log.log_failure("the watch", error)
    interval = watch.setup.spec.watch.interval

    def is_time() -> bool:
        if list(map(stamp_of, files)) != stamps:
            return True
        if time.monotonic() - began < SHORTEST_PAUSE * interval:
            return False
        has_lost_a_process = not all(map(is_alive, watch.pids))
        return has_lost_a_process or watch.awaits_a_load or stamp_of(layout.state) != state

    glance = min(SECONDS_BETWEEN_GLANCES, SHORTEST_PAUSE * interval)
    time.sleep(glance)
    wait_until(is_time, began + interval - time.monotonic(), glance)


def _mark(layout: Layout) -> None:
    """Say which process the watch is. That goes in a file's name, which works on a full disk."""
    marker = layout.run / f"watch.{boot_id()}.{os.getpid()}"
    if marker.exists():
        return
    with suppress(OSError):
        for stale in layout.run.glob("watch.*.*"):
            stale.unlink()
        marker.touch()
