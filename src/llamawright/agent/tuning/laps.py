"""Timing one set-up: a fresh server on the trial port, one request to warm it, then the ones that count.

Every lap starts a new process, because a server that has seen a request answers it again from its caches.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from ..builds.recipe import source_key
from ..builds.tools import missing_for
from ..codec import fingerprint
from ..engines import arguments
from ..errors import Failure
from ..generations import serving
from ..generations.candidate import Wanted
from ..generations.trial import on_trial
from ..generations.turns import Turns, two_copies_fit
from ..host import Host
from ..measure import divergence
from ..measure.client import BadAnswer, Client
from ..measure.stopwatch import Endpoint
from ..measure.work import Question, Timing, Work
from ..models.shape import Shape
from ..state import Generation
from ..system import packages
from . import overlay
from .levers import Situation
from .records import Journal, Lap, Values

LONGEST_ANSWER = 96  # a longer one tells little more, and costs trials
GivesUp = Callable[[dict[str, Timing]], bool]


class Laps:
    def __init__(self, base: Wanted, work: Work, journal: Journal) -> None:
        self.host: Host = base.host
        self.base = base
        self.work = work
        self.journal = journal
        self.turns = Turns(self.host, base.name)
        self.build_seconds = 0.0
        self._incumbent = self.host.state.incumbents()[base.name]
        self._shape = Shape.of(self._incumbent.model)
        self._assembled: dict[str, Generation] = {}
        self._distributions: dict[str, list[divergence.Distribution]] = {}

    def wanted(self, values: Values) -> Wanted:
        settings, engine = overlay.laid_over(values, self.base.settings, self.base.engine)
        return replace(self.base, settings=settings, engine=engine)

    def situation(self, values: Values) -> Situation:
        wanted, asked = self.wanted(values), self.host.arguments
        settings = wanted.in_effect(*self._incumbent.models)
        return Situation(settings, wanted.engine, self.host.facts, self._shape, asked.lossy, asked.other_models)

    def identity(self, values: Values) -> str:
        """The same for values that come to the same server."""
        wanted, settings = self.wanted(values), self.situation(values).settings
        options = arguments.wanted_options(wanted.recipe.engine, settings, self.host.facts.cores.physical)
        words = arguments.preferred(options)
        return fingerprint(wanted.recipe.fingerprint, words, settings.huge_pages, wanted.model_sources)

    def is_users(self, key: str) -> bool:
        return not overlay.is_unset(key, self.base.settings, self.base.engine)

    def share_of_downtime_used(self) -> float:
        return self.turns.downtime / self.host.spec.gate.max_downtime

    def commit_for(self, wanted: Wanted) -> str:
        commits, key = self.journal.commits, source_key(wanted.engine)
        if key not in commits:
            commits[key] = wanted.settled_commit() or wanted.source.newest(self.host.spec.rebuild.commit_age)
        return commits[key]

    def run(self, label: str, values: Values, indexes: Sequence[int], gives_up: GivesUp | None = None) -> Lap:
        """The first of the requests only warms the server up."""
        key = fingerprint(label, self.identity(values), list(indexes))
        if key not in self.journal.laps:
            began, building = time.monotonic(), self.build_seconds
            try:
                with self._started(values) as client:
                    timings, fault = self._answers(label, client, indexes, gives_up), ""
            except Failure as failure:
                timings, fault = {}, f"{failure.cause}\n{failure.fix}".strip()
            self.journal.laps[key] = Lap(timings, time.monotonic() - began - (self.build_seconds - building), fault)
            self.host.save()
        return self.journal.laps[key]

    def divergence(self, reference: Values, other: Values) -> float:
        context = " ".join(str(message.get("content")) for message in self.work.questions[0].body["messages"])
        for values in (reference, other):
            if self.identity(values) not in self._distributions:
                with self._started(values) as client:
                    self.host.reporter.progress("measuring the cost in quality")
                    self._distributions[self.identity(values)] = divergence.distributions(client, context)
        return divergence.mean_divergence(*(self._distributions[self.identity(each)] for each in (reference, other)))

    @contextmanager
    def _started(self, values: Values) -> Iterator[Client]:
        if (identity := self.identity(values)) not in self._assembled:
            self._assembled[identity] = self._assemble(self.wanted(values))
        candidate, name = self._assembled[identity], self.base.name
        beside = not serving.is_running(self.host, name) or two_copies_fit(self.host, name, candidate, self._incumbent)
        with on_trial(self.host, candidate) if beside else self.turns.in_place_of_incumbent(candidate) as client:
            yield client

    def _assemble(self, wanted: Wanted) -> Generation:
        host, began = self.host, time.monotonic()
        try:
            if tools := missing_for(wanted.engine):  # a mere trial leaves the system alone in user scope
                packages.install(tools, host.spec.install_packages and host.setup.scope == "system", host.reporter)
            build = wanted.build(self.commit_for(wanted))
            self.journal.builds = sorted({*self.journal.builds, build.id})
            host.save()
            models = wanted.models(build)
        finally:
            self.build_seconds += time.monotonic() - began
        return wanted.assemble(build, *models)

    def _answers(
        self, label: str, client: Client, indexes: Sequence[int], gives_up: GivesUp | None
    ) -> dict[str, Timing]:
        in_service, timings = serving.running_clients(self.host), {}
        for place, index in enumerate(indexes):
            for server in in_service.values():
                serving.wait_for_idle(self.host, server)
            self.host.reporter.progress(label, place, len(indexes))
            before = serving.activity(in_service)
            timing = _time(client, self.work.questions[index])
            undisturbed = serving.activity(in_service) == before and not any(each.busy for each in before.values())
            if place and undisturbed:
                timings[str(index)] = timing
                if gives_up and gives_up(timings):
                    break
        return timings


def _time(client: Client, question: Question) -> Timing:
    asked = question.body.get("max_tokens") or LONGEST_ANSWER
    try:
        return Endpoint.of(client).time(
            replace(question, body=question.body | {"max_tokens": min(asked, LONGEST_ANSWER)})
        )
    except BadAnswer as error:
        raise BadAnswer(f"for request {question.line} of the workload, {error.cause}") from None
