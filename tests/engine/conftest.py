import shutil
import subprocess
from pathlib import Path

import pytest

from tests.lab.controller import CHECKOUT, Controller
from tests.lab.engines import COMPILE_PATIENCE, host_ccache


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The README's first command, run in a copy of the checkout that has no .venv."""
    clone = tmp_path_factory.mktemp("clone")
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=CHECKOUT, text=True).splitlines():
        (clone / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(CHECKOUT / name, clone / name)
    controller = Controller(clone, "demo")
    controller.command, controller.patience = ["./inv"], COMPILE_PATIENCE
    controller.environment |= host_ccache()
    try:
        controller.provisioned = controller.run("provision")
        yield controller
    finally:
        controller.run("destroy", "--yes")


@pytest.fixture(scope="session")
def smol(demo):
    return Path(demo.server()["model"])
