"""What to compile for this host, decided from its facts without touching anything."""

from collections.abc import Collection
from dataclasses import dataclass, fields, replace
from functools import cached_property

from ..codec import fingerprint
from ..engines import Engine, engine_named
from ..engines.engine import cache_pairs
from ..hardware.facts import Facts
from ..hardware.gpu import cards_for
from ..hardware.isa import features_of, names
from ..hardware.software import COMPILERS, Software, version_of
from ..spec import EngineSource, EngineSpec, ServerSpec
from ..state import Build
from . import toolkits

GPU_MEMORY_PER_JOB = 5 << 29
MEMORY_TO_LEAVE = 1 << 29


@dataclass(frozen=True)
class Recipe:
    spec: EngineSpec
    facts: Facts
    servers: Collection[ServerSpec]

    @property
    def engine(self) -> Engine:
        return engine_named(self.spec.name)

    @cached_property
    def software(self) -> Software:
        chosen = COMPILERS.get(self.spec.compiler)
        return replace(self.facts.software, compiler=version_of(chosen[1])) if chosen else self.facts.software

    def cmake(self, without: Collection[str] = ()) -> dict[str, str]:
        cpu = self.facts.cpu
        options = self.engine.cmake_options(self.spec, cpu, self.engine.usable_features(cpu, without))
        return options | self.engine.leaner_build_options(self.servers) | self._gpu_options() | self.spec.cmake

    @property
    def fingerprint(self) -> str:
        engine = self.engine.name + self.engine.build_script
        return fingerprint(engine, self.spec.subdirectory, self.cmake(), names(features_of(self.facts.cpu)))

    def build_id(self, commit: str) -> str:
        return f"{self.engine.name}-{commit[:9]}-{fingerprint(commit, self.fingerprint, self.software)[:8]}"

    def is_met_by(self, build: Build, commit: str, ignoring: Collection[str]) -> bool:
        changed = set(software_changes(build.software, self.software)) - set(ignoring)
        return (build.commit, build.recipe) == (commit, self.fingerprint) and not changed

    def jobs(self, spare_memory: int) -> int:
        each = GPU_MEMORY_PER_JOB if self.spec.backend != "cpu" else self.engine.memory_per_job
        return self.spec.jobs or max(1, min(self.facts.cores.logical, (spare_memory - MEMORY_TO_LEAVE) // each))

    def _gpu_options(self) -> dict[str, str]:
        backend = self.spec.backend
        self.engine.require_backend(backend, cards_for(backend, self.facts.gpus))
        options = toolkits.options_for(backend, self.facts)
        return options | (
            self.engine.cuda_cache_options(cache_pairs(self.servers)) if backend in ("cuda", "hip") else {}
        )


def source_key(spec: EngineSpec) -> str:
    """While this stays the same, only a rebuild moves the commit."""
    return fingerprint(engine_named(spec.name).name, spec.source, spec.ref, spec.sha256)


def settings_key(spec: EngineSpec) -> str:
    return fingerprint(replace(spec, jobs=None, install_driver=False, other=EngineSource()))


def software_changes(old: Software, new: Software) -> dict[str, tuple[str, str]]:
    versions = {each.name: (getattr(old, each.name), getattr(new, each.name)) for each in fields(Software)}
    return {name: pair for name, pair in versions.items() if pair[0] != pair[1]}
