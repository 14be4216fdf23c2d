"""What the owner of a host gets to know: messages, alerts and metrics."""

import shlex
import time
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.lab.controller import eventually

QUICK_WATCH = {"interval": 1, "patience": 3}
END = "\f"


class Messages:
    """A `command` notifier that appends to a file. In a guest, that file goes by another path."""

    def __init__(self, path: Path, on_the_host: str | None = None) -> None:
        self.path = path
        script = f"printf '%s\\f' \"$(cat)\" >> {shlex.quote(on_the_host or str(path))}"
        self.notifier = {"type": "command", "command": ["sh", "-c", script]}

    def read(self) -> list[str]:
        return self.path.read_text().split(END)[:-1] if self.path.exists() else []

    def count(self) -> int:
        return len(self.read())

    def forget(self) -> None:
        self.path.write_text("")


def alerts_in(runs: list[dict]) -> list[tuple[str, str]]:
    """Each alert that the history has, with `failed` where it begins and `unchanged` where it ends."""
    return [(run["alert"], run["outcomes"][0]["verdict"]) for run in runs if run["action"] == "watch"]


def came_and_went(alert: str) -> list[tuple[str, str]]:
    return [(alert, "failed"), (alert, "unchanged")]


def open_alerts(host) -> list[str]:
    return [alert["id"] for alert in host.status()["alerts"]]


def metric(root: Path, name: str, **labels: str) -> float | None:
    for family in text_string_to_metric_families((root / "metrics.prom").read_text()):
        for sample in family.samples:
            if sample.name == f"llamawright_{name}" and labels.items() <= sample.labels.items():
                return sample.value
    return None


def let_the_watch_look(root: Path, seconds: float = 5) -> None:
    """Wait for a look that is this long from now, so that a watch which does nothing is not merely dead."""
    until = time.time() + seconds
    eventually(lambda: (metric(root, "last_check_timestamp_seconds") or 0) >= until)
