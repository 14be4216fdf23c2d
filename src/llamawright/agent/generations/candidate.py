"""Putting a candidate together: a build, its models, and the arguments that the binary accepts."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from ..builds import prebuilt, probe
from ..builds.compilation import Compilation
from ..builds.recipe import Recipe, source_key
from ..builds.sandbox import in_build_sandbox
from ..builds.source import Source
from ..builds.store import find_build, make_build, read_build
from ..engines import arguments, defaults, flags
from ..engines.engine import Option, Spelling, cache_pairs
from ..engines.ik_llama_cpp import REPACK_FLAG, IkLlamaCpp
from ..errors import Failure
from ..gate.policy import differ_in_choices
from ..host import Host
from ..measure.profiles import profile
from ..measure.work import Work
from ..models import heads, repacked
from ..models.convert import Tools
from ..models.reference import kind_of
from ..models.store import ensure_model, find_model
from ..servers import access
from ..servers.access import ensure_key, inherit_key, known_as
from ..servers.workloads import work_of
from ..sizing import loading, room
from ..sizing.copies import spare_memory
from ..spec import ROLES, SAMPLING, EngineSpec, ModelSource, Role, ServerSpec
from ..spec.addresses import addresses_of, needs_key
from ..spec.request import Served
from ..store.codec import fingerprint
from ..store.programs import binary
from ..store.records import Tuning
from ..store.state import KEY_FLAG, Build, Generation, Model
from . import overlay

Models = dict[Role, Model]
FILE_FLAGS = {
    "model": "--model",
    "draft": "--model-draft",
    "mmproj": "--mmproj",
    "adapter": "--lora",
}
NAME_FLAG = "--alias"
FROM_HOME = re.compile(r"(?<![^,])~/")  # at the start of a word, or of an item in a list
OUTWARD_SETTINGS = (
    *("alias", "listen", "port", "api_key", "idle_unload", "inner_port", "behind_door"),
    "metrics",
    *SAMPLING,
)


@dataclass(frozen=True)
class Wanted:
    """What one server should be running."""

    host: Host
    name: str
    settings: ServerSpec
    engine: EngineSpec
    tuning: Tuning | None = None
    restoring: Served | None = None  # what a lost host served
    hub_token: str | None = field(default=None, repr=False)
    work: Work | None = field(default=None, repr=False)  # to quantise for, if not the server's own
    needs_own_build: bool = False  # so no prebuilt archive will do
    is_known_by_its_path: bool = False  # in the API, by a process that no state describes

    @staticmethod
    def tuned(host: Host, name: str, settings: ServerSpec, tuning: Tuning | None) -> "Wanted":
        """Lay as much of the tuning as still applies over the settings."""
        settings = settings.of_a_generation()
        engine = host.engine_of(name)
        if tuning and not host.may_race_vulkan(name):
            tuning = overlay.on_the_cpu(tuning)
        if tuning:
            tuning = overlay.what_applies(host, name, tuning, settings, engine)
            settings, engine = overlay.laid_over(tuning.values, settings, engine)
        return Wanted(host, name, settings, engine, tuning)

    @property
    def incumbent(self) -> Generation | None:
        return self.host.state.incumbent(self.name)

    @property
    def known_as(self) -> str:
        """The name under which it has served so far."""
        return known_as(self.host, self.name, self.settings)

    @property
    def recipe(self) -> Recipe:
        """One build suits all servers, but a neighbour's needs bring no new one by themselves."""
        servers = [*self.host.spec.servers.values(), self.settings]
        shared = Recipe(self.engine, self.host.facts, servers)
        incumbent = self.incumbent
        if incumbent is None or incumbent.settings != self.settings:
            return shared
        made_by = incumbent.build.recipe
        generations = self.host.state.generations.values()
        made_for = [each.settings for each in generations if each.build.recipe == made_by]
        if cache_pairs(made_for) == cache_pairs(servers):
            return shared
        own = replace(shared, servers=made_for)
        return own if own.fingerprint == made_by else shared

    @property
    def source(self) -> Source:
        return Source(self.host, self.engine)

    def settled_commit(self) -> str | None:
        """Return the commit to stay at: a fixed one, or one that was built and not yet served."""
        return self.fixed_commit() or self.host.state.commits.get(source_key(self.engine))

    def fixed_commit(self) -> str | None:
        """Return the commit that is pinned, is being restored, or serves from this source."""
        if pinned := self.source.only_revision():
            return pinned
        if self.restoring and not self.incumbent:
            return self.restoring.commit
        for generation in (self.incumbent, *self.host.state.incumbents().values()):
            if generation and source_key(generation.engine) == source_key(self.engine):
                return generation.build.commit
        return None

    def finished_build(self) -> Build | None:
        commit = self.settled_commit()
        return self.existing_build(commit) if commit else None

    def existing_build(self, commit: str) -> Build | None:
        """A server keeps its prebuilt archive until an update, and never goes back to one."""
        recipe = self.recipe
        own = find_build(self.host, recipe, commit)
        incumbent = self.host.state.incumbent(self.known_as)
        could_do = incumbent.build.archive if incumbent else not own
        if self.needs_own_build or not self.engine.prebuilt or not could_do:
            return own
        return read_build(self.host, prebuilt.build_id(recipe, commit)) or own

    def build(self, commit: str) -> Build:
        """Return the build of that commit, compiling it if need be."""
        if build := self.existing_build(commit):
            return build
        return make_build(self.host, self.recipe, commit, spare_memory(self.host))

    @property
    def sources(self) -> dict[Role, tuple[ModelSource, ...]]:
        """The sources of each file that the server loads."""
        sources = {role: self.settings.sources(role) for role in ROLES}
        if not defaults.uses_draft(self.settings):
            del sources["draft"]
        return {role: given for role, given in sources.items() if given}

    @property
    def model_sources(self) -> list[tuple[ModelSource, ...]]:
        return list(self.sources.values())

    def models_to_get(self) -> list[ModelSource]:
        return [sources[0] for sources in self.model_sources if not find_model(self.host, sources)]

    def models(self, build: Build | Compilation | None) -> Models:
        """Return the models, getting them if need be. Only a conversion needs the build."""

        def converter(role: Role) -> Tools:
            if build is None:
                cause = "Converting a model needs the engine's tools."
                raise Failure(cause, "Put `build` before `models`.")
            kind = self.settings.kind if role == "model" else None
            work = self.work or work_of(self.host, self.name) or profile("chat")
            return Tools(self.source, build, kind, self.recipe, work)

        return {
            role: ensure_model(self.host, sources, partial(converter, role), self.hub_token)
            for role, sources in self.sources.items()
        }

    def has_only_host_files(self) -> bool:
        everyone = [source for sources in self.model_sources for source in sources]
        return all(kind_of(source.source) == "path" and not source.quantise for source in everyone)

    def has_new_choices(self) -> bool:
        """Whether the user has chosen anything that the incumbent does not have."""
        if self.incumbent is None:
            return False
        if self.models_to_get():
            return True
        models = _as_fields(self.models(None))
        chosen = replace(self.incumbent, settings=self.settings, engine=self.engine, **models)
        return differ_in_choices(chosen, self.incumbent)

    def is_serving(self) -> bool:
        """Whether the incumbent is all that is wanted, at its own commit."""
        build = self.finished_build()
        if not self.incumbent or not build or self.models_to_get():
            return False
        return self.is_met_by_the_incumbent(build, self.models(build))

    def is_met_by_the_incumbent(self, build: Build, models: Models) -> bool:
        """The limits on its caches stand while they fit, so that no neighbour restarts it."""
        incumbent = self.incumbent
        if incumbent is None or self.must_be_repacked(incumbent, models):
            return False
        if incumbent.key == self.key(build, models):
            return True
        given = flags.lifted(self.settings)
        has = flags.settings_of(incumbent.settings, incumbent.arguments)
        limits: dict[str, Any] = {
            name: getattr(has, name)
            for name in ("cache_ram", "checkpoints")
            if getattr(given, name) is None
        }
        settings = replace(self._with_defaults(models), **limits)
        demand = self.demand(settings, models)
        if demand is None or incumbent.key != self._key_of(settings, build, models):
            return False
        lasting = list(room.neighbours(self.host, self.name, only_lasting=True))
        left = room.room_for(self.host, self.engine, lasting).ram_left_by(demand)
        return demand.prompt_cache <= max(0, left)

    def computes_the_same(self, incumbent: Generation, candidate: Generation) -> bool:
        """Whether they differ only in settings that change neither a kernel nor its speed."""
        as_before = {name: getattr(incumbent.settings, name) for name in OUTWARD_SETTINGS}
        but_for_those = replace(self, settings=replace(self.settings, **as_before))
        return but_for_those.key(candidate.build, candidate.models_by_role) == incumbent.key

    def in_effect(self, models: Models) -> ServerSpec:
        """Return the settings, with the defaults that depend on this machine."""
        settings = self._in_the_key(models)
        demand = self.demand(settings, models)
        if self.is_loaded_on_demand(models):
            settings = replace(settings, warmup=False)  # the waiting request does the same
            if settings.repack and self.settings.repack is None:
                settings = replace(settings, repack=self._repacks_on_demand(models))
        if demand is None or settings.kind == "chat":
            return settings
        return room.with_batch_for_whole_texts(settings, self.engine, demand.shapes["model"])

    def is_loaded_on_demand(self, models: Models) -> bool:
        demand = self.demand(self._with_defaults(models), models)
        return bool(self.settings.idle_unload) or loading.takes_turns(self.host, self.name, demand)

    def can_load_a_repacked_copy(self, models: Models) -> bool:
        """Only a server that is loaded often is worth the room on the disk."""
        is_ik_on_a_cpu = self.engine.name == IkLlamaCpp.name and self.engine.backend == "cpu"
        is_worth_it = is_ik_on_a_cpu and self.is_loaded_on_demand(models)
        return is_worth_it and repacked.can_be_had(self.host, models["model"])

    def _repacks_on_demand(self, models: Models) -> bool:
        """A client should not wait for it. But an update is held to the incumbent's speed."""
        incumbent = self.incumbent
        if incumbent and incumbent.build.engine == self.engine.name:
            return bool(incumbent.repacked) or REPACK_FLAG in incumbent.arguments
        return self.can_load_a_repacked_copy(models)

    def _loads_a_repacked_copy(self, models: Models) -> bool:
        return self.can_load_a_repacked_copy(models) and bool(self.in_effect(models).repack)

    def must_be_repacked(self, incumbent: Generation, models: Models) -> bool:
        """The key does not tell how a server that is loaded on demand is repacked."""
        if incumbent.repacked:
            return not Path(incumbent.repacked.path).exists()
        if REPACK_FLAG in incumbent.arguments:
            return self._loads_a_repacked_copy(models)
        is_newly_asked = bool(self.settings.repack) and not incumbent.settings.repack
        return is_newly_asked and self.engine.name == IkLlamaCpp.name

    def _in_the_key(self, models: Models) -> ServerSpec:
        """Leave out the defaults that format 1 lacked, so that no upgrade restarts a server."""
        settings = self._with_defaults(models)
        demand = self.demand(settings, models)
        if demand is None or settings.kind != "chat":
            return settings
        return room.with_bounded_caches(self.host, self.room_left(), demand)

    def _with_defaults(self, models: Models) -> ServerSpec:
        weights = sum(model.size for model in models.values())
        settings = heads.with_its_speculation(self.settings, models)
        return defaults.with_defaults(settings, self.engine, self.host.facts, weights)

    @property
    def naming(self) -> Spelling:
        """The flag that names it in the API, unless clients know it by another name already."""
        earlier = self.host.state.incumbent(self.known_as)
        has_an_alias = flags.lifted(self.settings).alias is not None
        had_none = earlier is not None and not {"-a", NAME_FLAG} & set(earlier.arguments)
        if has_an_alias or had_none or self.is_known_by_its_path:
            return ()
        return (NAME_FLAG, self.name)

    def at_home(self, words: Spelling) -> Spelling:
        """Give the paths in `args` that start with ~ in full, as a shell would have."""
        home = f"{self.host.setup.home}/"
        own = self.settings.args
        return tuple(FROM_HOME.sub(lambda _: home, word) if word in own else word for word in words)

    def options(self, settings: ServerSpec) -> list[Option]:
        return arguments.wanted_options(
            self.recipe.engine, settings, self.host.facts.cores.physical
        )

    def key(self, build: Build, models: Models) -> str:
        """Return the fingerprint of all that decides how the server runs."""
        return self._key_of(self._in_the_key(models), build, models)

    def _key_of(self, settings: ServerSpec, build: Build, models: Models) -> str:
        addresses = addresses_of(settings)
        parts: list[object] = [
            build.id,
            self.options(settings),
            [(model.path, model.identity) for model in models.values()],
            (*addresses.public, needs_key(settings)),
            defaults.environment_for(settings) | settings.environment,
        ]
        # Only where they are set, so that the keys which earlier releases stored still hold.
        if settings.wrapper:
            parts.append(settings.wrapper)
        if settings.idle_unload:
            parts.append((settings.idle_unload, addresses.process))
        if settings.behind_door:
            parts.append(("door", addresses.process))
        return fingerprint(*parts)

    def assemble(self, build: Build, models: Models) -> Generation:
        heads.require_a_match(self.settings, models)
        copy = None
        if self._loads_a_repacked_copy(models):
            copy = repacked.copy_of(self.host, build, models["model"])
        settings = self.in_effect(models)
        loaded = dict(models)
        if copy:
            settings, loaded["model"] = replace(settings, repack=False), copy
        accepted = self._accepted_arguments(build, settings, models)
        files = []
        for role, model in loaded.items():
            files += [FILE_FLAGS[role], model.path]
        inherit_key(self.host, self.name, self.known_as)
        if needs_key(self.settings):
            key_file = ensure_key(self.host, self.name)
            files += [KEY_FLAG, str(key_file)]
        quick_start = defaults.for_a_quick_start(settings, self.engine)
        return Generation(
            id=str(self.host.state.generations_made + 1),
            key=self.key(build, models),
            build=build,
            engine=self.engine,
            settings=self.settings,
            arguments=(*files, *self.naming, *self.at_home(accepted)),
            environment=defaults.environment_for(settings) | quick_start,
            tuning=self.tuning,
            repacked=copy,
            **_as_fields(models),
        )

    def _accepted_arguments(self, build: Build, settings: ServerSpec, models: Models) -> Spelling:
        """Ask the binary how it spells the settings."""
        host = self.host
        complaint = partial(probe.complaint, binary(host.layout, build))
        in_use = self._arguments_to_keep(build)
        placed = self._with_layers_placed(settings, models)

        def negotiate() -> Spelling:
            # A build that can measure the card itself places layers better than any estimate.
            places_its_own = placed != settings and complaint(("--fit", "on")) is None
            chosen = settings if places_its_own else placed
            cores = host.facts.cores.physical
            engine = self.recipe.engine
            return arguments.for_binary(engine, chosen, cores, complaint, in_use, host.reporter)

        return in_build_sandbox(host, tuple[str, ...], negotiate)

    def _arguments_to_keep(self, build: Build) -> tuple[str, ...]:
        """Return the incumbent's if the settings are unchanged, since no update may drop a flag."""
        incumbent = self.incumbent
        if incumbent is None or incumbent.build.engine != build.engine:
            return ()
        return incumbent.arguments if incumbent.settings == self.settings else ()

    def _with_layers_placed(self, settings: ServerSpec, models: Models) -> ServerSpec:
        if self.engine.backend == "cpu":
            return settings
        demand = self.demand(settings, models)
        if demand is None:
            return settings
        beside_it = list(room.neighbours(self.host, self.name, only_lasting=True))
        return room.with_placement(room.room_for(self.host, self.engine, beside_it), demand)

    def demand(self, settings: ServerSpec, models: Models) -> room.MemoryDemand | None:
        shapes = room.shapes_of(models)
        return room.MemoryDemand(settings, self.engine, shapes) if shapes else None

    def room_left(self) -> room.Room:
        others = list(room.neighbours(self.host, self.name))
        return room.room_for(self.host, self.engine, others)


def from_host_file(
    host: Host, restore: Mapping[str, Served] | None = None, hub_token: str | None = None
) -> list[Wanted]:
    """Return what each server of the host file should be running."""
    everyone = []
    for name, settings in host.spec.servers_as_placed().items():
        last = host.state.last_served(known_as(host, name, settings))
        tuning = overlay.tuning_of(last) if last else None
        wanted = Wanted.tuned(host, name, access.as_wanted(host, name, settings), tuning)
        restoring = restore.get(name) if restore else None
        everyone.append(replace(wanted, restoring=restoring, hub_token=hub_token))
    return everyone


def _as_fields(models: Models) -> dict[str, Any]:
    return {
        "model": models["model"],
        "draft": models.get("draft"),
        "projector": models.get("mmproj"),
        "adapter": models.get("adapter"),
    }
