"""A new guest that does not answer."""

import pytest

from llamawright.config.document import Document
from llamawright.config.loading import parse_host
from llamawright.remote.runner import Unreachable
from llamawright.steps import vm
from llamawright.steps.session import Session
from tests.proxmox.support import Recorder


@pytest.fixture
def boot(pve, controller, monkeypatch):
    """Runs the first two steps on a guest whose SSH answers from a given start on. Returns the warnings."""
    monkeypatch.setenv("XDG_DATA_HOME", controller.environment["XDG_DATA_HOME"])
    monkeypatch.setattr(vm, "BOOT_SECONDS", 0.05)
    monkeypatch.setattr(vm, "PAUSE_SECONDS", 0.01)
    controller.write(proxmox=pve.settings() | {"address": "192.0.2.10/24"}, servers={"chat": {"model": "/m.gguf"}})

    def run(answers_from_start):
        def connect(session):
            if pve.vms[100].starts < answers_from_start:
                raise Unreachable("Cannot reach it.")

        monkeypatch.setattr(Session, "connect", connect)
        session = Session(parse_host(Document(controller.file)), Recorder())
        vm.vm(session)
        vm.wait_for_ssh(session)
        return session.watcher.warnings

    return run


def test_it_is_restarted_and_then_answers(pve, boot):
    assert "restarted once" in boot(answers_from_start=2)[0] and pve.vms[100].starts == 2


def test_it_is_restarted_only_once_and_the_failure_shows_what_the_node_knows(pve, boot):
    for _ in range(2):
        with pytest.raises(Unreachable) as caught:
            boot(answers_from_start=99)
    assert pve.vms[100].starts == 2
    assert caught.value.cause.splitlines()[1:] == [
        "  VM 100 (box) is running, on vmbr0, and was given ip=192.0.2.10/24.",
        "  Its DNS servers: 192.0.2.53.",
        "  No guest agent reports an address; a stock image has none.",
        "  Its last task, qmstart, logged: nothing",
    ]


def test_one_that_has_answered_is_never_restarted_for_silence(pve, boot):
    boot(answers_from_start=1)
    with pytest.raises(Unreachable):
        boot(answers_from_start=99)
    assert pve.vms[100].starts == 1
