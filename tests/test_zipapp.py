"""The agent's zipapp, with and without bytecode."""

import subprocess
import sys

import pytest

from llamawright.remote import zipapp
from tests.lab.controller import CHECKOUT


@pytest.mark.parametrize(("same_python", "wanted"), [(True, zipapp.compiled_zipapp), (False, zipapp.agent_zipapp)])
def test_bytecode_goes_only_to_the_same_python(same_python, wanted):
    bootstrap = zipapp.BOOTSTRAP if same_python else zipapp.BOOTSTRAP.replace(zipapp.MAGIC, "another")
    command = [sys.executable, "-I", "-B", "-c", bootstrap, "", zipapp.agent_digest()]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as agent:
        sent = zipapp.zipapp_asked_for(agent.stdout.readline)
        agent.communicate(b"%d\n" % len(sent) + sent)
    assert sent is wanted() and agent.returncode == 0


def test_the_bytecode_names_no_folder_of_the_controllers():
    assert str(CHECKOUT / "src").encode() not in zipapp.compiled_zipapp()
