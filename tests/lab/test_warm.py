"""The warm Python does as the real one does, and hides no fault of importing."""

import os
import pkgutil
import subprocess
import sys

import pytest

from tests.lab import warm


@pytest.mark.parametrize("words", [["check", "--json"], ["logs", "--lines", "many"]])
def test_a_command_ends_alike_on_both(controller, words):
    controller.write(local=True, servers={"chat": {"model": "/a.gguf", "contxt": 1}})
    assert controller.run(*words, expect=2) == controller.run(*words, expect=2, real=True)


def test_other_work_and_other_locales_go_to_the_real_python():
    python = warm.python_for(dict(os.environ))
    with subprocess.Popen([python, "-c", "import os; print(os.getpid())"], stdout=subprocess.PIPE) as process:
        assert int(process.stdout.read()) == process.pid
    assert warm.python_for(os.environ | {"LC_ALL": "xx_XX"}) == sys.executable


@pytest.mark.slow
def test_each_command_imports_with_nothing_before_it():
    source = warm.CHECKOUT / "src"
    commands = [module.name for module in pkgutil.iter_modules([source / "llamawright/commands"])]
    assert commands
    for name in commands:
        subprocess.run([sys.executable, "-c", f"import llamawright.commands.{name}"], cwd=source, check=True)
