"""From nothing to a real engine under real systemd, by way of the Proxmox simulator."""

import shutil

import pytest

from tests.lab import contract
from tests.lab.controller import eventually, is_healthy, run_printed_curl
from tests.lab.engines import COMPILE_PATIENCE, repository
from tests.lab.freezing import seconds_to_answer_after_a_freeze
from tests.lab.image import with_the_guests_libraries
from tests.lab.ironkeep import lab_ironkeep
from tests.lab.memory import MemoryContract
from tests.lab.owner import Messages, alerts_in
from tests.lab.under_test import EngineUnderTest

pytestmark = [pytest.mark.engine, pytest.mark.system]

ENGINES = ["ik_llama.cpp", pytest.param("llama.cpp", marks=pytest.mark.extended)]


@pytest.fixture(scope="module", params=ENGINES)
def ironkeep(request, smol, tmp_path_factory):
    with lab_ironkeep(tmp_path_factory.mktemp("ironkeep"), request.param, repository(request.param), smol) as lab:
        lab.engine, lab.controller.patience = request.param, COMPILE_PATIENCE
        lab.controller.write(servers={"chat": {"temperature": 0}})  # the answer is asserted on
        lab.provisioned = lab.controller.run("provision")
        yield lab


def test_it_serves_under_systemd_with_the_timer_on(ironkeep):
    assert "Paris" in run_printed_curl(ironkeep.provisioned.out)
    server, guest = ironkeep.controller.server(), ironkeep.guest
    assert server["engine"] == ironkeep.engine
    assert guest.run(f"ps -o user:20=,unit:80= -p {server['pid']}").stdout.split() == [
        "llamawright",
        "llamawright-ironkeep-server-chat.service",
    ]
    guest.run("systemctl is-enabled llamawright-ironkeep-rebuild.timer")
    guest.run("systemctl is-active llamawright-ironkeep-rebuild.timer")


def test_a_second_provision_changes_nothing(ironkeep):
    before, changes = ironkeep.controller.server(), len(ironkeep.pve.changes)
    assert ironkeep.controller.run("provision", "--json").json["changed"] is False
    assert (ironkeep.controller.server(), len(ironkeep.pve.changes)) == (before, changes)


def test_it_is_back_after_a_reboot(ironkeep):
    url = ironkeep.controller.server()["url"]
    ironkeep.guest.reboot()
    eventually(lambda: is_healthy(url))
    assert "Paris" in run_printed_curl(ironkeep.provisioned.out)


@pytest.mark.extended  # mostly a wait; tests/system does the same to the stand-in
def test_frozen_in_mid_request_it_answers_again_within_three_minutes_and_the_owner_is_told(ironkeep):
    controller, told = ironkeep.controller, Messages(ironkeep.guest.root / "srv/told", "/srv/told")
    controller.write(notify=told.notifier)
    controller.run("provision")
    assert seconds_to_answer_after_a_freeze(ironkeep, timeout=180) < 180
    (message,) = eventually(told.read)
    assert "chat" in message and alerts_in(controller.history())[0] == ("hung", "failed")


class TestTheGuestsBinary(contract.EngineContract, contract.PromptCacheContract, MemoryContract):
    @pytest.fixture(scope="class")
    @classmethod
    def engine(cls, ironkeep, smol, tmp_path_factory):
        built = ironkeep.guest.root / ironkeep.controller.server()["argv"][0].lstrip("/")
        binary = shutil.copy(built, tmp_path_factory.mktemp("binary"))
        return EngineUnderTest(ironkeep.engine, with_the_guests_libraries(binary), smol)
