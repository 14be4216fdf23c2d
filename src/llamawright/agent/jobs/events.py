"""The agent's voice: one JSON object a line, ending with a result or a failure."""

import os
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any

from ..errors import as_failure
from ..progress import ProgressUnit
from ..store import codec
from ..system import debug_log

PROGRESS_INTERVAL = 0.25


class Events:
    def __init__(self, descriptor: int, echo: bool = False, spare: Path | None = None) -> None:
        self._descriptor = descriptor
        self._echo = echo  # in plain words too, for the journal or cron's mail
        self._spare = spare  # a file whose blocks are there already, for the last event
        self._last_label = ""
        self._last_progress_at = 0.0

    def note(self, text: str) -> None:
        self.emit("note", text=text)

    def warn(self, text: str) -> None:
        self.emit("warning", text=text)

    def progress(
        self, label: str, done: int = 0, total: int = 0, unit: ProgressUnit = "items"
    ) -> None:
        now = time.monotonic()
        has_moved_on = total > 0 and now - self._last_progress_at > PROGRESS_INTERVAL
        if label != self._last_label or has_moved_on:
            self._last_label = label
            self._last_progress_at = now
            self.emit("progress", label=label, done=done, total=total, unit=unit)

    def relaying_the_log(self, wanted: bool) -> AbstractContextManager[None]:
        """Send each line of the debug log as an event during the block, if that is wanted."""
        if not wanted:
            return nullcontext()
        return debug_log.relayed_to(lambda line: self.emit("debug", text=line))

    def conclude(self, work: Callable[[], Any]) -> int:
        """Report how `work` ends, and return the exit status for it."""
        try:
            value = work()
            self.emit("result", value=value)
        except Exception as error:
            return self.fail(error)
        return 0

    def fail(self, error: Exception) -> int:
        """Report an error, and return the exit status for it."""
        failure = as_failure(error)
        self.emit("failure", failure=failure.record())
        self._print(failure)
        return failure.exit_status

    def emit(self, event: str, **fields: Any) -> None:
        line = codec.dumps({"event": event, **fields}).encode() + b"\n"
        if self._spare and event in ("result", "failure"):
            with suppress(OSError), self._spare.open("r+b") as file:
                file.write(line)
        with suppress(OSError):  # a full disk or a closed laptop must not stop the work
            while line:
                written = os.write(self._descriptor, line)
                line = line[written:]
        if event in ("note", "warning"):
            self._print(fields["text"])

    def _print(self, words: object) -> None:
        if self._echo:
            with suppress(OSError):
                print(words, flush=True)


def to_the_journal() -> Events:
    """Speak in plain words alone, for the journal or cron's mail."""
    return Events(os.open(os.devnull, os.O_WRONLY), echo=True)
