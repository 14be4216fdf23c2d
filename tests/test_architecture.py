import ast
import sys
from importlib.util import resolve_name

from tests.lab.controller import CHECKOUT

SOURCE = CHECKOUT / "src"
RANK = {
    "tasks": 6,
    "commands": 5,
    "display": 4,
    "steps": 3,
    "bench": 3,
    "proxmox": 2,
    "remote": 2,
    "config": 1,
    "agent": 0,
    "lazy": 0,
}
NOT_IN_PYTHON_3_10 = {"tomllib"}


def imports():
    """(package, file, module, whether it was relative) for each import in the source."""
    for path in SOURCE.glob("llamawright/*/**/*.py"):
        package = path.parent.relative_to(SOURCE).parts
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((package[1], path, alias.name, False) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), ".".join(package))
                yield from ((package[1], path, f"{module}.{alias.name}", node.level > 0) for alias in node.names)


def test_imports_point_one_way():
    ours = [
        (package, path, module.split(".")[1])
        for package, path, module, _ in imports()
        if module.startswith("llamawright.")
    ]
    assert len(ours) > 100
    assert [(path, used) for package, path, used in ours if used != package and RANK[used] >= RANK[package]] == []


def test_the_agent_needs_only_the_standard_library():
    absolute = {
        module.partition(".")[0] for package, _, module, relative in imports() if package == "agent" and not relative
    }
    assert "json" in absolute and absolute <= sys.stdlib_module_names - NOT_IN_PYTHON_3_10
