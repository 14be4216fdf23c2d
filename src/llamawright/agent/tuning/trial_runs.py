"""Timing one set-up: a server on trial, one request to warm it, then the ones that count.

Each starts a new process, because a server answers from its caches what it has seen before. Only
another length of draft is tried on the same one.
"""

import json
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from ..errors import BadInput, Failure, NotAccepted, Unfit
from ..gate.checks import divergence
from ..gate.checks.client import CheckClient
from ..gate.checks.divergence import Reading
from ..generations import overlay
from ..generations.candidate import Wanted
from ..measure.client import BadAnswer, Client
from ..measure.stopwatch import Endpoint, TooSlow
from ..measure.work import Question, Timing, Work, shared_out
from ..servers.transitions import NotReady
from ..store.codec import fingerprint
from ..store.records import Journal, TrialRun, Values, applied
from ..system.files import replace_private_file
from . import comparing, idle_period
from .comparison import Entry
from .idle_period import IdlePeriod
from .parts import Parts
from .setups import Setups
from .situation import Situation
from .trials import Trials

CONTEXT_WORDS = 200
LEEWAY = 5  # seconds that one request may take beyond its rival's whole trial run

Timings = dict[str, Timing]  # by the request's index


class TrialRuns:
    """Runs the search's trial runs on real servers, and keeps them in the journal.

    In a `spell`, whatever would disturb a trial run pauses the search.
    """

    def __init__(
        self,
        base: Wanted,
        work: Work,
        journal: Journal,
        lossy: bool = False,
        other_models: tuple[str, ...] = (),
        may_stop: bool = False,
        idle_period: IdlePeriod | None = None,
    ) -> None:
        self.host = base.host
        self.base = base
        self.work = work
        self.journal = journal
        self.setups = Setups(base, work, journal)
        self.trials = Trials(self.setups, may_stop, idle_period)
        self.passing_fault: Failure | None = None  # such as a source that was out of reach
        self._lossy = lossy
        self._other_models = other_models
        self._idle_period = idle_period
        self._readings: dict[str, Reading] = {}
        self._teaching = [work.questions[index] for index in Parts.of(work).teaching]
        name = fingerprint(self._teaching, self.setups.incumbent.model.identity)
        self._corpus = self.host.layout.corpora / f"{name}.json"

    def situation(self, values: Values) -> Situation:
        return Situation(
            settings=self.setups.settings(values),
            engine=self.setups.wanted(values).engine,
            facts=self.host.facts,
            shape=self.setups.shape,
            lossy=self._lossy,
            other_models=self._other_models,
            at_once=self.work.at_once,
            corpus=str(self._corpus) if self._teaching and self._starts_often() else None,
            earlier=tuple(dict.fromkeys(values) | won for won in self._earlier_winners()),
            may_race_vulkan=self.host.may_race_vulkan(self.base.name),
        )

    def identity(self, values: Values) -> str:
        return self.setups.identity(values)

    def is_users(self, key: str) -> bool:
        if key == overlay.BACKEND:
            return not self.host.may_race_vulkan(self.base.name)
        # Only a door keeps ik_llama.cpp from applying one client's `logit_bias` to the next.
        if key == overlay.NAME and not self.base.settings.behind_door:
            return True
        return not overlay.is_unset(key, self.base.settings, self.base.engine)

    def obstacle(self, values: Values) -> str | None:
        if self._idle_period and self.setups.needs_an_unnamed_source(values):
            return "`engine.source` is set and `engine.other` is not, so nothing is fetched unasked"
        return "it would not fit in memory" if self.setups.is_too_large(values) else None

    def takes_a_turn(self, values: Values) -> bool:
        return self.setups.takes_a_turn(values)

    def downtime_left(self) -> float:
        return self.host.spec.gate.max_downtime - self.trials.turns.downtime

    def run(self, entry: Entry, rival: TrialRun | None = None) -> TrialRun:
        """Time a trial run, unless the journal has it. One far behind `rival` is given up."""
        key = fingerprint(entry.label, self.identity(entry.values), entry.block)
        if key not in self.journal.trial_runs:
            began = time.monotonic()
            built_before = self.setups.build_seconds
            trial_run = self._attempt(entry, rival)
            building = self.setups.build_seconds - built_before
            seconds = time.monotonic() - began - building
            self.journal.trial_runs[key] = replace(
                trial_run, seconds=seconds, idle_period=self.journal.idle_period
            )
            self.host.save()
        return self.journal.trial_runs[key]

    def divergence(self, reference: Values, other: Values) -> float:
        return self._reading_of(reference).distance_to(self._reading_of(other))

    def _starts_often(self) -> bool:
        """Only then does a corpus help. A tree that has seen a few answers does better alone."""
        return bool(self.base.settings.idle_unload) or self.host.spec.rebuild.often_off

    def _earlier_winners(self) -> Iterator[Values]:
        """Yield what kept generations were tuned to, such as values that have lapsed since."""
        state = self.host.state
        server = state.servers[self.base.name]
        for number in (self.setups.incumbent.id, *server.previous):
            tuning = state.generations[number].tuning
            if tuning and tuning.values and not any(map(self.is_users, tuning.values)):
                yield applied(tuning.values, {"suffix_corpus": None})

    def _reading_of(self, values: Values) -> Reading:
        """Read fixed text that follows the start of the work's first request."""
        identity = self.identity(values)
        if identity not in self._readings:
            request = " ".join(self.work.questions[0].text.split()[:CONTEXT_WORDS])
            with self.trials.started(values) as client:
                self.host.reporter.progress("measuring the cost in quality")
                self._readings[identity] = divergence.read(CheckClient(client), request=request)
        return self._readings[identity]

    def _attempt(self, entry: Entry, rival: TrialRun | None) -> TrialRun:
        """Return a trial run with its timings, or else with what went wrong."""
        has_seen_requests = False
        try:
            self._prepare(entry.values)
            has_seen_requests = self._corpus_is_due(entry.values)
            if has_seen_requests:
                self._teach(entry.values)
            reusing = self._can_reuse(entry, rival)
            with self.trials.started(entry.values, reusing) as client:
                has_seen_requests = True
                return TrialRun(self._answers(entry, client, rival, reusing), 0)
        except TooSlow:
            return TrialRun({}, 0, "one request took longer than a whole trial should")
        except NotReady:  # the incumbent did not come back
            raise
        except Failure as failure:
            cause = failure.cause
            if has_seen_requests:  # a fault is kept and sent on, so leave out the server's log
                cause = cause.partition("\n")[0]
            if isinstance(failure, NotAccepted):
                return TrialRun({}, 0, cause, was_refused=True)
            return TrialRun({}, 0, f"{cause} {failure.fix}".strip())

    def _prepare(self, values: Values) -> None:
        try:
            self.setups.on_trial(values)
        except Failure as failure:
            if not isinstance(failure, Unfit | BadInput):
                self.passing_fault = failure
            raise

    def _can_reuse(self, entry: Entry, rival: TrialRun | None) -> bool:
        """The rival must have read the same prompts, since the server may have them cached."""
        if rival is None or entry.work.at_once > 1 or not self.trials.can_reuse(entry.values):
            return False
        return all(str(index) in rival.timings for index in entry.block[1:])

    def _corpus_is_due(self, values: Values) -> bool:
        return values.get("suffix_corpus") == str(self._corpus) and not self._corpus.exists()

    def _teach(self, values: Values) -> None:
        """Make the corpus from the server's own answers, which are what it will have to guess."""
        answers = []
        untaught = applied(values, {"suffix_corpus": None})
        with (
            self.trials.started(untaught) as client,
            idle_period.kept(self.host, self._idle_period) as calm,
        ):
            for place, question in enumerate(self._teaching):
                self.host.reporter.progress("making a corpus", place, len(self._teaching))
                with calm.watching(), self._keeping_private(question):
                    answers.append(Endpoint.of(client).answer(self.work.shortened(question)))
        text = json.dumps(answers)
        replace_private_file(self._corpus, text, self.host.server_group)

    def _answers(
        self, entry: Entry, client: Client, rival: TrialRun | None, reusing: bool
    ) -> Timings:
        warm_up, *timed = entry.block
        size = entry.work.at_once
        batches = [timed[first : first + size] for first in range(0, len(timed), size)]
        warming = [warm_up] * min(size, client.slot_count()) if size > 1 else [warm_up]  # each slot
        drafts = self.trials.by_request(entry.values) if reusing else {}
        patience = rival.seconds + LEEWAY if rival else math.inf
        timings: Timings = {}
        client.anchor_slots()  # as the watch does for a server in service
        with idle_period.kept(self.host, self._idle_period) as calm:
            for batch in batches if reusing else [warming, *batches]:
                if not calm.comes():
                    break
                self.host.reporter.progress(entry.label, len(timings), len(timed))
                questions = [entry.work.shortened(entry.work.questions[at]) for at in batch]
                asked = [question.asked_with(**drafts) for question in questions]
                with calm.watching(), self._keeping_private(asked[0]):
                    together = Endpoint.of(client).time_together(asked, patience)
                if batch is warming or calm.was_disturbed:
                    continue
                timings |= zip(map(str, batch), shared_out(together), strict=True)
                if rival and reusing:
                    timings = comparing.with_the_prompts_of(rival.timings, timings)
                if rival and comparing.is_hopeless(entry.work, rival.timings, timings):
                    break
        return timings

    @contextmanager
    def _keeping_private(self, question: Question) -> Iterator[None]:
        """A refusal may quote the request, so it is shown to whoever asked, and is not kept."""
        try:
            yield
        except BadAnswer as error:
            if not self._idle_period:
                self.host.reporter.warn(f"Request {question.line} of the workload: {error.cause}")
            raise BadAnswer(f"it refused request {question.line} of the workload.") from None
