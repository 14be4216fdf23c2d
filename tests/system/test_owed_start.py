"""A server that we stopped, and could not start again."""

import http.client
import json
from contextlib import closing

import pytest

from tests.lab.accidents import is_busy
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

    assert "does not run version 1" in box.run("provision", "--playbook", "units", expect=1).err
    eventually(lambda: box.runs_and_alerts()[-1]["alert"] == "down")

    box.guest.run(f"mv {program}.hidden {program}")
    eventually(lambda: is_healthy(box.url))
    eventually(lambda: box.runs_and_alerts()[-1]["headline"] == "`chat` is well again")


def test_a_new_unit_waits_for_a_server_that_is_never_idle(box, tmp_path):
    box.write(gate={"idle_wait": 2})
    box.run("provision")
    pid = box.server()["pid"]
    (tmp_path / "templates").mkdir()
    template = (CHECKOUT / "templates/server.service.j2").read_text()
    (tmp_path / "templates/server.service.j2").write_text(template.replace("UMask", "Nice=1\nUMask"))
    box.guest.run("echo 200 > /srv/model.gguf.slowdown; touch /srv/model.gguf.offloaded")
    with closing(http.client.HTTPConnection(box.url.removeprefix("http://"))) as client:
        client.request("POST", "/completion", json.dumps({"prompt": "Go on", "n_predict": 4000}))
        eventually(lambda: is_busy(box.url))
        box.guest.run("rm /srv/model.gguf.slowdown")
        box.run("provision", expect=3)
        assert box.server()["pid"] == pid and is_busy(box.url)
        box.run("provision", "--cut-requests")
    assert box.server()["pid"] != pid
