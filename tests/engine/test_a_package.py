"""The demo from an installed package. This file sorts first, since the others keep a demo on the same port."""

import pytest

from tests.lab.controller import Controller, run_printed_curl
from tests.lab.engines import COMPILE_PATIENCE, host_ccache
from tests.lab.installs import installed

pytestmark = pytest.mark.engine


@pytest.mark.extended
@pytest.mark.parametrize("way", ["wheel", "git"])
def test_the_demo_from_an_installed_package(tmp_path, way):
    user = Controller(tmp_path / "elsewhere", "demo")
    user.file.parent.rmdir()
    user.command, user.patience = [installed(tmp_path, way)], COMPILE_PATIENCE
    user.environment = user.environment | host_ccache() | {"PYTHONPATH": ""}
    try:
        assert "Paris" in run_printed_curl(user.run("provision").out)
    finally:
        user.run("destroy", "--yes")
