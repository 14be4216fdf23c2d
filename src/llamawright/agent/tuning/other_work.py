"""Comparing set-ups on the built-in workloads that the owner did not name."""

from functools import cache

from ..measure.profiles import profile
from ..measure.work import Work
from ..store.records import Values
from .comparison import Comparison, TrialRunner
from .parts import Parts
from .situation import Situation

CONTEXTS = {"parsing": 256, "chat": 512, "long-context": 2560}  # tokens that a request needs
PROMPT_SHARES = {"parsing": 0.2, "chat": 0.05, "long-context": 0.8}  # roughly, of its time
CLEAR_GAIN = 1.15


def comparison_on(
    name: str, runner: TrialRunner, label: str, sides: tuple[Values, Values], fresh: bool = False
) -> Comparison | None:
    """Return None if the server's context cannot hold that work."""
    if _context_of(runner.situation(sides[0])) < CONTEXTS[name]:
        return None
    work = _work(name)
    parts = Parts.of(work)
    requests = parts.fresh if fresh else parts.searched
    # Only parsing has a form that lessons could teach.
    return Comparison(f"{label}, on {name}", *sides, work, requests, teaches=name == "parsing")


@cache
def _work(name: str) -> Work:
    """It warms up on a short request, since a long one would double the round."""
    work = profile(name)
    first_lesson = Parts.of(work).teaching.start
    questions = work.questions[:first_lesson] + profile("parsing").questions[first_lesson:]
    return Work(name, questions)


def _context_of(now: Situation) -> int:
    """Return the tokens that one request may have."""
    context = now.settings.context or now.shape.trained_context
    is_divided = now.is_ik or not now.settings.unified_kv
    return context // (now.settings.parallel or 1) if is_divided else context
