"""What to compile for this host, decided from its facts without touching anything."""

from collections.abc import Collection
from dataclasses import dataclass, fields, replace
from functools import cached_property

from ..engines import Engine, engine_named
from ..engines.engine import cache_pairs
from ..hardware.facts import Facts
from ..hardware.gpu import VULKAN_DEVICE, cards_for
from ..hardware.isa import features_of, names
from ..hardware.software import COMPILERS, Software, version_of
from ..spec import EngineSource, EngineSpec, ServerSpec
from ..store.codec import fingerprint
from ..store.state import Build
from ..system import packages
from ..system.files import MIB
from . import toolkits
from .pip import REQUIREMENT

GPU_MEMORY_PER_JOB = 2560 * MIB
MEMORY_TO_LEAVE = 512 * MIB


def missing_for(engine: EngineSpec) -> list[packages.Tool]:
    tools = [packages.COMPILER, packages.CMAKE, packages.GIT]
    if REQUIREMENT.fullmatch(engine.source or ""):
        tools.append(packages.VENV)
    if engine.openblas and engine.name != "ik_llama.cpp":
        tools.append(packages.OPENBLAS)
    if engine.compiler == "clang":
        tools.append(packages.CLANG)
    if engine.backend == "vulkan":
        tools.append(packages.VULKAN)
    return packages.missing(tools)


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
        """The host's software, with the compiler that the host file chooses."""
        if self.spec.compiler not in COMPILERS:
            return self.facts.software
        _, cxx_compiler = COMPILERS[self.spec.compiler]
        return replace(self.facts.software, compiler=version_of(cxx_compiler))

    def cmake(self, without: Collection[str] = ()) -> dict[str, str]:
        """Work out CMake's options, leaving out the CPU features in `without`."""
        chosen = self._chosen_options(without)
        return toolkits.implied_by(chosen) | chosen

    def _chosen_options(self, without: Collection[str] = ()) -> dict[str, str]:
        cpu = self.facts.cpu
        features = self.engine.usable_features(cpu, without)
        options = {
            **self.engine.cmake_options(self.spec, cpu, features),
            **self.engine.leaner_build_options(self.servers),
            **self._gpu_options(),
            **self.spec.cmake,
        }
        return options | toolkits.workarounds_for(options)

    @property
    def fingerprint(self) -> str:
        """A hash of all that shapes a build, apart from the commit and the host's software."""
        engine = self.engine.name + self.engine.build_script
        features = names(features_of(self.facts.cpu))
        return fingerprint(engine, self.spec.subdirectory, self._chosen_options(), features)

    def build_id(self, commit: str) -> str:
        digest = fingerprint(commit, self.fingerprint, self.software)
        return f"{self.engine.name}-{commit[:9]}-{digest[:8]}"

    def is_met_by(self, build: Build, commit: str, ignoring: Collection[str]) -> bool:
        """Whether `build` is this recipe at that commit, but for the software in `ignoring`."""
        changed = set(software_changes(build.software, self.software)) - set(ignoring)
        is_the_same = build.recipe == self.fingerprint and build.commit == commit
        return is_the_same and not (changed or build.archive)

    def jobs(self, spare_memory: int) -> int:
        """Choose how many compilers run at once: as asked, or as many as cores and memory allow."""
        if self.spec.jobs:
            return self.spec.jobs
        per_job = self.engine.memory_per_job if self.spec.backend == "cpu" else GPU_MEMORY_PER_JOB
        fit_in_memory = (spare_memory - MEMORY_TO_LEAVE) // per_job
        return max(1, min(self.facts.cores.logical, fit_in_memory))

    def _gpu_options(self) -> dict[str, str]:
        backend = self.spec.backend
        self.engine.require_backend(backend, cards_for(backend, self.facts.gpus))
        if backend == "vulkan" and any(VULKAN_DEVICE in each.environment for each in self.servers):
            return {}  # the user knows of a device, which need not be a card on the PCI bus
        options = toolkits.options_for(backend, self.facts)
        if backend in ("cuda", "hip"):
            return options | self.engine.cuda_cache_options(cache_pairs(self.servers))
        return options


def source_key(spec: EngineSpec) -> str:
    """Hash where the source comes from. While it is the same, only a rebuild moves the commit."""
    return fingerprint(engine_named(spec.name).name, spec.source, spec.ref, spec.sha256)


def settings_key(spec: EngineSpec) -> str:
    """Hash the engine's settings, without those that have no effect on its binaries."""
    spec = replace(spec, jobs=None, install_driver=False, prebuilt=True, releases=None)
    return fingerprint(replace(spec, other=EngineSource()))


def software_changes(old: Software, new: Software) -> dict[str, tuple[str, str]]:
    """Give the old and the new version of each piece of software that differs."""
    changes = {}
    for field in fields(Software):
        before = getattr(old, field.name)
        after = getattr(new, field.name)
        if before != after:
            changes[field.name] = (before, after)
    return changes
