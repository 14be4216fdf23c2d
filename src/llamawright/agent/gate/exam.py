"""Whether a candidate is right: it is held to whatever the incumbent passes."""

import time
from collections.abc import Callable

from ..errors import Wrong
from ..measure.checks import KNOWN_ANSWERS, TOOL_CALL, USERS, VISION, Check
from ..measure.client import Client
from ..progress import Reporter
from ..sizing.room import shapes_of
from ..state import Generation

Faults = dict[Check, str]
OWN_TEMPLATE_FLAGS = {"--chat-template", "--chat-template-file"}


class Exam:
    """Running the checks and judging them are apart, since the incumbent may be stopped between."""

    def __init__(
        self,
        checks: list[Check],
        candidate: Generation,
        reporter: Reporter,
        warn: Callable[[str], None],
    ) -> None:
        self._checks = checks
        self._candidate = candidate
        self._reporter = reporter
        self._warn = warn
        self._unjudged: Faults = {}
        self._passed_kinds: set[str] = set()

    def run(self, client: Client) -> None:
        began = time.monotonic()
        for done, check in enumerate(self._checks):
            self._reporter.progress("checking answers", done, len(self._checks))
            if fault := check.fault(client):
                self._unjudged[check] = fault
            else:
                self._candidate.checks_passed.append(check.name)
                self._passed_kinds.add(check.kind)
        self._candidate.exam_seconds = time.monotonic() - began

    def judge(self, incumbent: Generation | None, in_service: Client | None) -> None:
        """Raise `Wrong` if the candidate fails where the incumbent passes. A fault counts once."""
        faults = self._unjudged
        self._unjudged = {}
        if incumbent and (lost := self._regressions(faults, incumbent, in_service)):
            raise _wrong(lost)
        for check, fault in faults.items():
            if check.kind in (USERS, VISION):
                self._warn(f"No build has passed {check.name}: {fault}.")
        if self._knows_nothing and any(check.kind == KNOWN_ANSWERS for check in faults):
            self._warn(
                "The model gets no known answer right, "
                "so later builds cannot be checked for nonsense."
            )

    def _regressions(
        self, faults: Faults, incumbent: Generation, in_service: Client | None
    ) -> Faults:
        """Return the faults that count against the candidate, and warn of those excused."""
        is_another_model = incumbent.model.identity != self._candidate.model.identity
        # Another model may be weaker by choice, but not senseless, nor wrong where the user cares.
        binding_on_any_model = (USERS, KNOWN_ANSWERS) if self._knows_nothing else (USERS,)
        lost = {}
        for check, fault in faults.items():
            if not _passes(incumbent, in_service, check):
                continue
            if is_another_model and check.kind not in binding_on_any_model:
                self._warn(
                    f"The new model fails a check that the old one passed ({check.name}): {fault}."
                )
            elif check.kind == TOOL_CALL and self._is_not_made_for_tools():
                self._warn(
                    "This build makes no tool calls. "
                    "The old one improvised them: the model's template has none."
                )
            else:
                lost[check] = fault
        return lost

    @property
    def _knows_nothing(self) -> bool:
        return KNOWN_ANSWERS not in self._passed_kinds

    def _is_not_made_for_tools(self) -> bool:
        if OWN_TEMPLATE_FLAGS & set(self._candidate.arguments):
            return False
        shapes = shapes_of({"model": self._candidate.model})
        return shapes is not None and shapes["model"].lacks_tools


def _passes(incumbent: Generation, in_service: Client | None, check: Check) -> bool:
    """Ask the incumbent. If it errs, which must not excuse the candidate, its record decides."""
    live = check.answers_rightly(in_service) if in_service else None
    if live is None:
        return check.name in incumbent.checks_passed
    return live


def _wrong(lost: Faults) -> Wrong:
    kinds = {check.kind for check in lost}
    fix = ""
    if not kinds & {USERS, KNOWN_ANSWERS}:
        fix = f"If you can do without that, set `gate.skip: [{', '.join(sorted(kinds))}]`."
    shareable = _describe({check: fault for check, fault in lost.items() if check.kind != USERS})
    if USERS in kinds:
        shareable += "\n(and a private check)"
    return Wrong(_describe(lost), fix, shareable)


def _describe(lost: Faults) -> str:
    lines = [f"{check.name}: {fault}" for check, fault in lost.items()]
    return "\n".join(["The candidate is wrong where the incumbent is right.", *lines])
