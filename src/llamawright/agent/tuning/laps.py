"""Timing one set-up: a fresh server on trial, one request to warm it, then the ones that count.

Every lap starts a new process, because a server answers from its caches what it has seen before.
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
from ..checks import likeness
from ..checks.examinee import Examinee
from ..checks.likeness import Reading
from ..codec import fingerprint
from ..engines import arguments
from ..errors import Failure
from ..gate.turns import Turns
from ..measure.client import BadAnswer, Client
from ..measure.stopwatch import Endpoint, TooSlow
from ..measure.work import Question, Timing, Work
from ..models.shape import Shape
from ..servers import serving
from ..servers.transitions import NotReady
from ..state import Generation
from ..system import packages
from ..tuning_records import Journal, Lap, Values
from . import comparing
from .levers import Situation

LONGEST_ANSWER = 96  # tokens; a longer one tells little more, and costs trials
CONTEXT_WORDS = 200
LONGEST_WAIT = 60  # seconds, for the server in service to be idle
LEEWAY = 5  # seconds that one request may take beyond its rival's whole lap

Timings = dict[str, Timing]  # by the request's index


class Laps:
    """Runs the search's laps on real servers, and keeps them in the journal."""

    def __init__(
        self,
        base: Wanted,
        work: Work,
        journal: Journal,
        lossy: bool = False,
        other_models: tuple[str, ...] = (),
        may_stop: bool = False,
    ) -> None:
        self.host = base.host
        self.base = base
        self.work = work
        self.journal = journal
        self.turns = Turns(self.host, base.name)
        self.build_seconds = 0.0
        self._lossy = lossy
        self._may_stop = may_stop
        self._other_models = other_models
        self._incumbent = self.host.state.incumbents()[base.name]
        self._shape = Shape.of(self._incumbent.model)
        self._assembled: dict[str, Generation] = {}
        self._readings: dict[str, Reading] = {}

    def wanted(self, values: Values) -> Wanted:
        settings, engine = overlay.laid_over(values, self.base.settings, self.base.engine)
        return replace(self.base, settings=settings, engine=engine)

    def situation(self, values: Values) -> Situation:
        wanted = self.wanted(values)
        return Situation(
            settings=wanted.in_effect(self._incumbent.models_by_role),
            engine=wanted.engine,
            facts=self.host.facts,
            shape=self._shape,
            lossy=self._lossy,
            other_models=self._other_models,
        )

    def identity(self, values: Values) -> str:
        """Return the same for values that come to the same server."""
        wanted = self.wanted(values)
        settings = self.situation(values).settings
        words = arguments.preferred(wanted.options(settings))
        recipe = wanted.recipe.fingerprint
        return fingerprint(recipe, words, settings.huge_pages, wanted.model_sources)

    def is_users(self, key: str) -> bool:
        return not overlay.is_unset(key, self.base.settings, self.base.engine)

    def downtime_left(self) -> float:
        if not self.turns.downtime:  # the trials run beside the incumbent
            return math.inf
        return self.host.spec.gate.max_downtime - self.turns.downtime

    def commit_for(self, wanted: Wanted) -> str:
        """Return the commit of that source, which stays the same throughout a search."""
        commits = self.journal.commits
        key = source_key(wanted.engine)
        if key not in commits:
            least_age = self.host.spec.rebuild.commit_age
            commits[key] = wanted.settled_commit() or wanted.source.newest(least_age)
        return commits[key]

    def run(
        self, label: str, values: Values, indexes: Sequence[int], rival: Lap | None = None
    ) -> Lap:
        """Time those requests, of which the first only warms the server up.

        A lap that falls far behind `rival` is given up. One that is in the journal is not repeated.
        """
        key = fingerprint(label, self.identity(values), list(indexes))
        if key not in self.journal.laps:
            began = time.monotonic()
            built_before = self.build_seconds
            timings, fault = self._attempt(label, values, indexes, rival)
            building = self.build_seconds - built_before
            self.journal.laps[key] = Lap(timings, time.monotonic() - began - building, fault)
            self.host.save()
        return self.journal.laps[key]

    def divergence(self, reference: Values, other: Values) -> float:
        return self._reading_of(reference).distance_to(self._reading_of(other))

    def _reading_of(self, values: Values) -> Reading:
        """Read fixed text that follows the start of the work's first request."""
        identity = self.identity(values)
        if identity not in self._readings:
            messages = self.work.questions[0].body["messages"]
            context = " ".join(str(message.get("content")) for message in messages)
            request = " ".join(context.split()[:CONTEXT_WORDS])
            with self._started(values) as client:
                self.host.reporter.progress("measuring the cost in quality")
                self._readings[identity] = likeness.read(Examinee(client), request=request)
        return self._readings[identity]

    def _attempt(
        self, label: str, values: Values, indexes: Sequence[int], rival: Lap | None
    ) -> tuple[Timings, str]:
        """Return the timings, or else what went wrong."""
        has_seen_requests = False
        try:
            with self._started(values) as client:
                has_seen_requests = True
                return self._answers(label, client, indexes, rival), ""
        except TooSlow:
            return {}, "one request took longer than a whole trial should"
        except NotReady:  # the incumbent did not come back
            raise
        except Failure as failure:
            cause = failure.cause
            if has_seen_requests:  # a fault is kept and sent on, so leave out the server's log
                cause = cause.partition("\n")[0]
            return {}, f"{cause} {failure.fix}".strip()

    @contextmanager
    def _started(self, values: Values) -> Iterator[Client]:
        identity = self.identity(values)
        if identity not in self._assembled:
            quiet = values | {"verbosity": None}  # or it would log the requests
            self._assembled[identity] = self._assemble(self.wanted(quiet))
        with self.turns.trial(self._assembled[identity], self._may_stop) as client:
            yield client

    def _assemble(self, wanted: Wanted) -> Generation:
        host = self.host
        began = time.monotonic()
        try:
            if tools := missing_for(wanted.engine):
                # A mere trial leaves the system alone in user scope.
                allowed = host.spec.install_packages and host.setup.scope == "system"
                packages.install(tools, allowed, host.reporter)
            build = wanted.build(self.commit_for(wanted))
            self.journal.builds = sorted({*self.journal.builds, build.id})
            host.save()
            models = wanted.models(build)
        finally:
            self.build_seconds += time.monotonic() - began
        return wanted.assemble(build, models)

    def _answers(
        self, label: str, client: Client, indexes: Sequence[int], rival: Lap | None
    ) -> Timings:
        in_service = serving.running_clients(self.host)
        patience = rival.seconds + LEEWAY if rival else math.inf
        timings = {}
        for place, index in enumerate(indexes):
            if not self._wait_for_quiet(in_service):
                break
            self.host.reporter.progress(label, place, len(indexes))
            before = serving.activity(in_service)
            timing = self._time(client, self.work.questions[index], patience)
            disturbed = serving.activity(in_service) != before or serving.any_is_busy(before)
            if place == 0 or disturbed:
                continue
            timings[str(index)] = timing
            if rival and comparing.is_hopeless(self.work, rival.timings, timings):
                break
        return timings

    def _wait_for_quiet(self, in_service: dict[str, Client]) -> bool:
        clients = in_service.values()
        return all(serving.wait_for_idle(self.host, client, LONGEST_WAIT) for client in clients)

    def _time(self, client: Client, question: Question, patience: float) -> Timing:
        """Time a request at its usual temperature, on which the worth of speculation depends."""
        longest = min(question.body["max_tokens"], LONGEST_ANSWER)
        shortened = question.asked_with(max_tokens=longest, seed=1)
        try:
            return Endpoint.of(client).time(shortened, patience)
        except BadAnswer as error:
            # The answer may quote the request, so it is shown and not kept.
            self.host.reporter.warn(f"Request {question.line} of the workload: {error.cause}")
            raise BadAnswer(f"it refused request {question.line} of the workload.") from None
