"""The commands that tell what has happened on hosts."""

import sys

from llamawright.agent.errors import BadInput
from llamawright.agent.history import Run
from llamawright.agent.request import Arguments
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

    def one(own: Frame, host: HostFile) -> None:
        own.document["runs"] = runs = _runs(own, host, count)
        own.show(timeline.show, runs)

    on_named(frame, targets, one)


def report(frame: Frame, targets: Targets, file: str) -> None:
    path, names = output_file(file), targets.names()
    if not names:
        raise BadInput("No host has been provisioned yet, so there is nothing to report.", "Provision one first.")
    runs: dict[str, list[Run]] = {}

    def one(own: Frame, name: str) -> None:
        own.terminal.begin("history")
        runs[name] = _runs(own, load_host(name), sys.maxsize)
        own.document["runs"] = len(runs[name])

    hosts = on_each(frame, names, one)
    if runs:  # with none, the last report is worth more than an empty one
        text = page({name: runs.get(name, hosts[name].get("error", "")) for name in names})
        if not frame.dry:
            path.write_text(text, encoding="utf-8")
        frame.document["path"] = str(path)
        frame.show(views.say, f"{'Would write' if frame.dry else 'Wrote'} {path}.")


def _runs(frame: Frame, host: HostFile, count: int) -> list[Run]:
    with frame.session(host) as session:
        return session.agent.ask("history", list[Run], Arguments(lines=count))
