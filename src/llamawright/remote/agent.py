"""A conversation with the agent, which is sent along unless the very same one is installed."""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from llamawright.agent.errors import Failure, restore_failure
from llamawright.agent.notify.hints import typed_program
from llamawright.agent.operations.operation import Change, Operation, Planned, Query, Result
from llamawright.agent.progress import Reporter
from llamawright.agent.spec.request import Request, Setup, Verb
from llamawright.agent.store import codec
from llamawright.agent.system import debug_log
from llamawright.agent.system.debug_log import log
from llamawright.agent.system.files import last_lines
from llamawright.remote.runner import ConnectionLost
from llamawright.remote.shell import Shell
from llamawright.remote.zipapp import BOOTSTRAP, agent_digest, zipapp_asked_for

NOT_FOUND = 127


class NoPython(Failure):
    """The agent cannot start on the host."""


class Agent:
    def __init__(
        self,
        shell: Shell,
        setup: Setup,
        reporter: Reporter,
        provisioning: bool,
        installed: str = "",
    ) -> None:
        self.setup = setup
        self._reporter = reporter
        self._provisioning = provisioning
        as_root = setup.scope == "system"
        python = shell.runner.python(as_root)
        bootstrap = [python, "-I", "-B", "-c", BOOTSTRAP, installed, agent_digest()]
        self._process = shell.start(bootstrap, as_root)
        zipapp = zipapp_asked_for(self._process.read_line)
        self.was_sent = zipapp is not None  # so the host's own may be of an earlier release
        if zipapp:
            self._send([b"%d\n" % len(zipapp), zipapp])

    def ask(self, query: Query[Result], data: Iterable[bytes] = ()) -> Result:
        """Ask a question. `data` is sent after it, for a query that reads more."""
        return codec.decode(query.result_type(), self._call("ask", query, data))

    def pending(self, change: Change[Any]) -> list[Planned]:
        """List what the change would do."""
        return codec.decode(list[Planned], self._call("look", change))

    def apply(self, change: Change[Result]) -> Result:
        return codec.decode(change.result_type(), self._call("apply", change))

    def stream(self, query: Query[Result], on_note: Callable[[str], None]) -> Result:
        """Ask a question whose answer comes in notes, as a log's lines do."""
        return codec.decode(query.result_type(), self._call("ask", query, on_note=on_note))

    def close(self) -> None:
        self._process.abandon()

    def _call(
        self,
        verb: Verb,
        operation: Operation[Any],
        data: Iterable[bytes] = (),
        on_note: Callable[[str], None] | None = None,
    ) -> Any:
        request = Request(
            verb=verb,
            operation=type(operation).__name__,
            arguments=codec.plain(operation),
            setup=self.setup,
            provisioning=self._provisioning and verb != "ask",
            debug=debug_log.is_relayed(),
            program=typed_program(),
        )
        log.debug("%s: %s %s", self.setup.spec.name, verb, request.operation)
        self._send([codec.dumps(request).encode() + b"\n"])
        self._send(data)
        return self._result(on_note or self._reporter.note)

    def _result(self, on_note: Callable[[str], None]) -> Any:
        """Pass on the agent's events until its result comes."""
        while line := self._process.read_line():
            match _event(line):
                case {"event": "result", "value": value}:
                    return value
                case {"event": "failure", "failure": record}:
                    raise restore_failure(record)
                case {"event": "note", "text": text}:
                    on_note(text)
                case {"event": "warning", "text": text}:
                    self._reporter.warn(text)
                case {"event": "progress"} as step:
                    self._reporter.progress(
                        step["label"], step["done"], step["total"], step["unit"]
                    )
                case {"event": "debug", "text": text}:
                    log.debug("%s: %s", self.setup.spec.name, text)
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
            return NoPython("The host has no python3.", "Install Python 3.10 or newer there.")
        if errors.strip():
            return Failure(f"The agent cannot run on the host: {last_lines(errors, 3)}")
        fix = "Run this again; a job that had started goes on."
        return ConnectionLost("The connection to the host was lost.", fix)


def _event(line: bytes) -> Any:
    with suppress(ValueError):  # a login script's chatter
        return json.loads(line)
    return None
