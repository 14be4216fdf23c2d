"""What a message says, whichever way it is sent."""

from dataclasses import dataclass
from typing import Any

from ..spec.request import USUAL_PROGRAM
from ..store import codec
from ..store.history import Outcome, Run
from .hints import completed

ADD_A_NOTIFIER = "Add a `notify` block to the host file, and run `llamawright provision`."
GOOD_NEWS = ("promoted", "unchanged")
IN_A_TITLE = {"promoted": "succeeded", "unchanged": "changed nothing"}


@dataclass(frozen=True)
class Message:
    host: str
    verdict: str
    title: str
    text: str
    run: dict[str, Any]  # as `history --json` has it

    @property
    def is_good(self) -> bool:
        return self.verdict in GOOD_NEWS

    @property
    def whole(self) -> str:
        return f"{self.title}\n{self.text}" if self.text else self.title


@dataclass(frozen=True)
class Delivery:
    """What became of a test message. It has no URL or command, since those may be secret."""

    type: str
    sent: bool
    error: str = ""
    fix: str = ""


def message_of(host: str, run: Run, program: str = USUAL_PROGRAM) -> Message:
    verdict = run.worst.verdict if run.outcomes else "unchanged"
    if run.headline:
        subject = run.headline
        lines = [line for outcome in run.outcomes for line in _in_brief(outcome)]
    else:
        subject = f"{run.action} {IN_A_TITLE.get(verdict, verdict)}"
        if verdict == "rolled back":
            subject = f"`{run.worst.server}` was rolled back"
        lines = [f"Why: {'; '.join(run.reasons)}"]
        lines += [line for outcome in run.outcomes for line in _in_full(outcome)]
    text = completed("\n".join(line for line in lines if line), program, host)
    return Message(host, verdict, _valid(f"{host}: {subject}"), _valid(text), codec.plain(run))


def _in_brief(outcome: Outcome) -> list[str]:
    return [outcome.cause, *outcome.warnings, _fix(outcome)]


def _in_full(outcome: Outcome) -> list[str]:
    heading = f"{outcome.server}: {outcome.verdict}"
    if outcome.commit:
        heading += f" (commit {outcome.commit[:9]})"
    if outcome.verdict == "rolled back" and outcome.generation:
        heading += f" to version {outcome.generation}, {outcome.build} with {outcome.model}"
    downtime = f"downtime: {outcome.downtime:.1f} s"
    remarks = [*outcome.warnings, outcome.note_on_unbound]
    return [heading, outcome.cause, _fix(outcome), *_speeds(outcome), *remarks, downtime]


def _fix(outcome: Outcome) -> str:
    return f"Fix: {outcome.fix}" if outcome.fix else ""


def _speeds(outcome: Outcome) -> list[str]:
    lines = []
    for phase, speed in outcome.speeds.items():
        line = f"{phase}: {speed:.1f} tokens/s"
        if phase in outcome.ratios:
            line += f", {outcome.ratios[phase]} of the old version's"
        if outcome.busy:
            line += " (measured on a busy machine)"
        lines.append(line)
    return lines


def _valid(text: str) -> str:
    """Replace what UTF-8 cannot hold, such as the stray bytes of a file's name."""
    return text.encode(errors="replace").decode()
