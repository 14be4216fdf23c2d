"""The door's status page and its metrics. Neither loads a model, or wakes a machine."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape
from importlib.resources import files
from string import Template

from ..door import holds, routes, traffic
from ..door.folder import Folder
from ..door.routes import Elsewhere, Local
from ..host import Host
from ..jobs.events import to_the_journal
from ..notify.metrics import Sample, exposition, lines_of
from ..servers import serving
from ..servers.state import is_unloaded, state_of
from ..store import history
from ..store.applied import setup_or_defaults
from ..store.layout import Layout
from ..store.records import load_record, open_alerts
from .desk import Desk
from .web import Reply

RUNS_SHOWN = 10
PAGE_HEADERS = {
    "Content-Type": "text/html; charset=utf-8",
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:",
    "Cache-Control": "no-store",
}
MEANINGS = {
    "door_loaded": "1 if the server is in memory.",
    "door_waiting": "Requests that are waiting for the model.",
    "door_refusals_total": "Requests that got no model, since the keeper started.",
    "door_fallbacks_total": "Requests for a remote that went to its fallback, likewise.",
}
# Read now, since a new agent may replace the archive.
PAGE = Template(files(__package__).joinpath("status.html").read_text(encoding="utf-8"))


@dataclass(frozen=True)
class Tally:
    """The desk's figures, copied for another thread."""

    waiting: dict[str, int]
    refusals: dict[str, int]
    fallbacks: dict[str, int]
    remotes_answer: dict[str, bool]  # when last asked


def tally_of(desk: Desk) -> Tally:
    answer = {name: bool(finding.address) for name, finding in desk.remotes.findings.items()}
    return Tally(dict(desk.queue.waiting), dict(desk.refusals), dict(desk.fallbacks), answer)


def status(layout: Layout, tally: Tally) -> Reply:
    host = _host(layout)
    known = routes.published(Folder.of(layout))
    models = [_server_row(host, server, tally) for server in known.servers]
    models += [_remote_row(remote, tally) for remote in known.remotes]
    alerts = [f'<p role="alert">{escape(alert.headline)}</p>' for alert in open_alerts(layout)]
    page = PAGE.substitute(
        host=escape(host.spec.name),
        alerts="\n".join(alerts),
        models="\n".join(map(_row, models)),
        runs="\n".join(map(_row, _run_rows(layout))),
    )
    return Reply(headers=PAGE_HEADERS, body=page)


def metrics(layout: Layout, tally: Tally) -> Reply:
    host = _host(layout)
    known = routes.published(Folder.of(layout))
    samples = []
    for server in known.servers:
        is_loaded = not server.stopped and not is_unloaded(host, server.name)
        samples.append(Sample("door_loaded", {"server": server.name}, int(is_loaded)))
    for name in [route.name for route in known.servers] + [route.name for route in known.remotes]:
        samples.append(Sample("door_waiting", {"model": name}, tally.waiting.get(name, 0)))
    for code, count in tally.refusals.items():
        samples.append(Sample("door_refusals_total", {"code": code}, count))
    for name, count in tally.fallbacks.items():
        samples.append(Sample("door_fallbacks_total", {"model": name}, count))
    text = exposition(host, load_record(layout)) + lines_of(host.spec.name, MEANINGS, samples)
    return Reply(headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}, body=text)


def _host(layout: Layout) -> Host:
    return Host(layout, setup_or_defaults(layout), to_the_journal(), needs_state=False)


def _server_row(host: Host, server: Local, tally: Tally) -> list[str]:
    generation = host.state.generation_to_run(server.name)
    runs = f"{generation.model.name} on {generation.build.title}" if generation else ""
    speeds = generation.best_known_speeds.values() if generation else ()
    return [
        ", ".join(server.names),
        _with_the_queue(_state_of(host, server), tally.waiting.get(server.name, 0)),
        runs,
        " / ".join(f"{speed:.1f}" for speed in speeds),
        _moment(traffic.last_use(Folder.of(host.layout), server.name)),
    ]


def _state_of(host: Host, server: Local) -> str:
    generation = host.state.generation_to_run(server.name)
    if server.stopped:
        return "stopped"
    if holds.hold_on(Folder.of(host.layout), server.name).waits:
        return "changing"
    if is_unloaded(host, server.name):
        return "unloaded"
    if generation is None:
        return "unknown"
    client = serving.client_of(generation)
    if traffic.has_open_requests(client.port):
        return "busy"
    if client.health():
        return "loaded"
    return "loading" if state_of(host, server.name).runs else "down"


def _remote_row(remote: Elsewhere, tally: Tally) -> list[str]:
    states = {True: "answered", False: "away", None: "not yet asked"}
    state = states[tally.remotes_answer.get(remote.name)]
    place = f"{remote.model} at {remote.authority}"
    if remote.fallback:
        place += f", or else {remote.fallback}"
    waiting = tally.waiting.get(remote.name, 0)
    return [", ".join(remote.names), _with_the_queue(state, waiting), place, "", ""]


def _with_the_queue(state: str, waiting: int) -> str:
    return f"{state} ({waiting} waiting)" if waiting else state


def _run_rows(layout: Layout) -> Iterator[list[str]]:
    """Leave out each run's cause, which may quote a server's log."""
    for run in reversed(history.read(layout.history, last=RUNS_SHOWN)):
        for outcome in run.final_outcomes:
            result = run.headline or outcome.verdict
            yield [_moment(run.at), result, run.action, outcome.server, outcome.build]


def _moment(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(at)) if at else ""


def _row(cells: Sequence[str]) -> str:
    state = escape(cells[1].partition(" ")[0])
    return f'<tr data-state="{state}">{"".join(f"<td>{escape(cell)}" for cell in cells)}</tr>'
