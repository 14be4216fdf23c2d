"""The commands that tell what has happened on hosts."""

import sys
from contextlib import suppress

from llamawright.agent.errors import BadInput, Failure
from llamawright.agent.operations.queries import Departed, History
from llamawright.agent.store.history import Run
from llamawright.commands.fleet import on_each, on_named
from llamawright.commands.frame import Frame
from llamawright.commands.targets import Targets
from llamawright.commands.values import output_file, quantity
from llamawright.config.host_file import HostFile
from llamawright.config.loading import load_host
from llamawright.display import timeline, views
from llamawright.display.report import page


def history(frame: Frame, targets: Targets, lines: str) -> None:
    count = quantity(lines, "--lines")

    def show_runs(frame: Frame, host: HostFile) -> None:
        with frame.session(host) as session:
            runs = session.agent.ask(History(count))
        frame.document["runs"] = runs
        frame.show(timeline.show, runs, host.name)

    on_named(frame, targets, show_runs)


def report(frame: Frame, targets: Targets, file: str) -> None:
    path = output_file(file)
    names = targets.names()
    if not names:
        cause = "No host has been provisioned yet, so there is nothing to report."
        raise BadInput(cause, "Run `llamawright provision` first.")
    runs: dict[str, list[Run]] = {}
    servers: dict[str, set[str]] = {}

    def fetch_runs(frame: Frame, name: str) -> None:
        frame.terminal.begin("history")
        with frame.session(load_host(name)) as session:
            servers[name] = set(session.host.servers)
            with suppress(Failure):  # the history outlasts the state
                servers[name].update(session.agent.ask(Departed()))
            runs[name] = session.agent.ask(History(sys.maxsize))
        frame.document["runs"] = len(runs[name])

    documents = on_each(frame, names, fetch_runs)
    if not runs:
        return  # the last report is worth more than an empty one
    errors = {name: documents[name].get("error", "") for name in names}
    text = page(errors | runs, servers)
    if not frame.dry:
        path.write_text(text, encoding="utf-8")
    frame.document["path"] = str(path)
    frame.show(views.say, f"Would write {path}." if frame.dry else f"Wrote {path}.")
