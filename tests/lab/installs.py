"""The product as a stranger gets it: a copy of the checkout, a wheel, a git URL, and on other Pythons."""

import shutil
import subprocess
import sys
from pathlib import Path

from tests.lab.cache import cached
from tests.lab.controller import CHECKOUT

OLDEST_FOR_THE_AGENT, NEWEST = "3.10", "3.15"


def copy_of_the_checkout(folder: Path) -> Path:
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=CHECKOUT, text=True).splitlines():
        if (CHECKOUT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, folder / name)
    return folder


def from_conda_forge(name: str, requirement: str) -> Path:
    return cached(
        name, lambda folder: _run("micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge", requirement)
    )


def python_of(version: str) -> Path:
    return from_conda_forge(f"python-{version}", f"python={version}") / "bin/python3"


def installed(folder: Path, way: str, python: Path | str = sys.executable) -> Path:
    """The `llamawright` command, in a new environment. The source that it came from is gone."""
    source, pip = copy_of_the_checkout(folder / "source"), (folder / "venv/bin/python", "-m", "pip")
    _run(python, "-m", "venv", folder / "venv")
    if way == "wheel":
        _run(*pip, "wheel", "--no-deps", "--wheel-dir", folder, source)
        _run(*pip, "install", "--no-compile", *folder.glob("*.whl"))
    else:
        for words in ("init", "add --all", "-c user.name=Lab -c user.email=lab@lab.example commit -m All"):
            _run("git", "-C", source, *words.split())
        _run(*pip, "install", "--no-compile", f"git+file://{source}")
    shutil.rmtree(source)
    return folder / "venv/bin/llamawright"


def _run(*words: object) -> None:
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
