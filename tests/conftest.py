import gc
import os
import signal
from contextlib import ExitStack

import pytest

from tests.lab import compiling, warm
from tests.lab.controller import CHECKOUT, Controller
from tests.lab.local import local_host

LONGEST_IN_GUESTS = ("test_year", "test_faults", "test_manual", "test_tuning")

# Two groups run at a time. Any other file takes its turn with those that use the demo's host.
ENGINE_GROUPS = dict.fromkeys(("test_container", "test_door", "test_ironkeep"), "engine-guests")
ENGINE_GROUPS |= dict.fromkeys(("test_moving", "test_ollama"), "engine-ollama")  # an import takes any Ollama it finds


def pytest_configure(config):
    # A shell's background job ignores SIGINT, and so would every command that a test interrupts.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ.setdefault(compiling.MODE, compiling.QUICK)
    os.environ.pop("LLAMAWRIGHT_COMMAND", None)  # `./inv test` sets it, and hints would follow it
    if warm.PROGRAM not in os.environ:  # xdist's workers share their parent's
        stack = ExitStack()
        stack.enter_context(warm.server())
        config.add_cleanup(stack.close)


@pytest.hookimpl(tryfirst=True)  # before xdist reads the groups
def pytest_collection_modifyitems(items):
    """Start with the long tests, so that the short ones fill their waits and none is left to the end."""
    items.sort(key=lambda item: "local" not in item.fixturenames and item.path.stem not in LONGEST_IN_GUESTS)
    for item in items:
        assert item.path.parent.name != "engine" or item.get_closest_marker("engine"), "no tier would run it"
        if item.get_closest_marker("engine"):
            item.add_marker(pytest.mark.xdist_group(ENGINE_GROUPS.get(item.path.stem, "engine-demo")))
        elif item.get_closest_marker("system") and not is_independent(item):
            item.add_marker(pytest.mark.xdist_group(f"{item.path.parent.name}-{item.path.stem}"))


def is_independent(item):
    """Whether a test that needs root may run beside the others of its file. Those that share a guest may not."""
    definitions = item._fixtureinfo.name2fixturedefs.values()
    shares_a_fixture = any(each[-1].scope == "module" for each in definitions)
    return item.path.parent.name in ("system", "year") and not shares_a_fixture


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Show the end of a guest's journal with a failure, since the guest does not outlive the test."""
    report = yield
    box = getattr(item, "funcargs", {}).get("box")
    if report.when == "call" and report.failed and hasattr(box, "guest") and box.guest.running:
        journal = box.guest.run("journalctl --no-hostname --lines 100 --unit 'llamawright*'", check=False)
        report.sections.append(("The guest's journal", journal.stdout))
    return report


def pytest_collection_finish():
    gc.freeze()  # what has been imported and collected stays, so no collection need look through it


@pytest.fixture(scope="session")
def shared():
    folder = CHECKOUT.parent / "shared"
    if not folder.is_dir():
        pytest.skip("../shared is absent")
    return folder


@pytest.fixture
def controller(tmp_path):
    return Controller(tmp_path)


@pytest.fixture
def local(tmp_path):
    """Nothing has been provisioned yet."""
    with local_host(tmp_path) as host:
        yield host


@pytest.fixture
def upstream(local):
    return local.upstream


@pytest.fixture
def serving(local):
    local.run("provision")
    local.settle()
    return local
