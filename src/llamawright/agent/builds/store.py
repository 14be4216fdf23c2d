"""Finding a finished build, or making one."""

import json
import re
import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TextIO

from ..hardware.isa import features_of, names
from ..hardware.resources import read_memory
from ..host import Host
from ..store import codec
from ..store.programs import binary
from ..store.state import Build
from ..system import accounts
from ..system.files import new_folder, read_text, require_space
from . import cmake, probe
from .recipe import Recipe
from .sandbox import in_build_sandbox
from .source import Source

MANIFEST = "manifest.json"
ARCHITECTURES = "architectures"
ARCHITECTURE = re.compile(r'\{\s*LLM_ARCH_\w+,\s*"([^"]+)"')


@dataclass(frozen=True)
class Checkout:
    """What is known of a build before it is compiled."""

    folder: str
    label: str
    architectures: list[str]


def find_build(host: Host, recipe: Recipe, commit: str) -> Build | None:
    """Find a compiled build of that recipe and commit, preferring one that is in service."""
    for generation in host.state.incumbents().values():
        is_met = recipe.is_met_by(generation.build, commit, host.spec.rebuild.ignore)
        if is_met and binary(host.layout, generation.build).exists():
            return generation.build
    return read_build(host, recipe.build_id(commit))


def read_build(host: Host, build_id: str) -> Build | None:
    """Return the build of that name, if it is all there."""
    manifest = host.layout.builds / build_id / MANIFEST
    try:
        build = codec.decode(Build, json.loads(manifest.read_bytes()))
    except (FileNotFoundError, ValueError):
        return None
    return build if binary(host.layout, build).exists() else None


def architectures_of(host: Host, build: Build | Checkout) -> list[str]:
    """List the model architectures that the build can load, or none if that is not known."""
    if isinstance(build, Checkout):
        return build.architectures
    return read_text(host.layout.builds / build.id / ARCHITECTURES).split()


def architectures_in(source: Path) -> list[str]:
    return ARCHITECTURE.findall(read_text(source / "src/llama-arch.cpp"))


def make_build(host: Host, recipe: Recipe, commit: str, spare_memory: int) -> Build:
    """Compile that commit in the build sandbox, and add the result to the host's builds."""
    require_space(host.layout.work, 0, "a build")
    folder = host.layout.work / "build"
    with host.layout.log("build").open("w") as log:
        work = partial(_compile, host, recipe, commit, folder, spare_memory, log)
        build = in_build_sandbox(host, Build, work, yielding=True)
    # The id becomes a path, so it is not taken on the build account's word.
    build = replace(build, id=recipe.build_id(commit))
    _store(host, build, folder)
    uses = " ".join(build.features) or "no vector extension"
    host.reporter.note(
        f"built {build.engine} {build.label} in {build.compile_seconds:.0f} s; it uses {uses}"
    )
    return build


def make_tool(host: Host, recipe: Recipe, build: Build, name: str) -> Path:
    """Compile one more of a build's programs, which few hosts need, in the build sandbox."""
    folder = host.layout.work / "build"
    if (in_the_archive := binary(host.layout, build, name)).exists():
        return in_the_archive

    def work(log: TextIO) -> None:
        tree = Source(host, recipe.spec).lay_out(build.commit)
        options = build.cmake or _options_and_features(host, recipe)[0]
        project = _configured(host, recipe, build.commit, tree.folder, options, log)
        project.compile(recipe.jobs(read_memory().available), targets=(name,))

    with host.layout.log("build").open("w") as log:
        in_build_sandbox(host, type(None), partial(work, log), yielding=True)
    return folder / "bin" / name


def _configured(
    host: Host, recipe: Recipe, commit: str, source: Path, options: dict[str, str], log: TextIO
) -> cmake.Project:
    engine = recipe.engine
    project = cmake.Project(source, host.layout.work / "build", log, host.reporter)
    project.configure(
        {**engine.older_options, **options},
        may_lack=[*engine.newer_options, *engine.older_options],
        identity=recipe.build_id(commit),
        script=engine.build_script,
    )
    return project


def _store(host: Host, build: Build, folder: Path) -> None:
    """Copy what was compiled in `folder` to where the build account cannot change it."""
    account = host.build_account
    with new_folder(host.layout.builds / build.id) as staging:
        (staging / "bin").mkdir()
        for name in cmake.TARGETS:
            accounts.take_file(account, folder / "bin" / name, staging / "bin" / name, 0o755)
        accounts.take_file(account, folder / ARCHITECTURES, staging / ARCHITECTURES, 0o644)
        (staging / MANIFEST).write_text(codec.dumps(build, indent=1))


def _compile(
    host: Host, recipe: Recipe, commit: str, folder: Path, spare_memory: int, log: TextIO
) -> Build:
    """Compile that commit in `folder`, and check the server. This runs as the build account."""
    engine = recipe.engine
    cpu = recipe.facts.cpu
    tree = Source(host, recipe.spec).lay_out(commit)
    options, features = _options_and_features(host, recipe)

    started = time.monotonic()
    project = _configured(host, recipe, commit, tree.folder, options, log)
    (folder / ARCHITECTURES).write_text("\n".join(architectures_in(tree.folder)))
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


def _options_and_features(host: Host, recipe: Recipe) -> tuple[dict[str, str], list[str]]:
    """Return the CMake options that this toolchain can meet, and the CPU features they turn on."""
    engine = recipe.engine
    cpu = recipe.facts.cpu
    compiler = recipe.spec.compiler or "cc"
    too_new = cmake.beyond_the_toolchain(compiler, cpu, host.layout.work / "tmp")
    if too_new:
        host.reporter.warn(
            f"The compiler or assembler is too old for {', '.join(too_new)}; "
            "a newer one would use it."
        )
    if recipe.spec.openblas and "GGML_BLAS" not in recipe.cmake():
        host.reporter.note(f"`openblas` is left out: it has no effect on {engine.name}")
    options = recipe.cmake(without=too_new)
    switched_off = [
        name for name, option in engine.isa_options.items() if options.get(option, "ON") != "ON"
    ]
    features = features_of(cpu, without=[*too_new, *switched_off])
    return options, names(features)
