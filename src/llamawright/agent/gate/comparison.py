"""Holding a candidate to the incumbent's own numbers, where both run the same model."""

from contextlib import suppress

from ..errors import Wrong
from ..measure.client import MALFORMED, BadAnswer, Client, NoAnswer
from .checks import divergence
from .checks.client import Examinee
from .checks.divergence import BOUNDS, Reading


class Comparison:
    """The two readings are taken apart, since the incumbent may be stopped between."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._of_candidate: Reading | None = None

    def run(self, client: Client) -> None:
        with suppress(BadAnswer, *MALFORMED):
            self._of_candidate = divergence.read(Examinee(client, self._seconds))

    def distance(self, in_service: Client | None) -> float | None:
        """Return how far the candidate is from the incumbent, or None if either does not say."""
        if self._of_candidate and in_service:
            with suppress(BadAnswer, NoAnswer, *MALFORMED):
                examinee = Examinee(in_service, self._seconds)
                of_incumbent = divergence.read(examinee, like=self._of_candidate)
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
