"""The package's tasks, and those for working on it."""

import os
import subprocess
import sys
from pathlib import Path

from invoke.context import Context
from invoke.exceptions import Exit

ROOT = Path(__file__).parent
sys.path.insert(0, str(ROOT / "src"))

from llamawright.tasks import ns  # noqa: E402
from llamawright.tasks.frame import command  # noqa: E402

# Without cached bytecode, each of the tests' processes would compile what it imports.
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT / "src"), "PYTHONDONTWRITEBYTECODE": ""}
# Each with its module and arguments, or None for one that is named after its module and takes the model.
BENCHMARKS = dict.fromkeys(("native", "gate", "guest", "ladder", "memory")) | {
    "fleet": ("benchmarks.fleet",),
    "cuda": ("benchmarks.gpu", "cuda"),
    "vulkan": ("benchmarks.gpu", "vulkan"),
}


def run_module(context: Context, *words: str) -> None:
    if context.config.run.dry:
        print("would run:", *words)
    elif subprocess.run([sys.executable, "-m", *words], cwd=ROOT, env=ENVIRONMENT).returncode:
        raise Exit(code=1)


def install_test_tools(context: Context) -> None:
    from llamawright.agent.system import packages

    tools = [packages.COMPILER, packages.CMAKE, packages.GIT]
    tools += [packages.Tool("curl", packages.programs("curl"), ("curl",) * 3)]
    tools += [
        packages.Tool("pgrep", packages.programs("pgrep"), ("procps", "procps-ng", "procps-ng"))
    ]
    if (lacking := packages.missing(tools)) and not context.config.run.dry:
        print(
            f"Installing {', '.join(tool.name for tool in lacking)}, for the tests.",
            file=sys.stderr,
        )
        sudo = ["sudo"] * (os.geteuid() != 0)
        if subprocess.run(
            [*sudo, "sh", "-c", packages.install_script(lacking)], stdout=subprocess.DEVNULL
        ).returncode:
            raise Exit("That failed. Install them, and run this again.", 1)


@command(
    all="Add the longer scenarios, guests with real systemd, which need root, and the real engines.",
    extended="With --all: add repeated trials, more real engines, and other Pythons. Needs micromamba.",
    vm="Run only the tests that boot QEMU VMs through the Proxmox simulator. Needs root.",
)
def test(context: Context, all: bool = False, extended: bool = False, vm: bool = False) -> None:
    """Run the quick tests, which need no root."""
    install_test_tools(context)
    if vm:
        run_module(context, "pytest", "-n", "2", "-m", "vm")
        return
    run_module(context, "compileall", "-q", "src", "tests/lab")  # once, and not in every worker
    # These mostly wait, so more of them run at once than there are cores.
    usual = "" if all and extended else " and not extended"
    rootless = f"not system and not engine and not vm{usual}" + ("" if all else " and not slow")
    run_module(context, "pytest", "-n", "6", "--dist", "loadgroup", "-m", rootless)
    if all:
        run_module(
            context,
            "pytest",
            "-n",
            "2",
            "--dist",
            "loadfile",
            "-m",
            f"system and not engine{usual}",
        )
        run_module(context, "pytest", "-m", f"engine{usual}")


@command()
def lint(context: Context) -> None:
    """Run ruff on everything, and strict mypy on the source."""
    run_module(context, "ruff", "check")
    run_module(context, "ruff", "format", "--check")
    run_module(context, "mypy")


@command(
    name=f"One of: {', '.join(BENCHMARKS)}.",
    model="A GGUF file, such as the demo's, for those that serve one.",
)
def benchmark(context: Context, name: str = "native", model: str = "") -> None:
    """Measure one of the figures in the docs. Run nothing else meanwhile."""
    if name not in BENCHMARKS:
        raise Exit(f"There is no benchmark `{name}`. Choose from: {', '.join(BENCHMARKS)}.", 2)
    if BENCHMARKS[name] is None and not Path(model).is_file():
        raise Exit(
            "Give a GGUF file with --model. `status --host demo --json` shows where the demo's is.",
            2,
        )
    run_module(context, *(BENCHMARKS[name] or (f"benchmarks.{name}", str(Path(model).resolve()))))


@command()
def reference(context: Context) -> None:
    """Write docs/settings.md and the JSON Schema from the settings' declarations."""
    from llamawright.config.reference import settings_page
    from llamawright.config.schema import schema_text

    if not context.config.run.dry:
        (ROOT / "docs/settings.md").write_text(settings_page())
        (ROOT / "docs/host.schema.json").write_text(schema_text())


for own in (test, lint, benchmark, reference):
    ns.add_task(own)
