"""The tools that a build cannot do without."""

from ..spec import EngineSpec
from ..system import packages
from .pip import REQUIREMENT


def missing_for(engine: EngineSpec) -> list[packages.Tool]:
    tools = [packages.COMPILER, packages.CMAKE, packages.GIT]
    tools += [packages.VENV] if REQUIREMENT.fullmatch(engine.source or "") else []
    tools += [packages.OPENBLAS] if engine.openblas and engine.name != "ik_llama.cpp" else []
    tools += [packages.CLANG] if engine.compiler == "clang" else []
    tools += [packages.VULKAN] if engine.backend == "vulkan" else []
    return packages.missing(tools)
