"""The machine that a search runs on: its real servers, and the journal of what they did."""

import json
from collections.abc import Callable, Iterator

from ..errors import BadInput, Failure, Unfit
from ..gate.checks import divergence
from ..gate.checks.client import CheckClient
from ..gate.checks.divergence import Reading
from ..generations import overlay
from ..generations.candidate import Wanted
from ..measure.stopwatch import Endpoint
from ..measure.work import Work
from ..store.codec import fingerprint
from ..store.records import Journal, Values, applied
from ..system.files import replace_private_file
from .comparison import Runs
from .gaps import NoGap
from .idle_period import IdlePeriod, Paused
from .parts import Parts, Round
from .rounds import RealRound, asking
from .setups import BYTES_PER_TOKEN, Setups
from .situation import Situation
from .trials import Trials

CONTEXT_WORDS = 200


class TrialRuns:
    """With an `idle_period`, nobody asked for the search, and it pauses sooner than disturb."""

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
        longest = max(len(question.text.encode()) for question in work.questions)
        self._longest_prompt = longest // BYTES_PER_TOKEN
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
            longest_prompt=self._longest_prompt,
            corpus=str(self._corpus) if self._teaching and self._starts_often() else None,
            earlier=tuple(dict.fromkeys(values) | won for won in self._earlier_winners()),
            is_loaded_on_demand=self._is_loaded_on_demand(),
            can_load_a_repacked_copy=self.setups.wanted(values).can_load_a_repacked_copy(
                self.setups.incumbent.models_by_role
            ),
            may_race_vulkan=self.host.may_race_vulkan(self.base.name),
            drafters=self.setups.drafters.available,
            has_a_found_drafter="draft" in values,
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

    def run(self, round: Round, is_enough: Callable[[Runs], bool]) -> Runs:
        """Run a round, unless the journal has it. One that is paused keeps its samples."""
        identities = [self.identity(values) for values in round.sides]
        keys = [fingerprint(round.label, round.number, identities, side) for side in (0, 1)]
        journal = self.journal.trial_runs
        if not all(key in journal for key in keys):
            real = RealRound(self.trials, round, is_enough)
            try:
                if all(self._prepare(real, side, round.sides[side]) for side in (0, 1)):
                    real.run()
            except (Paused, NoGap):
                if real.has_a_sample:
                    journal.update(zip(keys, real.runs, strict=True))
                raise
            journal.update(zip(keys, real.runs, strict=True))
            self.host.save()
        return journal[keys[0]], journal[keys[1]]

    def divergence(self, reference: Values, other: Values) -> float:
        return self._reading_of(reference).distance_to(self._reading_of(other))

    def _starts_often(self) -> bool:
        """Only then does a corpus help. A tree that has seen a few answers does better alone."""
        return self._is_loaded_on_demand() or self.host.spec.rebuild.often_off

    def _is_loaded_on_demand(self) -> bool:
        return self.base.is_loaded_on_demand(self.setups.incumbent.models_by_role)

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
            with self.trials.started(values) as trial:
                self.host.reporter.progress("measuring the cost in quality")
                client = CheckClient(trial.client)
                self._readings[identity] = divergence.read(client, request=request)
        return self._readings[identity]

    def _prepare(self, real: RealRound, side: int, values: Values) -> bool:
        """Build, fetch and make what that side needs. Returns whether that could be done."""
        try:
            self.setups.on_trial(values)
        except Failure as failure:
            if not isinstance(failure, Unfit | BadInput):
                self.passing_fault = failure
            real.blame(side, failure)
            return False
        if values.get("suffix_corpus") == str(self._corpus) and not self._corpus.exists():
            with real.blaming(side):
                self._make_the_corpus(applied(values, {"suffix_corpus": None}))
            return self._corpus.exists()
        return True

    def _make_the_corpus(self, untaught: Values) -> None:
        """It has the server's own answers, which are what the tree will have to guess."""
        answers = []
        with self.trials.started(untaught) as trial:
            gaps = self.trials.gaps(trial)
            for place, question in enumerate(self._teaching):
                self.host.reporter.progress("making a corpus", place, len(self._teaching))
                with asking(self.trials, trial, question), gaps.timing():
                    answers.append(Endpoint.of(trial.client).answer(self.work.shortened(question)))
        replace_private_file(self._corpus, json.dumps(answers), self.host.server_group)
