"""Background tasks: a UPID at once, and the work and its result a moment later."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field


@dataclass
class Task:
    upid: str
    log: list[str] = field(default_factory=list)
    result: str | None = None


class Tasks:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.by_upid: dict[str, Task] = {}
        self._threads: list[threading.Thread] = []
        self._forced: dict[str, list[str]] = {}
        self._gates: dict[str, threading.Event] = {}

    def end_next(self, kind: str, result: str) -> None:
        """Fail the next task of this kind, or with "WARNINGS: 1" let it work and then say that."""
        self._forced.setdefault(kind, []).append(result)

    @contextmanager
    def held(self, kind: str) -> Iterator[Callable[[], None]]:
        """Keep tasks of this kind running until the block ends, or what it yields is called."""
        gate = self._gates[kind] = threading.Event()
        try:
            yield gate.set
        finally:
            gate.set()

    def spawn(
        self,
        node: str,
        kind: str,
        subject: object,
        user: str,
        work: Callable[[], object],
        *,
        log: tuple[str, ...] = (),
        undo: Callable[[], object] | None = None,
    ) -> str:
        pid = 0x1000 + len(self.by_upid)
        upid = f"UPID:{node}:{pid:08X}:{pid * 7:09X}:{int(time.time()):08X}:{kind}:{subject}:{user}:"
        task = self.by_upid[upid] = Task(upid, list(log))
        result = self._forced[kind].pop(0) if self._forced.get(kind) else "OK"
        thread = threading.Thread(target=self._run, args=[task, kind, result, work, undo], daemon=True)
        self._threads.append(thread)
        thread.start()
        return upid

    def later(self, seconds: float, work: Callable[[], None]) -> None:
        """Do what no task stands for, as the HA manager does."""
        timer = threading.Timer(seconds, work)
        self._threads.append(timer)
        timer.start()

    def join(self) -> None:
        for thread in self._threads:
            thread.join()

    def _run(
        self, task: Task, kind: str, result: str, work: Callable[[], None], undo: Callable[[], object] | None
    ) -> None:
        time.sleep(self.seconds)
        if kind in self._gates:
            self._gates[kind].wait()
        try:
            if result.startswith("WARNINGS"):
                task.log.append("WARN: something is deprecated")
            elif result != "OK":
                raise RuntimeError(result)
            if isinstance(said := work(), str):  # a failure that Proxmox only logs
                task.log.append(said)
        except Exception as error:  # a test's callback too: the client then shows what went wrong
            result = str(error) or repr(error)
            task.log += getattr(error, "log", "").splitlines()
            if undo:
                undo()
        task.log.append(f"TASK {result}" if result.startswith(("OK", "WARNINGS")) else f"TASK ERROR: {result}")
        task.result = result
