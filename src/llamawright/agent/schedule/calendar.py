"""Schedules and maintenance windows, in the host's own time zone."""

import re
from datetime import date, datetime, time, timedelta, timezone

from ..errors import BadInput
from ..system import commands

MONTHS_APART = {"monthly": 1, "quarterly": 3, "semiannually": 6, "yearly": 12, "annually": 12}
# systemd-analyze has no other form of output.
NEXT_ELAPSE = re.compile(r"Next elapse.*?(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d) UTC", re.DOTALL)


def next_after(schedule: str, moment: float) -> float | None:
    """Return when the schedule next comes round, if ever. The plain words need no systemd."""
    day = date.fromtimestamp(moment)
    if schedule == "daily":
        return _midnight(day + timedelta(days=1))
    if schedule == "weekly":
        return _midnight(day + timedelta(days=7 - day.weekday()))
    if months := MONTHS_APART.get(schedule):
        periods_begun = (day.month - 1) // months + 1
        years_on, months_on = divmod(periods_begun * months, 12)
        return _midnight(date(day.year + years_on, months_on + 1, 1))
    return _ask_systemd(schedule, moment)


def parse_window(window: str) -> tuple[time, time]:
    hour, minute, end_hour, end_minute = map(int, re.findall(r"\d+", window))
    return time(hour, minute), time(end_hour, end_minute)


def is_within(window: str, now: time) -> bool:
    start, end = parse_window(window)
    if start < end:
        return start <= now < end
    return now >= start or now < end  # it spans midnight


def next_opening(window: str, now: datetime) -> float:
    start, _ = parse_window(window)
    day = now.date() if now.time() < start else now.date() + timedelta(days=1)
    return datetime.combine(day, start).timestamp()


def _ask_systemd(schedule: str, moment: float) -> float | None:
    base_time = f"--base-time=@{int(moment)}"
    answer = commands.run(["systemd-analyze", "calendar", base_time, "--", schedule])
    fix = "Set `rebuild.schedule` to monthly, weekly or the like."
    if answer.status == commands.NOT_FOUND:
        raise BadInput(f"The schedule `{schedule}` needs systemd, which the host lacks.", fix)
    if not answer.ok:
        raise BadInput(f"The schedule `{schedule}` is not a calendar.", fix)
    elapse = NEXT_ELAPSE.search(answer.output)
    if elapse is None:
        return None
    return datetime.fromisoformat(elapse[1]).replace(tzinfo=timezone.utc).timestamp()


def _midnight(day: date) -> float:
    return datetime.combine(day, time()).timestamp()
