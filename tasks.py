"""The package's tasks, and those for working on it."""

import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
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
    "translation",
    "gate",
    "exam",
    "first-answer",
    "guest",
    "house",
    "search",
    "memory",
    "vulkan",
    "warm",
    "watch",
)
OTHER_BENCHMARKS = ("fleet", "scale", "cuda")
BENCHMARKS = ", ".join([*BENCHMARKS_OF_A_MODEL, *OTHER_BENCHMARKS])


def run_module(context: Context, *words: str, environment: dict[str, str] = ENVIRONMENT) -> None:
    if context.config.run.dry:
        print("would run:", *words)
        return
    finished = subprocess.run([sys.executable, "-m", *words], cwd=ROOT, env=environment)
    if finished.returncode != 0:
        raise Exit(code=1)


@contextmanager
def timed(context: Context, what: str) -> Iterator[None]:
    began = time.monotonic()
    try:
        yield
    finally:
        minutes, seconds = divmod(round(time.monotonic() - began), 60)
        if not context.config.run.dry:
            print(f"Time for {what}: {minutes} min {seconds} s", flush=True)


@contextmanager
def preparing(context: Context, environment: dict[str, str]) -> Iterator[None]:
    """Make the guests' image and compile the engines during the block, and finish that after it."""
    if context.config.run.dry:
        yield
        return
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", "tests.lab.prepare"],
            cwd=ROOT,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            yield
            with timed(context, "the rest of the engines' compiles"):
                process.wait()
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGTERM)
                process.wait()
        if process.returncode != 0:
            log.seek(0)
            print(*log.readlines()[-40:], sep="", file=sys.stderr)
            print("Compiling ahead failed, so the tests compile what they need.", file=sys.stderr)


def install_test_tools(context: Context) -> None:
    from llamawright.agent.system import packages

    curl = packages.Tool("curl", packages.programs("curl"), ("curl", "curl", "curl"))
    pgrep = packages.Tool("pgrep", packages.programs("pgrep"), ("procps", "procps-ng", "procps-ng"))
    lacking = packages.missing([packages.COMPILER, packages.CMAKE, packages.GIT, curl, pgrep])
    if not lacking or context.config.run.dry:
        return
    names = ", ".join(tool.name for tool in lacking)
    print(f"Installing {names}, for the tests.", file=sys.stderr)
    as_root = [] if os.geteuid() == 0 else ["sudo"]
    install = [*as_root, "sh", "-c", packages.install_script(lacking)]
    finished = subprocess.run(install, stdout=subprocess.DEVNULL)
    if finished.returncode != 0:
        raise Exit("That failed. Install them, and run this again.", 1)


def install_test_libraries(context: Context) -> None:
    pins = ("-r", "requirements-test.txt", "-c", "requirements.txt")
    run_module(context, "pip", "install", "--quiet", "--disable-pip-version-check", *pins)


@command(
    all="Add longer scenarios, real engines, and guests with systemd. Needs root and micromamba.",
    extended="With --all: add repeated trials, more engines and other Pythons.",
    vm="Run only the tests that boot QEMU VMs through the Proxmox simulator. Needs root.",
)
def test(context: Context, all: bool = False, extended: bool = False, vm: bool = False) -> None:
    """Run the quick tests, which need no root."""
    install_test_tools(context)
    install_test_libraries(context)
    run_module(context, "compileall", "-q", "src", "tests/lab")  # once, and not in every worker
    limits = [] if all and extended else ["not extended"]
    # Otherwise the engines are optimised only where that matters: see tests/lab/compiling.py.
    environment = ENVIRONMENT | ({} if limits else {"LLAMAWRIGHT_LAB_BUILDS": "optimised"})

    def run_tier(name: str, markers: list[str], *options: str) -> None:
        words = ["pytest", *options, "-m", " and ".join(markers)]
        if all:  # thousands of real processes share the cores, so one now and then is late
            words += ["--reruns", "1", "-rfER"]
        with timed(context, name):
            run_module(context, *words, environment=environment)

    if vm:
        run_tier("the tests in VMs", ["vm"], "-n", "2")
        return
    # The first two tiers wait a lot, so it takes this many at once to keep two cores busy.
    rootless = ["not system", "not engine", "not vm", *limits]
    many_at_once = ("-n", "6", "--dist", "loadgroup", "--ignore", "tests/engine")
    if not all:
        run_tier("the quick tests", [*rootless, "not slow"], *many_at_once)
        return
    with preparing(context, environment):
        run_tier("the tests with no root", rootless, *many_at_once)
        run_tier("the tests in guests", ["system", "not engine", *limits], *many_at_once)
    # These need a core each, and the extended ones compare speeds, so they need both.
    one_for_each_core = ("-n", "2", "--dist", "loadgroup") if limits else ()
    run_tier("the tests on real engines", ["engine", *limits], *one_for_each_core)


@command()
def lint(context: Context) -> None:
    """Run ruff on everything, and strict mypy on the source."""
    install_test_libraries(context)
    run_module(context, "ruff", "check")
    run_module(context, "ruff", "format", "--check")
    run_module(context, "mypy")


@command(
    name=f"One of: {BENCHMARKS}.",
    model="A GGUF file, such as the demo's, for those that serve one.",
    options="More options for it, in quotes. Give it --help to see them.",
)
def benchmark(context: Context, name: str = "native", model: str = "", options: str = "") -> None:
    """Measure one of the figures in the docs. Run nothing else meanwhile."""
    if name in OTHER_BENCHMARKS:
        install_test_libraries(context)
        run_module(context, f"benchmarks.{name}", *shlex.split(options))
        return
    if name not in BENCHMARKS_OF_A_MODEL:
        raise Exit(f"There is no benchmark `{name}`. Choose from: {BENCHMARKS}.", 2)
    if not Path(model).is_file():
        where = "`status --host demo --json` shows where the demo's is."
        raise Exit(f"Give a GGUF file with --model. {where}", 2)
    install_test_libraries(context)
    run_module(
        context,
        f"benchmarks.{name.replace('-', '_')}",
        str(Path(model).resolve()),
        *shlex.split(options),
    )


@command()
def reference(context: Context) -> None:
    """Write docs/settings.md and the JSON Schema from the settings' declarations."""
    from llamawright.config.reference import schema_text, settings_page

    if not context.config.run.dry:
        (ROOT / "docs/settings.md").write_text(settings_page())
        (ROOT / "docs/host.schema.json").write_text(schema_text())


for task in (test, lint, benchmark, reference):
    ns.add_task(task)
