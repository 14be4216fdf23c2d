"""A server that we stopped, and could not start again."""

import pytest

from tests.lab.controller import CHECKOUT, eventually, is_healthy

pytestmark = pytest.mark.system


def test_when_neither_unit_starts_the_server_is_left_to_the_watch(box, tmp_path):
    box.write(watch={"interval": 1})
    box.run("provision")
    program = box.server()["argv"][0]
    box.guest.run(f"mv {program} {program}.hidden")
    # It still shows its version, so it is stopped; it no longer serves.
    box.guest.run(f"printf '#!/bin/sh\\ntest \"$1\" = --version\\n' > {program}; chmod 755 {program}")
    (tmp_path / "templates").mkdir()
    template = (CHECKOUT / "templates/server.service.j2").read_text()
    (tmp_path / "templates/server.service.j2").write_text(template.replace("UMask", "Nice=1\nUMask"))
    (tmp_path / "playbooks").mkdir()
    (tmp_path / "playbooks/units.yaml").write_text("steps: [units]\n")

    assert "does not run generation 1" in box.run("provision", "--playbook", "units", expect=1).err
    eventually(lambda: box.runs_and_alerts()[-1]["alert"] == "down")

    box.guest.run(f"mv {program}.hidden {program}")
    eventually(lambda: is_healthy(box.url))
    eventually(lambda: box.runs_and_alerts()[-1]["headline"] == "`chat` is well again")
