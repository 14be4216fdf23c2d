"""From tuned values to the server that they stand for, in service and on trial."""

import math
import time
from dataclasses import replace

from ..builds.recipe import missing_for, source_key
from ..engines import arguments, engine_named
from ..generations import overlay
from ..generations.candidate import Wanted
from ..measure.work import Work
from ..models.shape import Shape
from ..models.store import find_model
from ..servers.state import state_of
from ..sizing.copies import trials_fit
from ..sizing.room import MemoryDemand
from ..spec import ServerSpec
from ..store.codec import fingerprint
from ..store.records import Journal, Values
from ..store.state import Generation, Model
from ..system import packages
from .drafters import Finder

BYTES_PER_TOKEN = 2  # at the least
SHORTEST_CONTEXT = 4096  # which holds the built-in workloads


class Setups:
    def __init__(self, base: Wanted, work: Work, journal: Journal) -> None:
        self.host = base.host
        self.base = base
        self.journal = journal
        self.incumbent = self.host.state.incumbents()[base.name]
        self.shape = Shape.of(self.incumbent.model)
        self.drafters = Finder(base, self.shape, journal)
        self.build_seconds = 0.0
        self._work = work
        self._assembled: dict[str, Generation] = {}

    def wanted(self, values: Values) -> Wanted:
        settings, engine = overlay.laid_over(values, self.base.settings, self.base.engine)
        return replace(self.base, settings=settings, engine=engine)

    def settings(self, values: Values) -> ServerSpec:
        return self.wanted(values).in_effect(self.incumbent.models_by_role)

    def identity(self, values: Values) -> str:
        """Return the same for values that come to the same server."""
        wanted = self.wanted(values)
        settings = self.settings(values)
        words = arguments.preferred(wanted.options(settings))
        recipe = wanted.recipe.fingerprint
        return fingerprint(recipe, words, settings.huge_pages, wanted.model_sources)

    def is_too_large(self, values: Values) -> bool:
        """Whether it would not fit in memory in the incumbent's place."""
        return self._ram_left_by(values) < min(0, self._ram_left_by({}))

    def takes_a_turn(self, values: Values) -> bool:
        """Whether its trial needs the incumbent's memory."""
        return state_of(self.host, self.base.name).runs and not self.can_run_together(values)

    def can_run_together(self, *each_values: Values) -> bool:
        """Whether their trials can run at once, beside the incumbent."""
        demands = [demand for values in each_values if (demand := self._demand_on_trial(values))]
        same_model = not any("model" in values for values in each_values)
        are_known = len(demands) == len(each_values)
        return are_known and trials_fit(self.host, self.base.name, demands, same_model)

    def commit_for(self, wanted: Wanted) -> str:
        """Return the commit of that source, which stays the same throughout a search."""
        commits = self.journal.commits
        key = source_key(wanted.engine)
        if key not in commits:
            # A folder on the host is the owner's own choice, as it is for `provision`.
            is_a_folder = (wanted.engine.source or "").startswith(("/", "~/"))
            least_age = 0 if is_a_folder else self.host.spec.rebuild.commit_age
            commits[key] = wanted.settled_commit() or wanted.source.newest(least_age)
        return commits[key]

    def on_trial(self, values: Values) -> Generation:
        """Return the generation to try, building its engine and getting its model if need be."""
        identity = self.identity(values)
        if identity not in self._assembled:
            self._assembled[identity] = self._assemble(self._for_a_trial(values))
        return self._assembled[identity]

    def needs_an_unnamed_source(self, values: Values) -> bool:
        """Whether it would come from upstream, on a host that was told to take another source."""
        engine = self.base.engine
        is_the_other = self.wanted(values).recipe.engine is not engine_named(engine.name)
        return is_the_other and bool(engine.source) and not engine.other.source

    def _demand_on_trial(self, values: Values) -> MemoryDemand | None:
        trial = self._for_a_trial(values)
        model = find_model(self.host, trial.settings.model) if "model" in values else None
        return self._demand(trial, model or self.incumbent.model)

    def _ram_left_by(self, values: Values) -> int:
        wanted = self.wanted(values)
        demand = self._demand(wanted, self.incumbent.model)
        return wanted.room_left().ram_left_by(demand) if demand else 0

    def _demand(self, wanted: Wanted, model: Model) -> MemoryDemand | None:
        """Count the drafter that it would load, which may not have been fetched yet."""
        models = self.incumbent.models_by_role
        models["model"] = model
        demand = wanted.demand(wanted.in_effect(models), models)
        if demand is None or self.base.settings.draft:
            return demand
        shapes = dict(demand.shapes)
        shapes.pop("draft", None)
        if wanted.settings.draft and (head := self.drafters.shape_of(wanted.settings.draft[0])):
            shapes["draft"] = head
        return replace(demand, shapes=shapes)

    def _for_a_trial(self, values: Values) -> Wanted:
        """On a CPU, a context that is never filled costs memory and has no bearing on speed."""
        wanted = self.wanted(values | {"verbosity": None})  # or it would log the requests
        settings = wanted.settings
        if wanted.engine.backend != "cpu":
            return wanted
        enough = self._context_for_a_request() * max(self._work.at_once, settings.parallel or 1)
        if enough >= (settings.context or self.shape.trained_context):
            return wanted
        return replace(wanted, settings=replace(settings, context=enough))

    def _context_for_a_request(self) -> int:
        longest = max(
            len(str(question.body).encode()) // BYTES_PER_TOKEN + question.body["max_tokens"]
            for question in self._work.questions
        )
        return max(1, math.ceil(longest / SHORTEST_CONTEXT)) * SHORTEST_CONTEXT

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
            if wanted.settings.draft and wanted.models_to_get():
                # A build that has no flag for the drafter should not cost its download.
                wanted.assemble(build, {"model": self.incumbent.model})
            models = wanted.models(build)
        finally:
            self.build_seconds += time.monotonic() - began
        return wanted.assemble(build, models)
