"""Timing one set-up: a fresh server on the trial port, one request to warm it, then the ones that count.

Every lap starts a new process, because a server that has seen a request answers it again from its caches.
"""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from ..builds.recipe import source_key
from ..builds.tools import missing_for
from ..candidates import overlay
from ..candidates.candidate import Wanted
from ..codec import fingerprint
from ..engines import arguments
from ..errors import Failure
from ..gate.turns import Turns
from ..host import Host
from ..measure import divergence
from ..measure.client import BadAnswer, Client
from ..measure.stopwatch import Endpoint, TooSlow
from ..measure.work import Question, Timing, Work
from ..models.shape import Shape
from ..servers import serving
from ..state import Generation
from ..system import packages
from ..tuning_records import Journal, Lap, Values
from . import comparing
from .levers import Situation

LONGEST_ANSWER = 96  # a longer one tells little more, and costs trials
LONGEST_WAIT = 60  # for the server in service to be idle
LEEWAY = 5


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
        settings = wanted.in_effect(self._incumbent.models_by_role)
        return Situation(settings, wanted.engine, self.host.facts, self._shape, asked.lossy, asked.other_models)

    def identity(self, values: Values) -> str:
        """The same for values that come to the same server."""
        wanted, settings = self.wanted(values), self.situation(values).settings
        words = arguments.preferred(wanted.options(settings))
        return fingerprint(wanted.recipe.fingerprint, words, settings.huge_pages, wanted.model_sources)

    def is_users(self, key: str) -> bool:
        return not overlay.is_unset(key, self.base.settings, self.base.engine)

    def downtime_left(self) -> float:
        return self.host.spec.gate.max_downtime - self.turns.downtime if self.turns.downtime else math.inf

    def commit_for(self, wanted: Wanted) -> str:
        commits, key = self.journal.commits, source_key(wanted.engine)
        if key not in commits:
            commits[key] = wanted.settled_commit() or wanted.source.newest(self.host.spec.rebuild.commit_age)
        return commits[key]

    def run(self, label: str, values: Values, indexes: Sequence[int], rival: Lap | None = None) -> Lap:
        """The first of the requests only warms the server up. A lap that falls far behind `rival` is given up."""
        key = fingerprint(label, self.identity(values), list(indexes))
        if key not in self.journal.laps:
            began, building = time.monotonic(), self.build_seconds
            timings, fault = self._attempt(label, values, indexes, rival)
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

    def _attempt(
        self, label: str, values: Values, indexes: Sequence[int], rival: Lap | None
    ) -> tuple[dict[str, Timing], str]:
        client = None
        try:
            with self._started(values) as client:
                return self._answers(label, client, indexes, rival), ""
        except TooSlow:
            return {}, "one request took longer than a whole trial should"
        except Failure as failure:
            if self.host.state.servers[self.base.name].paused:  # the incumbent did not come back
                raise
            # A fault is kept and sent on, so it leaves out the log of a server that has seen the user's requests.
            cause = failure.cause.partition("\n")[0] if client else failure.cause
            return {}, f"{cause} {failure.fix}".strip()

    @contextmanager
    def _started(self, values: Values) -> Iterator[Client]:
        if (identity := self.identity(values)) not in self._assembled:
            self._assembled[identity] = self._assemble(self.wanted(values | {"verbosity": None}))  # or it logs requests
        with self.turns.trial(self._assembled[identity]) as client:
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
        return wanted.assemble(build, models)

    def _answers(self, label: str, client: Client, indexes: Sequence[int], rival: Lap | None) -> dict[str, Timing]:
        in_service, timings = serving.running_clients(self.host), {}
        for place, index in enumerate(indexes):
            if not all(serving.wait_for_idle(self.host, each, LONGEST_WAIT) for each in in_service.values()):
                break
            self.host.reporter.progress(label, place, len(indexes))
            before = serving.activity(in_service)
            timing = self._time(client, self.work.questions[index], rival.seconds + LEEWAY if rival else math.inf)
            undisturbed = serving.activity(in_service) == before and not any(each.busy for each in before.values())
            if place and undisturbed:
                timings[str(index)] = timing
                if rival and comparing.is_hopeless(self.work, rival.timings, timings):
                    break
        return timings

    def _time(self, client: Client, question: Question, patience: float) -> Timing:
        """At its usual temperature, on which the worth of speculation depends."""
        shortened = question.asked_with(max_tokens=min(question.body["max_tokens"], LONGEST_ANSWER), seed=1)
        try:
            return Endpoint.of(client).time(shortened, patience)
        except BadAnswer as error:
            self.host.reporter.warn(f"Request {question.line} of the workload: {error.cause}")  # it may quote it
            raise BadAnswer(f"it refused request {question.line} of the workload.") from None
