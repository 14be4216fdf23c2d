"""A conversation with the agent, which is sent along unless the very same one is installed."""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, TypeVar

from llamawright.agent import codec
from llamawright.agent.errors import Failure, restore_failure
from llamawright.agent.progress import Reporter
from llamawright.agent.request import Arguments, Request, Setup
from llamawright.agent.system.files import last_lines
from llamawright.remote.runner import ConnectionLost
from llamawright.remote.shell import Shell
from llamawright.remote.zipapp import ALREADY_THERE, BOOTSTRAP, SEND_IT, agent_digest, agent_zipapp

T = TypeVar("T")

NOT_FOUND = 127
NONE = Arguments()


class Agent:
    def __init__(self, shell: Shell, setup: Setup, reporter: Reporter, provisioning: bool, installed: str = "") -> None:
        self.setup = setup
        self._reporter = reporter
        self._provisioning = provisioning
        as_root = setup.scope == "system"
        self._process = shell.start(
            [shell.runner.python(as_root), "-I", "-B", "-c", BOOTSTRAP, installed, agent_digest()], as_root
        )
        if not installed or not self._is_already_there():
            self._send([b"%d\n" % len(agent_zipapp()), agent_zipapp()])

    def ask(self, subject: str, returns: type[T], arguments: Arguments = NONE, data: Iterable[bytes] = ()) -> T:
        return codec.decode(returns, self._call(Request("ask", subject, self.setup, arguments), data))

    def pending(self, subject: str, arguments: Arguments = NONE) -> list[str]:
        return list(self._call(Request("look", subject, self.setup, arguments, self._provisioning)))

    def apply(self, subject: str, arguments: Arguments = NONE) -> Any:
        return self._call(Request("apply", subject, self.setup, arguments, self._provisioning))

    def read_log(self, arguments: Arguments, on_line: Callable[[str], None]) -> None:
        self._call(Request("ask", "logs", self.setup, arguments), on_note=on_line)

    def close(self) -> None:
        self._process.abandon()

    def _is_already_there(self) -> bool:
        lines = iter(self._process.read_line, b"")  # a login script may chatter first
        answers = (
            line.rstrip() for line in lines if line.rstrip().endswith((SEND_IT.encode(), ALREADY_THERE.encode()))
        )
        return next(answers, b"").endswith(ALREADY_THERE.encode())

    def _call(self, request: Request, data: Iterable[bytes] = (), on_note: Callable[[str], None] | None = None) -> Any:
        self._send([codec.dumps(request).encode() + b"\n"])
        self._send(data)
        while line := self._process.read_line():
            match _event(line):
                case {"event": "result", "value": value}:
                    return value
                case {"event": "failure", "failure": record}:
                    raise restore_failure(record)
                case {"event": "note", "text": text}:
                    (on_note or self._reporter.note)(text)
                case {"event": "warning", "text": text}:
                    self._reporter.warn(text)
                case {"event": "progress", "label": label, "done": done, "total": total, "unit": unit}:
                    self._reporter.progress(label, done, total, unit)
        raise self._why_it_ended()

    def _send(self, chunks: Iterable[bytes]) -> None:
        for chunk in chunks:
            try:
                self._process.send(chunk)
            except (OSError, EOFError):
                return  # its last words say why

    def _why_it_ended(self) -> Failure:
        status, errors = self._process.finish()
        if status == NOT_FOUND or "python3: command not found" in errors:
            return Failure("The host has no python3.", "Install Python 3.10 or newer there.")
        if errors.strip():
            return Failure(f"The agent cannot run on the host: {last_lines(errors, 3)}")
        return ConnectionLost("The connection to the host was lost.", "Run this again; a job that had started goes on.")


def _event(line: bytes) -> Any:
    with suppress(ValueError):  # a login script's chatter
        return json.loads(line)
    return None
