"""The Python that a local host's units and cron lines name."""

import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from llamawright.remote import runner
from tests.lab import warm
from tests.lab.controller import CHECKOUT


@pytest.mark.slow
def test_the_cron_line_works_after_the_python_that_provisioned_is_replaced(local, tmp_path):
    old, new, usual = (tmp_path / "python/bin" / name for name in ("python3.1", "python3.2", "python3"))
    old.parent.mkdir(parents=True)
    shutil.copy(sys.executable, old)
    usual.symlink_to(old.name)
    (tmp_path / "python/lib").symlink_to(Path(sys.base_prefix, "lib"))
    local.command = [str(usual), *warm.INVOKE]
    local.environment["PYTHONPATH"] = sysconfig.get_path("purelib")
    result = local.run("provision")
    local.settle()

    old.rename(new)
    usual.unlink()
    usual.symlink_to(new.name)
    line = re.search("@reboot (.*)", result.out + result.err)[1]
    assert subprocess.run(line, shell=True).returncode == 0


def program(path, script='echo "$0"'):
    """By default it answers as a Python does that can run the agent."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


@pytest.mark.parametrize(
    ("script", "is_taken"), [('echo "$0"', True), ("exit 1", False), ("echo /versions/3.11.7/bin/python3", False)]
)
def test_the_systems_python_is_taken_unless_it_is_too_old_or_a_shim(tmp_path, monkeypatch, script, is_taken):
    system = program(tmp_path / "usr/bin/python3", script)
    monkeypatch.setattr(runner, "LASTING_FOLDERS", (tmp_path / "absent", system.parent))
    own = program(tmp_path / "conda/bin/python3.11")
    assert runner.most_lasting(own) == (system if is_taken else own)
    beside = program(own.with_name("python3"))
    assert runner.most_lasting(own) == (system if is_taken else beside)


def test_a_virtual_environment_with_copies_is_not_named(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--copies", "--without-pip", tmp_path], check=True)
    script = "from llamawright.remote.runner import lasting_python; print(lasting_python())"
    named = subprocess.check_output([tmp_path / "bin/python", "-c", script], cwd=CHECKOUT / "src", text=True)
    assert named.endswith("/python3\n") and str(tmp_path) not in named
