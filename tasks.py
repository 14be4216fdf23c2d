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
# Each is a module.
BENCHMARKS_OF_A_MODEL = (
    "native",
    "busy",
    "door",
    "gate",
    "exam",
    "guest",
    "ladder",
    "memory",
    "vulkan",
    "watch",
)
OTHER_BENCHMARKS = ("fleet", "cuda")
BENCHMARKS = ", ".join([*BENCHMARKS_OF_A_MODEL, *OTHER_BENCHMARKS])


def run_module(context: Context, *words: str) -> None:
    if context.config.run.dry:
        print("would run:", *words)
        return
    finished = subprocess.run([sys.executable, "-m", *words], cwd=ROOT, env=ENVIRONMENT)
    if finished.returncode != 0:
        raise Exit(code=1)


def run_tests(context: Context, markers: list[str], *options: str) -> None:
    run_module(context, "pytest", *options, "-m", " and ".join(markers))


def install_test_tools(context: Context) -> None:
    from llamawright.agent.door.nginx import NGINX
    from llamawright.agent.system import packages

    curl = packages.Tool("curl", packages.programs("curl"), ("curl", "curl", "curl"))
    pgrep = packages.Tool("pgrep", packages.programs("pgrep"), ("procps", "procps-ng", "procps-ng"))
    lacking = packages.missing(
        [packages.COMPILER, packages.CMAKE, packages.GIT, curl, pgrep, NGINX]
    )
    if not lacking or context.config.run.dry:
        return
    names = ", ".join(tool.name for tool in lacking)
    print(f"Installing {names}, for the tests.", file=sys.stderr)
    as_root = [] if os.geteuid() == 0 else ["sudo"]
    install = [*as_root, "sh", "-c", packages.install_script(lacking)]
    finished = subprocess.run(install, stdout=subprocess.DEVNULL)
    if finished.returncode != 0:
        raise Exit("That failed. Install them, and run this again.", 1)


@command(
    all="Add the longer scenarios, guests with real systemd (these need root), and real engines.",
    extended="With --all: add repeated trials, more engines and other Pythons. Needs micromamba.",
    vm="Run only the tests that boot QEMU VMs through the Proxmox simulator. Needs root.",
)
def test(context: Context, all: bool = False, extended: bool = False, vm: bool = False) -> None:
    """Run the quick tests, which need no root."""
    install_test_tools(context)
    run_module(context, "compileall", "-q", "src", "tests/lab")  # once, and not in every worker
    if vm:
        run_tests(context, ["vm"], "-n", "2")
        return
    limits = [] if all and extended else ["not extended"]
    rootless = ["not system", "not engine", "not vm", *limits]
    if not all:
        rootless.append("not slow")
    # Both of these tiers wait a lot, so it takes this many at once to keep two cores busy.
    run_tests(context, rootless, "-n", "6", "--dist", "loadgroup")
    if all:
        run_tests(context, ["system", "not engine", *limits], "-n", "5", "--dist", "loadfile")
        run_tests(context, ["engine", *limits])


@command()
def lint(context: Context) -> None:
    """Run ruff on everything, and strict mypy on the source."""
    run_module(context, "ruff", "check")
    run_module(context, "ruff", "format", "--check")
    run_module(context, "mypy")


@command(
    name=f"One of: {BENCHMARKS}.",
    model="A GGUF file, such as the demo's, for those that serve one.",
)
def benchmark(context: Context, name: str = "native", model: str = "") -> None:
    """Measure one of the figures in the docs. Run nothing else meanwhile."""
    if name in OTHER_BENCHMARKS:
        run_module(context, f"benchmarks.{name}")
        return
    if name not in BENCHMARKS_OF_A_MODEL:
        raise Exit(f"There is no benchmark `{name}`. Choose from: {BENCHMARKS}.", 2)
    if not Path(model).is_file():
        where = "`status --host demo --json` shows where the demo's is."
        raise Exit(f"Give a GGUF file with --model. {where}", 2)
    run_module(context, f"benchmarks.{name}", str(Path(model).resolve()))


@command()
def reference(context: Context) -> None:
    """Write docs/settings.md and the JSON Schema from the settings' declarations."""
    from llamawright.config.reference import schema_text, settings_page

    if not context.config.run.dry:
        (ROOT / "docs/settings.md").write_text(settings_page())
        (ROOT / "docs/host.schema.json").write_text(schema_text())


for task in (test, lint, benchmark, reference):
    ns.add_task(task)
