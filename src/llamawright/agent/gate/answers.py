"""All that the gate asks of a candidate but its speed."""

import time
from contextlib import suppress

from ..engines.flags import settings_of
from ..errors import Wrong
from ..host import Host
from ..measure.client import MALFORMED, BadAnswer, Client, NoAnswer
from ..store.history import Outcome
from ..store.state import Generation
from .checks import divergence
from .checks.client import CheckClient
from .checks.divergence import BOUNDS, PROBABILITIES, Reading
from .exam import Exam, checks_for
from .policy import Policy

SHARE_FOR_THE_COMPARISON = 0.2  # of `gate.check_limit`, at most
NO_CHAT_PAGE_FLAGS = {"--no-webui", "--no-ui"}


class Comparison:
    """The two readings are taken apart, since the incumbent may be stopped between."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._of_candidate: Reading | None = None

    def run(self, client: Client) -> None:
        with suppress(BadAnswer, *MALFORMED):
            self._of_candidate = divergence.read(CheckClient(client, self._seconds))

    def distance(self, in_service: Client | None) -> float | None:
        """Return how far the candidate is from the incumbent, or None if either does not say."""
        if self._of_candidate and in_service:
            with suppress(BadAnswer, NoAnswer, *MALFORMED):
                check_client = CheckClient(in_service, self._seconds)
                of_incumbent = divergence.read(check_client, like=self._of_candidate)
                return of_incumbent.distance_to(self._of_candidate)
        return None

    def objection(self, distance: float, bound: float | None) -> Wrong | None:
        assert self._of_candidate
        if bound is None:
            bound = BOUNDS[self._of_candidate.kind]
        if distance <= bound:
            return None
        cause = (
            "The candidate computes the same model differently from the incumbent: "
            f"{self._of_candidate.describe(distance)}, where {bound} is allowed."
        )
        fix = "If upstream meant that, as when it corrects a model, raise `gate.max_divergence`."
        return Wrong(cause, fix, shareable=cause)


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
        self._checks = checks_for(self._limits, outcome.server, in_effect)
        self._exam: Exam | None = None
        self._comparison: Comparison | None = None

    def take(self, client: Client) -> None:
        began = time.monotonic()
        check_client = CheckClient(client, self._limits.check_limit)
        if self._is_comparable:  # first, so that the checks get whatever time it leaves
            self._host.reporter.progress("reading its probabilities")
            self._comparison = Comparison(self._limits.check_limit * SHARE_FOR_THE_COMPARISON)
            self._comparison.run(client)
        self._exam = Exam(self._checks, self._candidate, self._policy, self._host, self._warn)
        self._exam.run(check_client)
        self._candidate.exam_seconds = time.monotonic() - began
        self._warn_of_a_missing_chat_page(client)

    def take_one(self, client: Client) -> None:
        """Ask the first question that the incumbent got right."""
        passed = self._incumbent.checks_passed if self._incumbent else []
        first = [check for check in self._checks if check.name in passed][:1]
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
        if self._comparison:
            self._compare(self._comparison, in_service)
        if self._outcome.unbound:
            self._host.reporter.note(self._outcome.note_on_unbound)

    @property
    def _is_comparable(self) -> bool:
        if self._incumbent is None or PROBABILITIES in self._limits.skip:
            return False
        same_kind = self._incumbent.settings.kind == self._candidate.settings.kind
        return same_kind and self._incumbent.model.identity == self._candidate.model.identity

    def _compare(self, comparison: Comparison, in_service: Client | None) -> None:
        """A distance that the owner's own change has made is theirs to accept."""
        assert self._incumbent
        self._host.reporter.progress("reading the incumbent's probabilities")
        distance = comparison.distance(in_service)
        self._outcome.divergence = distance
        if distance is None:
            self._outcome.unbound.append(PROBABILITIES)
        elif objection := comparison.objection(distance, self._limits.max_divergence):
            if self._policy.races:
                raise objection
            self._warn(objection.cause)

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
