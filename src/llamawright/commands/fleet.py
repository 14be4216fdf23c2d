"""The same work on many hosts at once.

Each has a thread and a frame of its own, so none waits for another.
"""

import threading
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from llamawright.commands.frame import Frame
from llamawright.commands.targets import Targets
from llamawright.config.host_file import HostFile
from llamawright.display.board import Board


def on_each(
    frame: Frame, names: Collection[str], work: Callable[[Frame, str], None]
) -> dict[str, dict[str, Any]]:
    """Do the work for each host, and return their documents, which become the frame's `hosts`.

    One host's failure does not stop the others.
    """
    board = Board(frame.terminal, names) if len(names) > 1 else None
    frames = {}
    for name in names:
        terminal = board.lanes[name] if board else frame.terminal
        frames[name] = replace(frame, terminal=terminal, document={})
    documents = {name: host_frame.document for name, host_frame in frames.items()}
    frame.document["hosts"] = documents

    def run(name: str) -> None:
        with frames[name].catching(documents[name]):
            work(frames[name], name)
        if board:
            board.lanes[name].finish()

    if board:
        with board:
            _in_threads(run, names)
    else:
        for name in names:
            run(name)
    for host_frame in frames.values():
        frame.end_with(host_frame.exit_status)
    return documents


def _in_threads(run: Callable[[str], None], names: Collection[str]) -> None:
    # Daemons, since a pool would make Ctrl-C wait for jobs that go on without us.
    threads = [threading.Thread(target=run, args=(name,), daemon=True) for name in names]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def on_named(frame: Frame, targets: Targets, work: Callable[[Frame, HostFile], None]) -> None:
    """Do the work for each host that was named. With only one, the document is that host's own."""
    files = targets.files()
    if targets.is_one:
        (file,) = files.values()
        work(frame, file)
    else:
        on_each(frame, files, lambda host_frame, name: work(host_frame, files[name]))
