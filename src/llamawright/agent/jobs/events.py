"""The agent's voice: one JSON object a line, ending with a result or a failure."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .. import codec
from ..errors import as_failure
from ..progress import ProgressUnit

PROGRESS_INTERVAL = 0.25


class Events:
    def __init__(self, descriptor: int, echo: bool = False) -> None:
        self._descriptor = descriptor
        self._echo = echo  # in plain words too, for the journal or cron's mail
        self._last_progress = ("", 0.0)

    def note(self, text: str) -> None:
        self._say("note", text)

    def warn(self, text: str) -> None:
        self._say("warning", text)

    def progress(self, label: str, done: int = 0, total: int = 0, unit: ProgressUnit = "items") -> None:
        last_label, last_time = self._last_progress
        if label != last_label or (total and time.monotonic() - last_time > PROGRESS_INTERVAL):
            self._last_progress = (label, time.monotonic())
            self.emit("progress", label=label, done=done, total=total, unit=unit)

    def conclude(self, work: Callable[[], Any]) -> int:
        """Report how `work` ends, and return the exit status for it."""
        try:
            self.emit("result", value=work())
        except Exception as error:
            failure = as_failure(error)
            self.emit("failure", failure=failure.record())
            if self._echo:
                print(failure, flush=True)
            return failure.exit_status
        return 0

    def emit(self, event: str, **fields: Any) -> None:
        line = codec.dumps({"event": event, **fields}).encode() + b"\n"
        with suppress(OSError):  # a full disk or a closed laptop must not stop the work
            while line:
                line = line[os.write(self._descriptor, line) :]

    def _say(self, event: str, text: str) -> None:
        self.emit(event, text=text)
        if self._echo:
            print(text, flush=True)
