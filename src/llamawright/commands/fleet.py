"""The same work on many hosts at once. Each has a thread and a frame of its own, so none waits for another."""

import threading
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from llamawright.commands.frame import Frame
from llamawright.commands.targets import Targets
from llamawright.config.host_file import HostFile
from llamawright.display.board import Board


def on_each(frame: Frame, names: Collection[str], work: Callable[[Frame, str], None]) -> dict[str, dict[str, Any]]:
    """Returns each host's document, as the frame's `hosts` has them."""
    board = Board(frame.terminal, names) if len(names) > 1 else None
    frames = {
        name: replace(frame, terminal=board.lanes[name] if board else frame.terminal, document={}) for name in names
    }
    documents = frame.document["hosts"] = {name: each.document for name, each in frames.items()}

    def run(name: str) -> None:
        with frames[name].catching(documents[name]):
            work(frames[name], name)
        if board:
            board.lanes[name].finish()

    if board:
        # Daemons, since a pool would make Ctrl-C wait for jobs that go on without us.
        threads = [threading.Thread(target=run, args=(name,), daemon=True) for name in names]
        with board:
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
    elif names:
        run(*names)
    for each in frames.values():
        frame.end_with(each.exit_status)
    return documents


def on_named(frame: Frame, targets: Targets, work: Callable[[Frame, HostFile], None]) -> None:
    """For a command whose document, with one host, is that host's alone."""
    files = targets.files()
    if targets.is_one:
        work(frame, *files.values())
    else:
        on_each(frame, files, lambda own, name: work(own, files[name]))
