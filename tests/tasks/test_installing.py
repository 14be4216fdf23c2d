"""The installed package, and one release meeting what another left."""

import json
import subprocess
import sys

import pytest

from tests.lab.controller import run_printed_curl
from tests.lab.files import contents_under
from tests.lab.installs import NEWEST, copy_of_the_checkout, installed, python_of

pytestmark = pytest.mark.slow

COMPLETE = """
source <(llamawright --print-completion-script bash)
complete_line() { COMP_WORDS=("$@"); _complete_llamawright "$1" "${@: -1}"; echo "${COMPREPLY[@]}"; }
complete_line llamawright prov; complete_line llamawright doctor --s
"""


@pytest.mark.parametrize(("way", "version"), [("wheel", None), pytest.param("git", NEWEST, marks=pytest.mark.extended)])
def test_the_package_carries_all_that_it_needs_and_completes_in_a_shell(local, tmp_path, way, version):
    command = installed(tmp_path / "package", way, python_of(version) if version else sys.executable)
    local.command = [command]
    local.environment |= {"PYTHONPATH": "", "PATH": f"{command.parent}:{local.environment['PATH']}"}
    assert "Paris" in run_printed_curl(local.run("provision").out)
    assert (b"(commit " in subprocess.check_output([command, "--version"], env=local.environment)) == (way == "git")
    assert "demo: valid" in local.run("check", "--host", "demo", host=False).out and local.run("report").out
    completed = subprocess.check_output(["bash", "-c", COMPLETE], env=local.environment, cwd=tmp_path, text=True)
    assert completed.splitlines() == ["provision", "--ssh"]


def test_a_newer_controller_replaces_the_agent_and_leaves_the_server_running(local, tmp_path):
    newer, older = local.command, copy_of_the_checkout(tmp_path / "older")
    (older / "src/llamawright/agent/since_removed.py").touch()
    local.command = [*newer[:-1], older]
    local.run("provision")
    before, agent = local.server(), local.root / "agent.pyz"

    local.command = newer
    assert local.server() == before and b"since_removed" in agent.read_bytes()  # a look changes nothing
    assert "its copy of llamawright differs" in local.run("status").out  # although both have one version
    assert "install the agent" in local.run("rebuild", "--if-due").err
    assert local.server() == before and b"since_removed" not in agent.read_bytes()
    assert subprocess.run([sys.executable, agent, "rebuild", "--if-due"]).returncode == 0


def test_state_of_a_newer_format_is_refused_untouched(serving):
    def files():
        contents = contents_under(serving.root, but_for=["logs", "jobs"])
        contents.pop(serving.root / "run/checked", None)  # which says only that a check was made
        return contents

    ours = (serving.root / "state.json").read_text()
    (serving.root / "state.json").write_text(json.dumps({"format": 3, "all": "different"}))
    before = files()
    for task in ("provision", "rebuild", "rollback", "gc", "destroy", "tune", "bisect"):
        assert "has format 3" in serving.run(task, "--yes", expect=1).err
    assert subprocess.run([sys.executable, serving.root / "agent.pyz", "rebuild", "--if-due"]).returncode == 1
    assert files() == before
    (serving.root / "state.json").write_text(ours)
    assert serving.server()["healthy"]
