"""Following the node's background tasks.

proxmoxer's own poller takes a failed task for a finished one.
"""

import re
import time
from dataclasses import dataclass

from llamawright.agent.errors import Failure
from llamawright.agent.progress import Reporter
from llamawright.proxmox.client import Client, Unreachable
from llamawright.proxmox.refusals import Reason, Refused

FIRST_PAUSE_SECONDS = 0.02
LONGEST_PAUSE_SECONDS = 1.0
PAUSE_GROWTH = 1.5
OUTAGE_SECONDS = 60
PATIENCE_SECONDS = 3600
MOST_TASKS_LISTED = 1000
# wget writes " 26% ", and a disk import "(26.04%)". An escape in a URL is neither.
PERCENTAGE = re.compile(r"[ (](\d{1,3})(?:\.\d+)?%(?:[ )]|$)", re.MULTILINE)
NO_NEWS = re.compile(rf"^(TASK |no content$|\s*$)|{PERCENTAGE.pattern}")
LAST_WORDS = 5  # lines


@dataclass(frozen=True)
class Task:
    upid: str
    node: str
    kind: str
    subject: str  # for a VM's task, its id
    user: str

    @classmethod
    def parse(cls, upid: str) -> "Task":
        _, node, _pid, _process_start, _start, kind, subject, user, _ = upid.split(":")
        return cls(upid, node, kind, subject, user)

    @property
    def path(self) -> str:
        return f"/nodes/{self.node}/tasks/{self.upid}"


def running(client: Client, node: str, token_id: str) -> list[Task]:
    """What this token started on the node and is still going on."""
    listed = client.get(f"/nodes/{node}/tasks", source="active", limit=MOST_TASKS_LISTED)
    unfinished = (Task.parse(entry["upid"]) for entry in listed if "endtime" not in entry)
    return [task for task in unfinished if task.user == token_id]


def finish(client: Client, upid: str, action: str, reporter: Reporter, fix: str = "") -> None:
    """Wait for a task, and fail if it did."""
    task = Task.parse(upid)
    result = wait(client, task, action, reporter)
    # An exit status is "OK", "WARNINGS: n" or the error's text. Proxmox gives no other signal.
    if result.startswith("WARNINGS"):
        warnings = [line for line in _log(client, task).splitlines() if line.startswith("WARN")]
        reporter.warn(f"Proxmox could {action}, but said: {' '.join(warnings) or result}")
    elif result != "OK":
        read_the_log = f"The whole log is on {task.node}: pvenode task log '{upid}'"
        raise Refused(action, result, fix or read_the_log, last_words(client, task))


def last_on(client: Client, node: str, vmid: int, **filters: str) -> Task | None:
    """The latest task that has ended for that guest."""
    listed = client.get(f"/nodes/{node}/tasks", vmid=vmid, limit=1, **filters)
    return Task.parse(listed[0]["upid"]) if listed else None


def complaint_of(client: Client, task: Task, reason: Reason) -> str | None:
    """The line of a task's log that gives that reason. Some failures are only logged."""
    return next(filter(reason.matches, _log(client, task).splitlines()), None)


def last_words(client: Client, task: Task) -> list[str]:
    """The end of a task's log, less its progress and its result. QEMU's complaints are there."""
    try:
        lines = _log(client, task).splitlines()
    except Failure:  # it must not hide the task's own failure
        return []
    said = [line.strip() for line in lines if not NO_NEWS.search(line)]
    return said[-LAST_WORDS:]


def wait(client: Client, task: Task, label: str, reporter: Reporter) -> str:
    """Show a task's progress until it ends, and return its exit status."""
    reporter.progress(label)
    began = time.monotonic()
    last_answer = began
    pause = FIRST_PAUSE_SECONDS
    while time.monotonic() - began < PATIENCE_SECONDS:
        time.sleep(pause)
        pause = min(pause * PAUSE_GROWTH, LONGEST_PAUSE_SECONDS)
        try:
            status = client.get(f"{task.path}/status")
            if status["status"] == "stopped":
                return str(status["exitstatus"])
            if percentages := PERCENTAGE.findall(_log(client, task)):
                reporter.progress(label, int(percentages[-1]), 100)
            last_answer = time.monotonic()
        except Unreachable:  # the task goes on without us
            if time.monotonic() - last_answer > OUTAGE_SECONDS:
                raise
    minutes = PATIENCE_SECONDS // 60
    raise Failure(
        f"The {task.kind} task on {task.node} is still running after {minutes} minutes.",
        f"Run the command again to go on waiting, or read its log: pvenode task log '{task.upid}'",
    )


def _log(client: Client, task: Task) -> str:
    return "\n".join(line["t"] for line in client.get(f"{task.path}/log", limit=0))
