"""From nothing to a real engine in a real, unprivileged container, by way of the Proxmox simulator."""

import pytest

from tests.lab.container_host import container_host
from tests.lab.controller import run_printed_curl
from tests.lab.engines import COMPILE_PATIENCE, repository

pytestmark = [pytest.mark.engine, pytest.mark.system]


@pytest.mark.extended  # the stand-in serves in such a container in tests/system
def test_it_answers_and_a_second_run_changes_nothing(smol, tmp_path):
    with container_host(tmp_path, "ik_llama.cpp", repository("ik_llama.cpp"), smol) as lab:
        lab.controller.patience = COMPILE_PATIENCE
        first = lab.controller.run("provision")
        assert "install Python" in first.err and "Paris" in run_printed_curl(first.out)
        assert lab.controller.run("provision", "--json").json["changed"] is False
