"""Telling the owner once that something is wrong, and once that it is over."""

import time
from collections.abc import Iterator
from dataclasses import replace

from ..door.table import LOADS_COUNT_FOR
from ..errors import Failure
from ..host import Host
from ..servers import needs
from ..servers.state import state_of
from ..store.history import Outcome, Run
from ..store.records import Alert, Fault
from ..store.state import Verdict
from .probe import HealthProbe

# Intervals of calm before an alert is over. Each return within a day takes the next.
CALM_NEEDED = (3, 45, 720, 4320)
INTERVALS_TO_FORGIVE = CALM_NEEDED[-1]


def of_fault(host: Host, name: str, fault: Fault, health_probe: HealthProbe | None) -> Alert:
    see_logs = f"See why with `llamawright logs --server {name}`."
    if fault == "down":
        fix = f"{see_logs} It is tried again, and rebuilt if the machine has changed."
        return Alert(fault, name, f"`{name}` is down", _why_down(host, name), fix)
    if fault == "crashed" or health_probe is None:
        headline = "crashed"
        cause = "Its process ended, and nobody had asked it to."
    elif fault == "hung":
        headline = "hung"
        cause = f"It made no progress for {health_probe.seconds_without_progress:.0f} s."
    else:
        headline = "answered errors"
        cause = f"It failed each request: {health_probe.token_probe.last_error}"
    fix = f"{see_logs} If it began with an update, run `llamawright rollback --server {name}`."
    return Alert(fault, name, f"`{name}` {headline}", cause, fix)


def with_its_result(alert: Alert, is_back: bool) -> Alert:
    result = "It was restarted, and answers again." if is_back else "It is being restarted."
    return replace(alert, cause=f"{alert.cause}\n{result}")


def fragile(name: str, lack: str) -> Alert:
    return Alert(
        "fragile",
        name,
        f"`{name}` might not survive a restart",
        f"It is serving, but {lack}.",
        "Put that back, or run `llamawright provision`.",
    )


def of_the_door(failure: Failure) -> Alert:
    return Alert("door", None, "its door has a fault", failure.cause, failure.fix)


def of_late_work(reasons: list[str]) -> Alert:
    fix = (
        "Remove what holds it back, or do it now with `llamawright rebuild`, `llamawright tune` "
        "or `llamawright restart`."
    )
    return Alert("late", None, "its maintenance is over a week late", "\n".join(reasons), fix)


def of_a_crashed_door() -> Alert:
    cause = "Its process ended, and open requests were cut. It was restarted."
    return Alert(
        "door",
        None,
        "its door crashed",
        cause,
        "See why with `llamawright logs --door` or `llamawright logs --loader`.",
    )


def of_thrashing(loads: int) -> Alert:
    cause = f"The door has had {loads} models loaded in {LOADS_COUNT_FOR // 60} minutes."
    fix = (
        "Use fewer or smaller models, or raise `door.max_loaded` or `idle_unload`. "
        "`llamawright usage` shows who asks for which."
    )
    return Alert("thrashing", None, "its models keep replacing each other", cause, fix)


def of_a_failed_load(host: Host, name: str, failure: str) -> Alert:
    fix = f"See why with `llamawright logs --server {name}`. A later request tries again."
    return Alert("down", name, f"`{name}` is down", f"It cannot be loaded: {failure}.", fix)


def lost_file(failure: Failure) -> Alert:
    return Alert("state", None, "its state cannot be read", failure.cause, failure.fix)


def ending_of(host: Host, alert: Alert) -> str:
    """Return the headline for when the alert is over."""
    name = alert.server
    if alert.id == "door":
        return "its door is in order again"
    if alert.id == "thrashing":
        return "its models stay loaded again"
    if alert.id == "late":
        return "its maintenance is no longer late"
    if name is None:
        subject = "state can be read" if alert.id == "state" else "disk can be written"
        return f"its {subject} again"
    if not host.state.incumbent(name):
        return f"`{name}` is no longer one of its servers"
    if not state_of(host, name).is_available:
        return f"`{name}` is not watched while it is stopped"
    return f"`{name}` has all that it needs" if alert.id == "fragile" else f"`{name}` is well again"


def _why_down(host: Host, name: str) -> str:
    if lack := needs.why_it_would_not_start(host, host.state.incumbents()[name]):
        return f"It does not start: {lack}."
    return "It does not start."


class OpenAlerts:
    """Keeps the open alerts, by topic: a server's health, its files, or something of the host's."""

    def __init__(self, told: dict[str, Alert], may_be_stale: bool) -> None:
        self.open = told
        self._perhaps_called_over = set(told) if may_be_stale else set()
        self._last_seen: dict[str, float] = {}
        self._ended_at: dict[str, float] = {}
        self._returns: dict[str, int] = {}

    def news(self, host: Host, wrong_now: dict[str, Alert]) -> Iterator[Run]:
        now = time.monotonic()
        for topic, alert in wrong_now.items():
            self._last_seen[topic] = now
            if self._is_news(topic, alert):
                self._open(host, topic, alert)
                yield _as_run(host, alert, alert.headline, "failed", alert.cause, alert.fix)
        for topic, alert in list(self.open.items()):
            calm = now - self._last_seen.setdefault(topic, now)
            if topic not in wrong_now and calm >= self._calm_needed(host, topic):
                del self.open[topic]
                self._ended_at[topic] = now
                cause = f"This is over: {alert.headline}."
                yield _as_run(host, alert, ending_of(host, alert), "unchanged", cause, fix="")

    def _is_news(self, topic: str, alert: Alert) -> bool:
        """An owner who heard of a restart must still hear that one no longer helps."""
        told = self.open.get(topic)
        if told is None or topic in self._perhaps_called_over:
            return True
        return alert.id == "down" and told.id != "down"

    def _open(self, host: Host, topic: str, alert: Alert) -> None:
        self._perhaps_called_over.discard(topic)
        if topic not in self.open:
            ended_at = self._ended_at.get(topic)
            memory = INTERVALS_TO_FORGIVE * host.spec.watch.interval
            is_back = ended_at is not None and time.monotonic() - ended_at < memory
            self._returns[topic] = self._returns.get(topic, 0) + 1 if is_back else 0
        self.open[topic] = replace(alert, since=time.time())

    def _calm_needed(self, host: Host, topic: str) -> float:
        returns = min(self._returns.get(topic, 0), len(CALM_NEEDED) - 1)
        return CALM_NEEDED[returns] * host.spec.watch.interval


def _as_run(host: Host, alert: Alert, headline: str, verdict: Verdict, cause: str, fix: str) -> Run:
    outcome = Outcome(alert.server or "", verdict, cause, fix)
    if incumbent := host.state.incumbent(outcome.server):
        outcome.describe(incumbent)
    return Run("watch", [headline], outcomes=[outcome], alert=alert.id, headline=headline)
