"""Whether a candidate is right: it is held to whatever the incumbent passes."""

import time
from collections.abc import Callable

from ..errors import Wrong
from ..measure.checks import KNOWN_ANSWERS, TOOL_CALL, USERS, VISION, Check
from ..measure.client import Client
from ..progress import Reporter
from ..sizing.room import shapes_of
from ..state import Generation


class Exam:
    def __init__(self, checks: list[Check], candidate: Generation, reporter: Reporter) -> None:
        self._checks = checks
        self._candidate = candidate
        self._reporter = reporter
        self._faults: dict[Check, str] = {}

    def sit(self, client: Client) -> None:
        began = time.monotonic()
        for done, check in enumerate(self._checks):
            self._reporter.progress("checking answers", done, len(self._checks))
            if fault := check.fault(client):
                self._faults[check] = fault
            else:
                self._candidate.checks_passed.append(check.name)
        self._candidate.exam_seconds = time.monotonic() - began

    def mark(self, incumbent: Generation | None, in_service: Client | None, warn: Callable[[str], None]) -> None:
        """Apart from sitting it, since the incumbent may be stopped until then. Each fault is marked once."""
        faults, self._faults = self._faults, {}
        lost = {check: fault for check, fault in faults.items() if incumbent and _passes(incumbent, in_service, check)}
        knows_nothing = not any(name.startswith(KNOWN_ANSWERS) for name in self._candidate.checks_passed)
        if incumbent and incumbent.model.identity != self._candidate.model.identity:
            # Another model may be weaker by choice, but not senseless, nor wrong where the user cares.
            binding = (USERS, KNOWN_ANSWERS) if knows_nothing else (USERS,)
            for check in [check for check in lost if check.kind not in binding]:
                warn(f"The new model fails a check that the old one passed ({check.name}): {lost.pop(check)}.")
        for check in [check for check in lost if check.kind == TOOL_CALL and self._is_not_made_for_tools()]:
            del lost[check]
            warn("This build makes no tool calls. The old one improvised them: the model's template has none.")
        if lost:
            lines = [f"{check.name}: {fault}" for check, fault in lost.items()]
            spared = sorted({check.kind for check in lost} - {USERS, KNOWN_ANSWERS})
            can_do_without = all(check.kind in spared for check in lost)
            fix = f"If you can do without that, set `gate.skip: [{', '.join(spared)}]`." * can_do_without
            raise Wrong("\n".join(["The candidate is wrong where the incumbent is right.", *lines]), fix)
        for check in (check for check in faults if check.kind in (USERS, VISION)):
            warn(f"No build has passed {check.name}: {faults[check]}.")
        if knows_nothing and any(check.kind == KNOWN_ANSWERS for check in faults):
            warn("The model gets no known answer right, so later builds cannot be checked for nonsense.")

    def _is_not_made_for_tools(self) -> bool:
        shapes = shapes_of({"model": self._candidate.model})
        has_own_template = {"--chat-template", "--chat-template-file"} & set(self._candidate.arguments)
        return shapes is not None and shapes["model"].lacks_tools and not has_own_template


def _passes(incumbent: Generation, in_service: Client | None, check: Check) -> bool:
    """An error may be a passing one, which must not excuse the candidate; then the record decides."""
    live = check.answers_rightly(in_service) if in_service else None
    return check.name in incumbent.checks_passed if live is None else live
