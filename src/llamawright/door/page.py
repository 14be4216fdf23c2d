"""The door's page and its metrics. Neither loads a model."""

import time
from collections.abc import Sequence
from html import escape
from importlib.resources import files
from string import Template

from aiohttp import web

from llamawright.agent.door.table import Accepted, Description, RemoteRoute, Route
from llamawright.agent.store import codec
from llamawright.agent.system.prometheus import Sample, lines_of
from llamawright.door.call import Call
from llamawright.door.dispatch import Dispatcher
from llamawright.door.usage import MEANINGS, Counts

PAGES = ("/", "/metrics")
PAGE = Template(files(__package__).joinpath("status.html").read_text(encoding="utf-8"))
PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:",
    "Cache-Control": "no-store",
}


def takes_a_password(call: Call) -> bool:
    return call.is_reading and call.path in PAGES


async def answer(call: Call, key: Accepted) -> web.Response | None:
    """Return None if the request is for none of the pages."""
    if not call.is_reading or call.path not in PAGES:
        return None
    door = call.door.dispatcher
    described = await door.servers.ask_the_loader("describe")
    host = codec.decode(Description, described or {"alerts": ["Its loader does not answer."]})
    if call.path == "/metrics":
        return web.Response(text=metrics(door, call.door.counts, host))
    text = status(door, door.table.open_to(key.models), host)
    return web.Response(text=text, content_type="text/html", headers=PAGE_HEADERS)


def metrics(door: Dispatcher, counts: Counts, host: Description) -> str:
    samples = counts.samples()
    for server in door.table.servers:
        samples.append(
            Sample("door_loaded", {"server": server.name}, int(door.servers.is_loaded(server)))
        )
    for route in door.table.everyone:
        samples.append(Sample("door_waiting", {"model": route.name}, _waiting(door, route)))
        samples.append(
            Sample("door_running", {"model": route.name}, door.queue.running[route.name])
        )
    return host.metrics + lines_of(door.table.host, MEANINGS, samples)


def status(door: Dispatcher, routes: list[Route], host: Description) -> str:
    return PAGE.substitute(
        host=escape(door.table.host),
        alerts="\n".join(f'<p role="alert">{escape(alert)}</p>' for alert in host.alerts),
        models="\n".join(_row(_cells_of(door, route, host)) for route in routes),
        runs="\n".join(_row([_moment(float(at)), *cells]) for at, *cells in host.runs),
    )


def _waiting(door: Dispatcher, route: Route) -> int:
    return sum(route.name in ticket.backends for ticket in door.queue.waiting)


def _cells_of(door: Dispatcher, route: Route, host: Description) -> list[str]:
    if isinstance(route, RemoteRoute):
        finding = door.remotes.findings.get(route.name)
        state = ("away" if finding.fault else "answered") if finding else "not yet asked"
        place = f"{route.model} at {route.origin.partition('://')[2]}"
        rest = [f"{place}, or else {route.fallback}" if route.fallback else place, "", ""]
    else:
        state, runs, speeds, last_use = host.servers.get(route.name, ["unknown", "", "", "0"])
        state = "busy" if door.queue.running[route.name] else state
        rest = [runs, speeds, _moment(float(last_use))]
    waiting = _waiting(door, route)
    return [", ".join(route.names), f"{state} ({waiting} waiting)" if waiting else state, *rest]


def _moment(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(at)) if at else ""


def _row(cells: Sequence[str]) -> str:
    state = escape(cells[1].partition(" ")[0])
    return f'<tr data-state="{state}">{"".join(f"<td>{escape(cell)}" for cell in cells)}</tr>'
