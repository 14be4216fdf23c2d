"""The package's tasks, and those for working on it."""

import subprocess
import sys
from pathlib import Path

from invoke.context import Context
from invoke.exceptions import Exit

ROOT = Path(__file__).parent
sys.path.insert(0, str(ROOT / "src"))

from llamawright.tasks import ns  # noqa: E402
from llamawright.tasks.frame import command  # noqa: E402


def run_module(context: Context, *words: str) -> None:
    if context.config.run.dry:
        print("would run:", *words)
    elif subprocess.run([sys.executable, "-m", *words], cwd=ROOT).returncode:
        raise Exit(code=1)


@command(
    all="Add the tests on guests with real systemd, which need root, and on the real engines.",
    extended="With --all: add those that compile an engine a second time.",
)
def test(context: Context, all: bool = False, extended: bool = False) -> None:
    """Run the tests that need no root."""
    run_module(context, "pytest", "-n", "4", "-m", "not system and not engine")
    if all:
        run_module(context, "pytest", "-n", "2", "-m", "system and not engine")
        run_module(context, "pytest", "-m", "engine" if extended else "engine and not extended")


@command()
def lint(context: Context) -> None:
    """Run ruff on everything, and strict mypy on the source."""
    run_module(context, "ruff", "check")
    run_module(context, "ruff", "format", "--check")
    run_module(context, "mypy")


ns.add_task(test)
ns.add_task(lint)
