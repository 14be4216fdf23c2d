"""All that the gate asks of a candidate but its speed."""

import math
import time
from contextlib import suppress

from ..engines.flags import settings_of
from ..errors import Wrong
from ..host import Host
from ..measure.client import MALFORMED, BadAnswer, Client, NoAnswer
from ..servers.state import state_of
from ..store import slot_files
from ..store.history import Outcome
from ..store.state import Generation
from .checks import divergence
from .checks.client import CheckClient
from .checks.divergence import BOUNDS, PROBABILITIES, Reading
from .exam import Exam, checks_for, require_an_answer
from .policy import Policy

SHARE_FOR_THE_COMPARISON = 0.2  # of `gate.check_limit`, at most
NO_CHAT_PAGE_FLAGS = {"--no-webui", "--no-ui"}


class Answers:
    """They are taken from the candidate while it runs, and judged once the incumbent does."""

    def __init__(
        self,
        host: Host,
        candidate: Generation,
        incumbent: Generation | None,
        policy: Policy,
        outcome: Outcome,
    ) -> None:
        self._host = host
        self._candidate = candidate
        self._incumbent = incumbent
        self._policy = policy
        self._outcome = outcome
        self._limits = host.spec.gate
        in_effect = settings_of(candidate.settings, candidate.arguments)
        slot_folder = slot_files.folder_of(host.layout, candidate)
        self._checks = checks_for(self._limits, outcome.server, in_effect, slot_folder)
        self._exam: Exam | None = None
        self._reading: Reading | None = None
        self._was_read = False

    def take(self, client: Client) -> None:
        began = time.monotonic()
        # Beside a running incumbent, time keeps nobody waiting.
        has_time = self._policy.is_strict and state_of(self._host, self._outcome.server).runs
        seconds = math.inf if has_time else self._limits.check_limit
        check_client = CheckClient(client, seconds)
        if self._is_comparable:  # first, so that the checks get whatever time it leaves
            self._host.reporter.progress("reading its probabilities")
            self._was_read = True
            with suppress(BadAnswer, *MALFORMED):
                hurried = CheckClient(client, seconds * SHARE_FOR_THE_COMPARISON)
                self._reading = divergence.read(hurried)
        self._exam = Exam(self._checks, self._candidate, self._policy, self._host, self._warn)
        self._exam.run(check_client, owed=[] if self._policy.may_be_weaker else self._passed)
        self._candidate.exam_seconds = time.monotonic() - began
        self._warn_of_a_missing_chat_page(client)

    def take_one(self, client: Client) -> None:
        """Ask the first question that the incumbent got right."""
        first = [check for check in self._checks if check.name in self._passed][:1]
        if not first:
            client.prove()
        self._exam = Exam(first, self._candidate, self._policy, self._host, self._warn)
        self._exam.run(CheckClient(client))

    def judge(self, in_service: Client | None) -> None:
        """Raise `Wrong` if they are worse than the incumbent's. They count once."""
        exam, self._exam = self._exam, None
        if exam is None:
            return
        self._outcome.unbound = exam.judge(self._incumbent, in_service)
        if self._was_read and not (in_service and self._compare_with(in_service)):
            self._outcome.unbound.append(PROBABILITIES)
        if self._outcome.unbound:
            self._host.reporter.note(self._outcome.note_on_unbound)

    @property
    def _passed(self) -> list[str]:
        return self._incumbent.checks_passed if self._incumbent else []

    @property
    def _is_comparable(self) -> bool:
        if self._incumbent is None or PROBABILITIES in self._limits.skip:
            return False
        same_kind = self._incumbent.settings.kind == self._candidate.settings.kind
        return same_kind and not self._policy.has_another_model

    def _compare_with(self, in_service: Client) -> bool:
        """Hold the candidate to the incumbent's probabilities. False if that gives none."""
        self._host.reporter.progress("reading the old version's probabilities")
        try:
            of_incumbent = divergence.read(CheckClient(in_service), like=self._reading)
            distance = of_incumbent.distance_to(self._reading) if self._reading else None
        except (BadAnswer, NoAnswer, *MALFORMED):
            if self._policy.is_strict:
                require_an_answer(in_service)
            return False
        self._outcome.divergence = distance
        bound = self._limits.max_divergence
        if bound is None:
            bound = BOUNDS[of_incumbent.kind]
        if distance is None:
            self._object(
                "The new version reports no probabilities, where the old one does.",
                f"If you can do without the comparison, set `gate.skip: [{PROBABILITIES}]`.",
            )
        elif not distance <= bound:
            self._object(
                "The new version computes the same model differently from the old one: "
                f"{of_incumbent.describe(distance)}, where {bound} is allowed.",
                "If upstream meant that, as when it corrects a model, raise `gate.max_divergence`.",
            )
        return True

    def _object(self, cause: str, fix: str) -> None:
        if self._policy.is_strict:
            raise Wrong(cause, fix, shareable=cause)
        self._warn(cause)

    def _warn_of_a_missing_chat_page(self, client: Client) -> None:
        """llama.cpp builds on when it cannot download the page."""
        was_asked_for = self._candidate.build.cmake.get("LLAMA_USE_PREBUILT_UI") == "ON"
        is_turned_off = NO_CHAT_PAGE_FLAGS & set(self._candidate.arguments)
        if was_asked_for and not is_turned_off and not client.has_a_chat_page():
            self._warn(
                "This build has no chat page, which could not be downloaded while it compiled. "
                "The API works, and the next build will try again."
            )

    def _warn(self, text: str) -> None:
        if text not in self._outcome.warnings:
            self._outcome.warnings.append(text)
            self._host.reporter.warn(text)
