"""Schedules and maintenance windows, in the host's own time zone."""

import re
from datetime import date, datetime, time, timedelta, timezone

from ..errors import BadInput
from ..system import commands

MONTHS_APART = {"monthly": 1, "quarterly": 3, "semiannually": 6, "yearly": 12, "annually": 12}


def next_after(schedule: str, moment: float) -> float | None:
    """When the schedule next comes round; None if it never does. The plain words need no systemd."""
    day = date.fromtimestamp(moment)
    if months := MONTHS_APART.get(schedule):
        month = ((day.month - 1) // months + 1) * months
        return _midnight(date(day.year + month // 12, month % 12 + 1, 1))
    if schedule in ("daily", "weekly"):
        return _midnight(day + timedelta(days=1 if schedule == "daily" else 7 - day.weekday()))
    answer = commands.run(["systemd-analyze", "calendar", f"--base-time=@{int(moment)}", "--", schedule])
    if not answer.ok:
        why = "needs systemd, which the host lacks" if answer.status == commands.NOT_FOUND else "is not a calendar"
        raise BadInput(f"The schedule `{schedule}` {why}.", "Set `rebuild.schedule` to monthly, weekly or the like.")
    found = re.search(r"(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d) UTC", answer.output.partition("Next elapse")[2])
    return datetime.fromisoformat(found[1]).replace(tzinfo=timezone.utc).timestamp() if found else None


def parse_window(window: str) -> tuple[time, time]:
    hour, minute, end_hour, end_minute = map(int, re.findall(r"\d+", window))
    return time(hour, minute), time(end_hour, end_minute)


def is_within(window: str, now: time) -> bool:
    start, end = parse_window(window)
    return start <= now < end if start < end else now >= start or now < end


def _midnight(day: date) -> float:
    return datetime.combine(day, time()).timestamp()
