from pathlib import Path

import pytest

from tests.lab.controller import Controller
from tests.lab.engines import COMPILE_PATIENCE, host_ccache
from tests.lab.installs import copy_of_the_checkout


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The README's first command, run in a copy of the checkout that has no .venv."""
    clone = copy_of_the_checkout(tmp_path_factory.mktemp("clone"))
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
