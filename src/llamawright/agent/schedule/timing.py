"""Whether now is a good time for work that nobody asked for, and how long it has been put off."""

import json
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from typing import Literal, get_args

from ..hardware.software import driver_awaiting_reboot
from ..host import Host
from ..servers.activity import machine_is_in_use
from ..store import codec
from ..store.layout import Layout
from ..store.state import LastRun
from ..store.stored import MISSHAPEN
from ..system import clock
from ..system.files import read_text, replace_file
from .calendar import is_within

Work = Literal["rebuild", "search", "restart"]
LONGEST_DELAY = 7 * 86400  # after it, a rebuild no longer yields to use, and the owner is told
NOTED_EVERY = 1800
LONGEST_BACKOFF_HOURS = 7 * 24


@dataclass(frozen=True)
class Delay:
    """Due work that has been put off."""

    since: float
    last: float
    reason: str


def reason_to_wait(host: Host, is_a_check: bool = True, is_urgent: bool = False) -> str | None:
    """Say why a due rebuild should not begin. A real check records that, and takes `idle_for`."""
    if not is_urgent and (backing_off := _reason_to_back_off(host.state.last_run)):
        return backing_off  # its owner has heard of those runs
    reason = _obstacle(host, is_a_check, is_urgent)
    if reason and is_a_check:
        note_delay(host.layout, "rebuild", reason)
    return reason


def reason_to_put_off_a_restart(host: Host, yields_to_use: bool) -> str | None:
    """One that nobody asked for keeps to the rebuilds' window too."""
    return _bad_moment(host, "restart", yields_to_use)


def delay_of(layout: Layout, work: Work) -> Delay | None:
    with suppress(*MISSHAPEN):
        delay = codec.decode(Delay, json.loads(read_text(layout.delay(work))))
        return None if clock.is_in_the_future(delay.last) else delay
    return None


def note_delay(layout: Layout, work: Work, reason: str) -> None:
    now = time.time()
    earlier = delay_of(layout, work)
    if earlier and earlier.reason == reason and now - earlier.last < NOTED_EVERY:
        return
    with suppress(OSError):
        delay = Delay(earlier.since if earlier else now, now, reason)
        replace_file(layout.delay(work), codec.dumps(delay), 0o600)


def end_delay(layout: Layout, work: Work) -> None:
    with suppress(OSError):
        layout.delay(work).unlink()


def late_work(layout: Layout) -> list[str]:
    """Say why each kind of work is late, if it is."""
    delays = {work: delay_of(layout, work) for work in get_args(Work)}
    return [
        f"A {work} has been due since {date.fromtimestamp(delay.since)}, but {delay.reason}."
        for work, delay in delays.items()
        if delay and delay.last - delay.since >= LONGEST_DELAY
    ]


def _obstacle(host: Host, may_watch: bool, is_urgent: bool) -> str | None:
    if driver := driver_awaiting_reboot():
        return f"the driver {driver} is installed but not loaded until the next reboot"
    if is_urgent:
        return None
    return _bad_moment(host, "rebuild", host.spec.rebuild.often_off and may_watch)


def _bad_moment(host: Host, work: Work, yields_to_use: bool) -> str | None:
    settings = host.spec.rebuild
    now = time.time()
    if settings.window and not is_within(settings.window, datetime.fromtimestamp(now).time()):
        return f"it is outside the window {settings.window}"
    delay = delay_of(host.layout, work)
    # Less the time of one look, so that use alone never makes it late.
    may_yield = delay is None or now - delay.since < LONGEST_DELAY - 2 * settings.idle_for
    if yields_to_use and may_yield:
        host.reporter.progress("seeing whether the machine stays idle")
        return "the machine is in use" if machine_is_in_use(host, settings.idle_for) else None
    return None


def _reason_to_back_off(last: LastRun | None) -> str | None:
    """Back off, since hourly checks must not mean a compile and an outage every hour."""
    if last is None or last.setbacks <= 1:
        return None
    hours = min(2**last.setbacks, LONGEST_BACKOFF_HOURS)
    ends_at = clock.believable(last.at) + 3600 * hours
    if time.time() >= ends_at:
        return None
    end = datetime.fromtimestamp(ends_at)
    return (
        f"{last.setbacks} attempts in a row failed or were inconclusive, so it waits until "
        f"{end:%F %R}"
    )
