"""Running one round on real servers: side by side if both fit, and else one after the other.

Each round starts new processes, because a server answers from its caches what it has seen before.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from ..errors import Failure, NotAccepted
from ..gate.trial import verdict_on_silence
from ..measure.client import BadAnswer, NoAnswer
from ..measure.stopwatch import Endpoint, TooSlow
from ..measure.work import Question, Timing, shared_out
from ..servers.transitions import NotReady
from ..store.programs import TRIALS
from ..store.records import TrialRun
from .comparison import Runs
from .gaps import Gaps, NoGap
from .parts import CHALLENGER, REFERENCE, Batch, Round
from .trials import Trial, Trials

# A challenger is given up at a request that takes this much longer than on the reference.
TIMES_AS_LONG = 5
LEEWAY = 10  # seconds


class RealRound:
    def __init__(self, trials: Trials, round: Round, is_enough: Callable[[Runs], bool]) -> None:
        self.runs = (TrialRun({}, 0), TrialRun({}, 0))
        self._trials = trials
        self._round = round
        self._is_enough = is_enough
        self._side = REFERENCE  # the one at work, and so to blame
        self._has_seen_requests = False

    def run(self) -> None:
        """Fill in `runs`, which hold what was timed however this ends."""
        round = self._round
        began = time.monotonic()
        order = (CHALLENGER, REFERENCE) if round.number % 2 else (REFERENCE, CHALLENGER)
        together = self._trials.setups.can_run_together(*round.sides)
        try:
            with self.blaming(self._side):
                for sides in [order] if together else [(side,) for side in order]:
                    self._run_together(sides)
        finally:
            seconds = (time.monotonic() - began) / 2
            self.runs = (
                replace(self.runs[0], seconds=seconds),
                replace(self.runs[1], seconds=seconds),
            )

    @property
    def has_a_sample(self) -> bool:
        both = self.runs[0].timings.keys() & self.runs[1].timings.keys()
        return any(str(batch[0]) in both for batch in self._round.timed)

    @contextmanager
    def blaming(self, side: int) -> Iterator[None]:
        """Lay a failure on the side that was last at work, which at first is `side`."""
        self._side = side
        try:
            yield
        except (NotReady, NoGap):  # the first is an incumbent that did not come back
            raise
        except Failure as failure:
            self.blame(self._side, failure)

    def blame(self, side: int, failure: Failure) -> None:
        cause = failure.cause
        if self._has_seen_requests:  # a fault is kept and sent on, so leave out the server's log
            cause = cause.partition("\n")[0]
        was_refused = isinstance(failure, NotAccepted)
        fault = cause if was_refused else f"{cause} {failure.fix}".strip()
        failed = TrialRun({}, 0, fault, was_refused)
        self.runs = (self.runs[0], failed) if side == CHALLENGER else (failed, self.runs[1])

    def _run_together(self, sides: Sequence[int]) -> None:
        round = self._round
        with ExitStack() as running:
            trials = {}
            for self._side, service in zip(sides, TRIALS, strict=False):
                started = self._trials.started(round.sides[self._side], service)
                trials[self._side] = trial = running.enter_context(started)
                trial.client.anchor_slots()  # as the watch does for a server in service
            self._has_seen_requests = True
            gaps = self._trials.gaps(*trials.values())
            for place, batch in enumerate((*round.lessons, *round.timed)):
                self._trials.host.reporter.progress(f"{round.label}, round {round.number + 1}")
                # Who goes first alternates, so that a drift in the machine favours neither.
                for self._side in sides[::-1] if place % 2 else sides:
                    if round.is_needed(self._side, batch, self.runs[self._side].timings):
                        self._ask(trials[self._side], batch, gaps)
                if self._is_enough(self.runs):
                    break

    def _ask(self, trial: Trial, batch: Batch, gaps: Gaps) -> None:
        """A sample that is spoilt is left out, and with it the other side's."""
        work = self._round.work
        questions = [work.shortened(work.questions[index]) for index in batch]
        with asking(self._trials, trial, questions[0]), gaps.timing() as stopwatch:
            endpoint = replace(Endpoint.of(trial.client), clock=stopwatch)
            timings = endpoint.time_together(questions, self._patience(batch))
        if not stopwatch.is_spoilt:
            named = zip(map(str, batch), shared_out(timings), strict=True)
            self.runs[self._side].timings.update(named)

    def _patience(self, batch: Batch) -> float:
        rival: Timing | None = self.runs[REFERENCE].timings.get(str(batch[0]))
        if self._side == REFERENCE or rival is None:
            return math.inf
        return TIMES_AS_LONG * len(batch) * rival.total + LEEWAY


@contextmanager
def asking(trials: Trials, trial: Trial, question: Question) -> Iterator[None]:
    """A refusal may quote the request, so it is shown to whoever asked, and is not kept."""
    try:
        yield
    except TooSlow:
        raise Failure(f"one request took over {TIMES_AS_LONG} times as long.") from None
    except NoAnswer as silence:  # or the other trial might be blamed
        raise verdict_on_silence(trials.host, trial.service, silence) from None
    except BadAnswer as error:
        if trials.is_attended:
            trials.host.reporter.warn(f"Request {question.line} of the workload: {error.cause}")
        raise Failure(f"it refused request {question.line} of the workload.") from None
