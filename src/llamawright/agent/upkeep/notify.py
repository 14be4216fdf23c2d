"""One message for each run. A notifier that fails is only a warning."""

import http.client
import subprocess
import urllib.request
from urllib.parse import urlsplit, urlunsplit

from .. import codec
from ..debug_log import log
from ..errors import Failure
from ..history import Outcome, Run
from ..host import Host
from ..layout import Layout
from ..request import Notifier
from ..state import read_versioned
from ..system.download import opener

TIMEOUT = 20
GOOD_NEWS = ("promoted", "unchanged")
PLAIN_TEXT = {"Content-Type": "text/plain; charset=utf-8"}
FAILURES_TO_SEND = (OSError, ValueError, http.client.HTTPException, subprocess.SubprocessError)


def stored_notifiers(layout: Layout) -> tuple[Notifier, ...]:
    if not layout.notifiers.exists():
        return ()
    return codec.decode(tuple[Notifier, ...], read_versioned(layout.notifiers)["notifiers"])


def notify(host: Host, run: Run) -> None:
    try:
        notifiers = stored_notifiers(host.layout)
    except Failure as failure:
        host.reporter.warn(f"Nobody could be notified: {failure.cause}")
        return
    for notifier in notifiers:
        try:
            _send(notifier, host.spec.name, run)
        except FAILURES_TO_SEND as error:
            why = _without_secrets(error)
            log.warning("the %s notification failed (%s)", notifier.kind, why)
            host.reporter.warn(f"The {notifier.kind} notification failed ({why}).")


def describe(run: Run) -> str:
    lines = [f"Why: {'; '.join(run.reasons)}"]
    for outcome in run.outcomes:
        lines += _lines(outcome)
    return "\n".join(lines)


def _lines(outcome: Outcome) -> list[str]:
    heading = f"{outcome.server}: {outcome.verdict}"
    if outcome.commit:
        heading += f" (commit {outcome.commit[:9]})"
    lines = [heading]
    if outcome.cause:
        lines.append(outcome.cause)
    for phase, speed in outcome.speeds.items():
        line = f"{phase}: {speed:.1f} tokens/s"
        if phase in outcome.ratios:
            line += f", {outcome.ratios[phase]} of the incumbent"
        lines.append(line)
    return [*lines, *outcome.warnings, f"downtime: {outcome.downtime:.1f} s"]


def _send(notifier: Notifier, name: str, run: Run) -> None:
    verdict = run.worst.verdict
    is_good = verdict in GOOD_NEWS
    title = f"{name}: {run.action} {verdict}"
    text = describe(run)
    whole = f"{title}\n{text}"
    match notifier.kind:
        case "command":
            _run(notifier.command, whole)
        case "ntfy":
            headers = PLAIN_TEXT | {"Title": title, "Priority": "low" if is_good else "high"}
            _post(notifier.url, notifier.token, text, headers)
        case "webhook":
            body = codec.dumps({"host": name, "verdict": verdict, "text": whole, "run": run})
            _post(notifier.url, notifier.token, body, {"Content-Type": "application/json"})
        case "ping":
            url = notifier.url if is_good else _failure_url(notifier.url)
            _post(url, notifier.token, whole, PLAIN_TEXT)


def _run(command: tuple[str, ...], text: str) -> None:
    subprocess.run(
        command,
        input=text.encode(),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        timeout=TIMEOUT,
        check=True,
    )


def _post(url: str, token: str, body: str, headers: dict[str, str]) -> None:
    request = urllib.request.Request(url, body.encode(), headers)
    if token:
        request.add_header("Authorization", f"Bearer {token}")
    opener().open(request, timeout=TIMEOUT).close()


def _failure_url(url: str) -> str:
    parts = urlsplit(url)
    return urlunsplit(parts._replace(path=f"{parts.path.rstrip('/')}/fail"))


def _without_secrets(error: Exception) -> object:
    """Return the error's status or its type. Its text may quote a URL or a command."""
    status = getattr(error, "code", None) or getattr(error, "returncode", None)
    return status or type(error).__name__
