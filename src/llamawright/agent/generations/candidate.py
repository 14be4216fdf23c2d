"""Putting a candidate together: a build, its models, and the arguments that the binary accepts."""

from dataclasses import dataclass, replace
from functools import partial

from ..addresses import needs_key
from ..builds import probe
from ..builds.recipe import Recipe, source_key
from ..builds.source import Source
from ..builds.store import find_build, make_build
from ..builds.workshop import in_workshop
from ..codec import fingerprint
from ..engines import arguments, defaults
from ..engines.engine import Option
from ..errors import Failure
from ..host import Host
from ..launcher import binary
from ..models.reference import kind_of
from ..models.store import ensure_model, find_model
from ..spec import EngineSpec, ModelSource, ServerSpec
from ..state import KEY_FLAG, Build, Generation, Model
from ..tuning import overlay
from ..tuning.records import Tuning
from . import serving


@dataclass(frozen=True)
class Wanted:
    """What one server should be running."""

    host: Host
    name: str
    settings: ServerSpec
    engine: EngineSpec
    tuning: Tuning | None = None

    @staticmethod
    def tuned(host: Host, name: str, settings: ServerSpec, tuning: Tuning | None) -> "Wanted":
        tuning = tuning and overlay.what_applies(host, tuning, settings, host.spec.engine)
        return Wanted(
            host, name, *overlay.laid_over(tuning.values if tuning else {}, settings, host.spec.engine), tuning
        )

    @property
    def recipe(self) -> Recipe:
        return Recipe(self.engine, self.host.facts, [*self.host.spec.servers.values(), self.settings])

    @property
    def source(self) -> Source:
        return Source(self.host, self.engine)

    def settled_commit(self) -> str | None:
        """The commit to stay at: the incumbent's, or one that was built for this source and not yet served."""
        state, key = self.host.state, source_key(self.engine)
        serving_now = [state.incumbent(self.name), *state.incumbents().values()]
        known = [each.build.commit for each in serving_now if each and source_key(each.engine) == key]
        return self.source.only_revision() or next(iter(known), state.commits.get(key))

    def finished_build(self) -> Build | None:
        commit = self.settled_commit()
        return find_build(self.host, self.recipe, commit) if commit else None

    def build(self, commit: str) -> Build:
        found = find_build(self.host, self.recipe, commit)
        return found or make_build(self.host, self.recipe, commit, serving.spare_memory(self.host))

    @property
    def model_sources(self) -> list[tuple[ModelSource, ...]]:
        drafting = self.settings.draft and defaults.uses_draft(self.settings)
        return [self.settings.model, self.settings.draft] if drafting else [self.settings.model]

    def models_to_get(self) -> list[ModelSource]:
        return [sources[0] for sources in self.model_sources if not find_model(self.host, sources)]

    def models(self, build: Build | None) -> tuple[Model, Model | None]:
        def converter() -> tuple[Source, Build]:
            if build is None:
                raise Failure("Converting a model needs the engine's tools.", "Put `build` before `models`.")
            return self.source, build

        model, *draft = (ensure_model(self.host, sources, converter) for sources in self.model_sources)
        return model, draft[0] if draft else None

    def has_only_host_files(self) -> bool:
        return all(kind_of(each.source) == "path" for each in (*self.settings.model, *self.settings.draft))

    def has_new_choices(self) -> bool:
        incumbent = self.host.state.incumbent(self.name)
        if not incumbent or self.models_to_get():
            return incumbent is not None
        model, draft = self.models(None)
        wanted = replace(incumbent, settings=self.settings, engine=self.engine, model=model, draft=draft)
        return choices_of(wanted) != choices_of(incumbent)

    def is_serving(self) -> bool:
        """Whether the incumbent is all that is wanted, at its own commit."""
        incumbent, build = self.host.state.incumbent(self.name), self.finished_build()
        if not incumbent or not build or self.models_to_get():
            return False
        return incumbent.key == self.key(build, *self.models(build))

    def in_effect(self, *models: Model | None) -> ServerSpec:
        weights = sum(model.size for model in models if model)
        return defaults.with_defaults(self.settings, self.engine, self.host.facts, weights)

    def key(self, build: Build, model: Model, draft: Model | None) -> str:
        settings = self.in_effect(model, draft)
        models = [(each.path, each.identity) for each in (model, draft) if each]
        address = (settings.listen, settings.port, needs_key(settings))
        environment = defaults.environment_for(settings) | settings.environment
        return fingerprint(build.id, self.options(settings), models, address, environment)

    def assemble(self, build: Build, model: Model, draft: Model | None) -> Generation:
        host, settings = self.host, self.in_effect(model, draft)
        complaint = partial(probe.complaint, binary(host.layout, build))
        # With the settings unchanged, no update may quietly drop a flag that is in use.
        incumbent = host.state.incumbent(self.name)
        same = incumbent and (incumbent.settings, incumbent.build.engine) == (self.settings, build.engine)
        in_use = incumbent.arguments if incumbent and same else ()
        negotiate = partial(arguments.negotiate, self.options(settings), complaint, in_use, host.reporter)
        words = in_workshop(host, tuple[str, ...], negotiate)
        files = ["--model", model.path, *(["--model-draft", draft.path] if draft else [])]
        if needs_key(self.settings):
            files += [KEY_FLAG, str(serving.ensure_key(host, self.name))]
        return Generation(
            id=str(host.state.generations_made + 1),
            key=self.key(build, model, draft),
            build=build,
            engine=self.engine,
            settings=self.settings,
            model=model,
            draft=draft,
            arguments=(*files, *words),
            environment=defaults.environment_for(settings),
            tuning=self.tuning,
        )

    def options(self, settings: ServerSpec) -> list[Option]:
        return arguments.wanted_options(self.recipe.engine, settings, self.host.facts.cores.physical)


def choices_of(generation: Generation) -> object:
    """What the user chose, as against what an update brings. A slowdown from these is theirs to accept."""
    engine = generation.engine
    build = (generation.build.engine, engine.backend, engine.openblas, engine.compiler, engine.lto, engine.cmake)
    return generation.settings, [model.identity for model in generation.models], build


def from_host_file(host: Host) -> list[Wanted]:
    tunings = {name: each.tuning for name, each in host.state.incumbents().items()}
    return [Wanted.tuned(host, name, settings, tunings.get(name)) for name, settings in host.spec.servers.items()]
