"""A server that we stopped, and could not start again."""

import pytest

from tests.lab.controller import CHECKOUT, eventually, is_healthy
from tests.lab.ssh_host import REBUILD

pytestmark = pytest.mark.system


def test_when_neither_unit_starts_the_server_stays_owed_a_start(box, tmp_path):
    box.run("provision")
    program = box.server()["argv"][0]
    box.guest.run(f"mv {program} {program}.hidden")
    (tmp_path / "templates").mkdir()
    template = (CHECKOUT / "templates/server.service.j2").read_text()
    (tmp_path / "templates/server.service.j2").write_text(template.replace("UMask", "Nice=1\nUMask"))
    (tmp_path / "playbooks").mkdir()
    (tmp_path / "playbooks/units.yaml").write_text("steps: [units]\n")

    assert "does not run generation 1" in box.run("provision", "--playbook", "units", expect=1).err
    box.settle()
    assert box.state()["servers"]["chat"]["start_failed"]
    assert [(run["action"], run["outcomes"][0]["verdict"]) for run in box.runs()[1:]] == [("recover", "failed")]

    box.guest.run(f"mv {program}.hidden {program}; systemctl start {REBUILD}")
    eventually(lambda: is_healthy(box.url))
    assert not box.state()["servers"]["chat"]["start_failed"]
    assert (box.runs()[-1]["action"], box.runs()[-1]["outcomes"][0]["cause"]) == ("recover", "It is serving again.")
