"""A job: one operation, run under the host's lock and apart from whoever asked for it."""

import fcntl
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import Failure, restore_failure
from ..services import Supervisor
from ..spec.request import Request
from ..store import codec
from ..store.layout import Layout
from ..system import archive, locks
from ..system.clock import wait_until
from ..system.files import read_text, replace_file
from .events import Events

START_TIMEOUT = 60
JOBS_KEPT = 20
ROOM_FOR_A_RESULT = 16 << 10  # set aside, in case the disk fills while the job runs
SECONDS_BETWEEN_READS = 0.05


@dataclass(frozen=True)
class Job:
    layout: Layout
    id: str

    @staticmethod
    def new(layout: Layout) -> "Job":
        for old in sorted(layout.jobs.glob("*.events"))[:-JOBS_KEPT]:
            if locks.is_held(old):
                continue  # it only looks old, beside jobs from when the clock was ahead
            for path in layout.jobs.glob(f"{old.stem}.*"):
                path.unlink(missing_ok=True)
        return Job(layout, str(time.time_ns()))

    def start(self, request: Request, supervisor: Supervisor) -> None:
        # Its own copy of the agent, because the installed one is replaced only under the lock.
        replace_file(self._file("pyz"), archive.with_bytecode(self.layout.agent))
        replace_file(self._file("request"), codec.dumps(request), 0o600)
        self._file("events").touch()
        replace_file(self._file("result"), " " * ROOM_FOR_A_RESULT, 0o600)
        run = archive.command(self._file("pyz"), "job", self.id)
        recover = archive.command(self._file("pyz"), "after-job", self.id)
        supervisor.fend_off_restarts()
        supervisor.detach(f"job-{self.id}", run, afterwards=recover)
        if not wait_until(lambda: not self._file("request").exists(), START_TIMEOUT, 0.02):
            self.tidy()
            raise Failure("The job did not start on the host.", "See the host's journal.")

    def take_request(self) -> Request:
        request = codec.decode(Request, json.loads(self._file("request").read_bytes()))
        self._file("request").unlink()  # it may hold a token
        return request

    def tidy(self) -> None:
        for suffix in ("request", "pyz"):
            self._file(suffix).unlink(missing_ok=True)

    @contextmanager
    def speaking(self, echo: bool = False) -> Iterator[Events]:
        """Open the job's events. The lock on that file tells followers that the job is alive."""
        with self._file("events").open("ab", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield Events(file.fileno(), echo, spare=self._file("result"))

    def follow(self, listener: Events) -> Any:
        """Relay the job's events, and return its result or raise its failure."""
        last = self.relay(listener)
        if last is None:
            cause = "The job on the host ended without a result: it was killed or cancelled."
            raise Failure(cause, "Run the same command again.")
        if "failure" in last:
            raise restore_failure(last["failure"])
        return last["value"]

    def relay(self, listener: Events) -> dict[str, Any] | None:
        """Relay the job's events from the first, and return the one with which it ended."""
        for event in self._events():
            kind = event.pop("event")
            if kind in ("failure", "result"):
                return event
            listener.emit(kind, **event)
        return None

    def progress(self) -> str | None:
        """Say what it last reported doing."""
        for line in reversed(read_text(self._file("events")).splitlines()):
            with suppress(ValueError):
                event = json.loads(line)
                if event["event"] == "progress":
                    share = f", {event['done'] / event['total']:.0%}" if event["total"] else ""
                    return f"{event['label']}{share}"
        return None

    def _events(self) -> Iterator[dict[str, Any]]:
        unfinished = b""
        alive = True
        with self._file("events").open("rb") as file:
            while alive:
                alive = locks.is_held(self._file("events"))
                *lines, unfinished = (unfinished + file.read()).split(b"\n")
                for line in lines:
                    with suppress(ValueError):  # cut short by a full disk
                        yield json.loads(line)
                time.sleep(SECONDS_BETWEEN_READS)
        with suppress(ValueError):
            yield json.loads(read_text(self._file("result")))

    def _file(self, suffix: str) -> Path:
        return self.layout.jobs / f"{self.id}.{suffix}"
