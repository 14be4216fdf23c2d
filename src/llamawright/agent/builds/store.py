"""Finding a finished build, or making one."""

import json
import re
import time
from dataclasses import replace
from pathlib import Path
from typing import TextIO

from .. import codec
from ..hardware.isa import features_of, names
from ..host import Host
from ..state import Build
from ..system import accounts
from ..system.files import new_folder, read_text, require_space
from . import cmake, probe
from .recipe import Recipe
from .source import Source
from .workshop import in_workshop

MANIFEST, ARCHITECTURES = "manifest.json", "architectures"
ARCHITECTURE = re.compile(r'\{\s*LLM_ARCH_\w+,\s*"([^"]+)"')


def find_build(host: Host, recipe: Recipe, commit: str) -> Build | None:
    for generation in host.state.incumbents().values():
        if recipe.is_met_by(generation.build, commit, host.spec.rebuild.ignore):
            return generation.build
    manifest = host.layout.builds / recipe.build_id(commit) / MANIFEST
    return codec.decode(Build, json.loads(manifest.read_bytes())) if manifest.exists() else None


def architectures_of(host: Host, build: Build) -> list[str]:
    """Empty where that is not known."""
    return read_text(host.layout.builds / build.id / ARCHITECTURES).split()


def make_build(host: Host, recipe: Recipe, commit: str, spare_memory: int) -> Build:
    require_space(host.layout.work, 0, "a build")
    folder = host.layout.work / "build"
    with host.layout.log("build").open("w") as log:
        build = in_workshop(host, Build, lambda: _compile(host, recipe, commit, folder, spare_memory, log))
    build = replace(build, id=recipe.build_id(commit))  # a path, so not on the build account's word
    with new_folder(host.layout.builds / build.id) as staging:
        (staging / "bin").mkdir()
        for name in cmake.TARGETS:
            accounts.take_file(host.build_account, folder / "bin" / name, staging / "bin" / name, 0o755)
        accounts.take_file(host.build_account, folder / ARCHITECTURES, staging / ARCHITECTURES, 0o644)
        (staging / MANIFEST).write_text(codec.dumps(build, indent=1))
    uses = " ".join(build.features) or "no vector extension"
    host.reporter.note(f"built {build.engine} {build.label} in {build.compile_seconds:.0f} s; it uses {uses}")
    return build


def _compile(host: Host, recipe: Recipe, commit: str, folder: Path, spare_memory: int, log: TextIO) -> Build:
    engine, cpu = recipe.engine, recipe.facts.cpu
    tree = Source(host, recipe.spec).lay_out(commit)
    too_new = cmake.beyond_the_toolchain(recipe.spec.compiler or "cc", cpu, host.layout.work / "tmp")
    if too_new:
        host.reporter.warn(f"The compiler or assembler is too old for {', '.join(too_new)}; a newer one would use it.")
    if recipe.spec.openblas and "GGML_BLAS" not in recipe.cmake():
        host.reporter.note(f"`openblas` is left out: it has no effect on {engine.name}")
    options = recipe.cmake(too_new)
    switched_off = [name for name, option in engine.isa_options.items() if options.get(option, "ON") != "ON"]
    features = names(features_of(cpu, without=[*too_new, *switched_off]))
    started = time.monotonic()
    project = cmake.Project(tree.folder, folder, log, host.reporter)
    may_lack = [*engine.newer_options, *engine.older_options]
    project.configure({**engine.older_options, **options}, may_lack, recipe.build_id(commit), engine.build_script)
    (folder / ARCHITECTURES).write_text("\n".join(ARCHITECTURE.findall(read_text(tree.folder / "src/llama-arch.cpp"))))
    project.compile(recipe.jobs(spare_memory))
    seconds = time.monotonic() - started
    probe.check_report(engine, folder / "bin/llama-server", features)
    return Build(
        id=recipe.build_id(commit),
        engine=engine.name,
        commit=commit,
        label=tree.label,
        recipe=recipe.fingerprint,
        cmake=options,
        cpu_features=tuple(names(features_of(cpu))),
        features=tuple(features),
        software=recipe.software,
        built_at=time.time(),
        compile_seconds=seconds,
    )
