"""What to compile for this host, decided from its facts without touching anything."""

from collections.abc import Collection
from dataclasses import dataclass, fields, replace

from ..codec import fingerprint
from ..engines import Engine, engine_named
from ..errors import Failure
from ..hardware.facts import Facts
from ..hardware.isa import features_of, names
from ..hardware.software import COMPILERS, Software, find_nvcc, version_of
from ..spec import EngineSource, EngineSpec, ServerSpec
from ..state import Build

CUDA_MEMORY_PER_JOB = 5 << 29
MEMORY_TO_LEAVE = 1 << 29


@dataclass(frozen=True)
class Recipe:
    spec: EngineSpec
    facts: Facts
    servers: Collection[ServerSpec]

    @property
    def engine(self) -> Engine:
        return engine_named(self.spec.name)

    @property
    def software(self) -> Software:
        chosen = COMPILERS.get(self.spec.compiler)
        return replace(self.facts.software, compiler=version_of(chosen[1])) if chosen else self.facts.software

    def cmake(self, without: Collection[str] = ()) -> dict[str, str]:
        cpu = self.facts.cpu
        options = self.engine.cmake_options(self.spec, cpu, self.engine.usable_features(cpu, without))
        return options | self.engine.leaner_build_options(self.servers) | self._cuda_options() | self.spec.cmake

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
        each = CUDA_MEMORY_PER_JOB if self.spec.backend == "cuda" else self.engine.memory_per_job
        return self.spec.jobs or max(1, min(self.facts.cores.logical, (spare_memory - MEMORY_TO_LEAVE) // each))

    def _cuda_options(self) -> dict[str, str]:
        if self.spec.backend != "cuda":
            return {}
        nvcc = find_nvcc()
        if not self.facts.gpus or not nvcc:
            raise Failure(
                f"`engine.backend` is cuda, but {'nvidia-smi shows no card' if nvcc else 'there is no nvcc'}.",
                "Install NVIDIA's driver and CUDA toolkit on the host and reboot it, or set `backend: cpu`.",
            )
        # Real code only: PTX from a toolkit that is newer than the driver fails at run time.
        cards = sorted({f"{gpu.compute_capability.replace('.', '')}-real" for gpu in self.facts.gpus})
        caches = {(server.cache_type_k or "f16", server.cache_type_v or "f16") for server in self.servers}
        return {
            "CMAKE_CUDA_COMPILER": nvcc,
            "CMAKE_CUDA_ARCHITECTURES": ";".join(cards),
            **self.engine.cuda_cache_options(caches),
        }


def source_key(spec: EngineSpec) -> str:
    """While this stays the same, only a rebuild moves the commit."""
    return fingerprint(engine_named(spec.name).name, spec.source, spec.ref, spec.sha256)


def settings_key(spec: EngineSpec) -> str:
    return fingerprint(replace(spec, jobs=None, other=EngineSource()))


def software_changes(old: Software, new: Software) -> dict[str, tuple[str, str]]:
    versions = {each.name: (getattr(old, each.name), getattr(new, each.name)) for each in fields(Software)}
    return {name: pair for name, pair in versions.items() if pair[0] != pair[1]}
