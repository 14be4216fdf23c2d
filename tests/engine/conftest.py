import os
from dataclasses import asdict
from pathlib import Path

import pytest

from tests.lab.controller import Controller, Result
from tests.lab.engines import COMPILE_PATIENCE, host_ccache
from tests.lab.installs import copy_of_the_checkout
from tests.lab.sharing import shared_by_workers


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The README's first command, run in a copy of the checkout that has no .venv."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "demo"
    controller = Controller(folder / "clone", "demo")
    controller.command, controller.patience = ["./inv"], COMPILE_PATIENCE
    controller.environment |= host_ccache()

    def provision():
        copy_of_the_checkout(controller.folder)
        return {"provisioned": asdict(controller.run("provision")), "model": controller.server()["model"]}

    with shared_by_workers(folder, provision, lambda: controller.run("destroy", "--yes")) as made:
        controller.provisioned, controller.model = Result(**made["provisioned"]), Path(made["model"])
        yield controller


@pytest.fixture(scope="session")
def smol(demo):
    return demo.model
