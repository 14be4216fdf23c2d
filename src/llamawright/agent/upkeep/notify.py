"""One message for each run. A notifier that fails is only a warning."""

import http.client
import subprocess
import urllib.request
from urllib.parse import urlsplit, urlunsplit

from .. import codec
from ..history import Outcome, Run
from ..host import Host
from ..layout import Layout
from ..request import Notifier
from ..state import read_versioned
from ..system.download import opener

TIMEOUT = 20
GOOD_NEWS = ("promoted", "unchanged")


def stored_notifiers(layout: Layout) -> tuple[Notifier, ...]:
    if not layout.notifiers.exists():
        return ()
    return codec.decode(tuple[Notifier, ...], read_versioned(layout.notifiers)["notifiers"])


def notify(host: Host, run: Run) -> None:
    for notifier in stored_notifiers(host.layout):
        try:
            _send(notifier, host.spec.name, run)
        except (OSError, ValueError, http.client.HTTPException, subprocess.SubprocessError) as error:
            # Not the error's own text, which may quote a URL or a command that holds a secret.
            why = getattr(error, "code", None) or getattr(error, "returncode", None) or type(error).__name__
            host.reporter.warn(f"The {notifier.kind} notification failed ({why}).")


def describe(run: Run) -> str:
    return "\n".join([f"Why: {'; '.join(run.reasons)}", *(line for each in run.outcomes for line in _lines(each))])


def _lines(outcome: Outcome) -> list[str]:
    commit = f" (commit {outcome.commit[:9]})" if outcome.commit else ""
    speeds = [
        f"{phase}: {speed:.1f} tokens/s"
        + (f", {outcome.ratios[phase]} of the incumbent" if phase in outcome.ratios else "")
        for phase, speed in outcome.speeds.items()
    ]
    lines = [f"{outcome.server}: {outcome.verdict}{commit}", outcome.cause, *speeds, *outcome.warnings]
    return [*filter(None, lines), f"downtime: {outcome.downtime:.1f} s"]


def _send(notifier: Notifier, name: str, run: Run) -> None:
    verdict, text = run.worst.verdict, describe(run)
    title, good = f"{name}: {run.action} {verdict}", verdict in GOOD_NEWS
    url, body, headers = notifier.url, f"{title}\n{text}", {"Content-Type": "text/plain; charset=utf-8"}
    match notifier.kind:
        case "command":
            quiet = subprocess.DEVNULL
            subprocess.run(
                notifier.command, input=body.encode(), stdout=quiet, stderr=quiet, timeout=TIMEOUT, check=True
            )
            return
        case "ntfy":
            body, headers = text, headers | {"Title": title, "Priority": "low" if good else "high"}
        case "webhook":
            fields = {"host": name, "verdict": verdict, "text": body, "run": run}
            body, headers = codec.dumps(fields), {"Content-Type": "application/json"}
        case "ping" if not good:
            parts = urlsplit(url)
            url = urlunsplit(parts._replace(path=f"{parts.path.rstrip('/')}/fail"))
    if notifier.token:
        headers["Authorization"] = f"Bearer {notifier.token}"
    opener().open(urllib.request.Request(url, body.encode(), headers), timeout=TIMEOUT).close()
