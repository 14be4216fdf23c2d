"""Telling the owner once that something is wrong, and once that it is over."""

import time
from collections.abc import Iterator
from dataclasses import replace

from ..host import Host
from ..store.history import Outcome, Run
from ..store.records import Alert
from ..store.state import Verdict
from .alerts import ending_of

# Intervals of calm before an alert is over. Each return within a day takes the next.
CALM_NEEDED = (3, 45, 720, 4320)
INTERVALS_TO_FORGIVE = CALM_NEEDED[-1]


class Alarms:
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
