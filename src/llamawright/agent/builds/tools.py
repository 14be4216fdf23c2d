"""The tools that a build cannot do without."""

from ..spec import EngineSpec
from ..system import packages
from .pip import REQUIREMENT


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
