"""Putting a candidate together: a build, its models, and the arguments that the binary accepts."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ..addresses import needs_key
from ..builds import probe
from ..builds.recipe import Recipe, source_key
from ..builds.source import Source
from ..builds.store import find_build, make_build
from ..builds.workshop import in_workshop
from ..codec import fingerprint
from ..engines import arguments, defaults
from ..engines.engine import Option, Spelling
from ..errors import Failure
from ..host import Host
from ..launcher import binary
from ..models.reference import kind_of
from ..models.store import ensure_model, find_model
from ..servers import serving
from ..sizing import room
from ..sizing.usage import spare_memory
from ..spec import ROLES, EngineSpec, ModelSource, Role, ServerSpec
from ..state import KEY_FLAG, Build, Generation, Model
from ..tuning_records import Tuning
from . import overlay

Models = dict[Role, Model]
FILE_FLAGS = {"model": "--model", "draft": "--model-draft", "mmproj": "--mmproj"}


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
        settings, engine = replace(settings, engine=None), host.engine_of(name)
        tuning = tuning and overlay.what_applies(host, tuning, settings, engine)
        return Wanted(host, name, *overlay.laid_over(tuning.values if tuning else {}, settings, engine), tuning)

    @property
    def recipe(self) -> Recipe:
        return Recipe(self.engine, self.host.facts, [*self.host.spec.servers.values(), self.settings])

    @property
    def source(self) -> Source:
        return Source(self.host, self.engine)

    def settled_commit(self) -> str | None:
        """The commit to stay at: the incumbent's, or one that was built for this source and not yet served."""
        return self.proved_commit() or self.host.state.commits.get(source_key(self.engine))

    def proved_commit(self) -> str | None:
        """The commit that the host file pins, that is being restored, or that serves from this source."""
        state, key = self.host.state, source_key(self.engine)
        if (served := self.host.arguments.restore.get(self.name)) and not state.incumbent(self.name):
            return self.source.only_revision() or served.commit
        serving_now = [state.incumbent(self.name), *state.incumbents().values()]
        known = [each.build.commit for each in serving_now if each and source_key(each.engine) == key]
        return self.source.only_revision() or next(iter(known), None)

    def finished_build(self) -> Build | None:
        commit = self.settled_commit()
        return find_build(self.host, self.recipe, commit) if commit else None

    def build(self, commit: str) -> Build:
        found = find_build(self.host, self.recipe, commit)
        return found or make_build(self.host, self.recipe, commit, spare_memory(self.host))

    @property
    def sources(self) -> dict[Role, tuple[ModelSource, ...]]:
        in_use = [role for role in ROLES if role != "draft" or defaults.uses_draft(self.settings)]
        return {role: sources for role in in_use if (sources := self.settings.sources(role))}

    @property
    def model_sources(self) -> list[tuple[ModelSource, ...]]:
        return list(self.sources.values())

    def models_to_get(self) -> list[ModelSource]:
        return [sources[0] for sources in self.model_sources if not find_model(self.host, sources)]

    def models(self, build: Build | None) -> Models:
        def converter() -> tuple[Source, Build]:
            if build is None:
                raise Failure("Converting a model needs the engine's tools.", "Put `build` before `models`.")
            return self.source, build

        return {
            role: ensure_model(self.host, sources, converter, self.host.arguments.hf_token)
            for role, sources in self.sources.items()
        }

    def has_only_host_files(self) -> bool:
        return all(kind_of(each.source) == "path" for sources in self.model_sources for each in sources)

    def has_new_choices(self) -> bool:
        incumbent = self.host.state.incumbent(self.name)
        if not incumbent or self.models_to_get():
            return incumbent is not None
        wanted = replace(incumbent, settings=self.settings, engine=self.engine, **_as_fields(self.models(None)))
        return choices_of(wanted) != choices_of(incumbent)

    def is_serving(self) -> bool:
        """Whether the incumbent is all that is wanted, at its own commit."""
        incumbent, build = self.host.state.incumbent(self.name), self.finished_build()
        if not incumbent or not build or self.models_to_get():
            return False
        return incumbent.key == self.key(build, self.models(build))

    def in_effect(self, models: Models) -> ServerSpec:
        weights = sum(model.size for model in models.values())
        settings = defaults.with_defaults(self.settings, self.engine, self.host.facts, weights)
        tenant = self._tenant(settings, models)
        return room.with_bounded_prompt_cache(self.host, self._room(), tenant) if tenant else settings

    def key(self, build: Build, models: Models) -> str:
        settings = self.in_effect(models)
        files = [(each.path, each.identity) for each in models.values()]
        address = (settings.listen, settings.port, needs_key(settings))
        environment = defaults.environment_for(settings) | settings.environment
        # Only where they are set, so that the keys which earlier releases stored still hold.
        launch = filter(None, (settings.wrapper, settings.idle_unload and (settings.idle_unload, settings.own_address)))
        return fingerprint(build.id, self.options(settings), files, address, environment, *launch)

    def assemble(self, build: Build, models: Models) -> Generation:
        host, settings = self.host, self.in_effect(models)
        complaint = partial(probe.complaint, binary(host.layout, build))
        # With the settings unchanged, no update may quietly drop a flag that is in use.
        incumbent = host.state.incumbent(self.name)
        same = incumbent and (incumbent.settings, incumbent.build.engine) == (self.settings, build.engine)
        in_use = incumbent.arguments if incumbent and same else ()
        tenant = self._tenant(settings, models) if self.engine.backend != "cpu" else None
        placed = room.with_placement(self._room(), tenant) if tenant else settings

        def negotiate() -> Spelling:
            # A build that can measure the card itself places layers better than any estimate.
            chosen = settings if placed == settings or complaint(("--fit", "on")) is None else placed
            cores = host.facts.cores.physical
            return arguments.for_binary(self.recipe.engine, chosen, cores, complaint, in_use, host.reporter)

        words = in_workshop(host, tuple[str, ...], negotiate)
        files = [word for role, model in models.items() for word in (FILE_FLAGS[role], model.path)]
        if needs_key(self.settings):
            files += [KEY_FLAG, str(serving.ensure_key(host, self.name))]
        return Generation(
            id=str(host.state.generations_made + 1),
            key=self.key(build, models),
            build=build,
            engine=self.engine,
            settings=self.settings,
            arguments=(*files, *words),
            environment=defaults.environment_for(settings),
            tuning=self.tuning,
            **_as_fields(models),
        )

    def _tenant(self, settings: ServerSpec, models: Models) -> room.Tenant | None:
        shapes = room.shapes_of(models)
        return room.Tenant(settings, self.engine, shapes) if shapes else None

    def _room(self) -> room.Room:
        return room.room_for(self.host, self.engine, list(room.neighbours(self.host, self.name)))

    def options(self, settings: ServerSpec) -> list[Option]:
        return arguments.wanted_options(self.recipe.engine, settings, self.host.facts.cores.physical)


def _as_fields(models: Models) -> dict[str, Any]:
    return {"model": models["model"], "draft": models.get("draft"), "projector": models.get("mmproj")}


def choices_of(generation: Generation) -> object:
    """What the user chose, as against what an update brings. A slowdown from these is theirs to accept."""
    engine = generation.engine
    build = (generation.build.engine, engine.backend, engine.openblas, engine.compiler, engine.lto, engine.cmake)
    return generation.settings, [model.identity for model in generation.models], build


def from_host_file(host: Host) -> list[Wanted]:
    tunings = {name: overlay.tuning_of(each) for name, each in host.state.incumbents().items()}
    return [Wanted.tuned(host, name, settings, tunings.get(name)) for name, settings in host.spec.servers.items()]
