"""The product as it was released, taken from this repository's history."""

import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.lab.cache import cached
from tests.lab.controller import CHECKOUT

RELEASES = ("1de977d", "e07c464")  # both write format 1


def checkout_of(commit: str) -> Path:
    def make(folder: Path) -> None:
        archive = subprocess.run(["git", "archive", commit], cwd=CHECKOUT, capture_output=True)
        assert archive.returncode == 0, f"this needs a clone whose history has {commit}: {archive.stderr.decode()}"
        folder.mkdir()
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)

    return cached(f"release-{commit}", make)


@contextmanager
def as_released(controller, commit: str = RELEASES[0]):
    """Within this, the controller's commands are those of that release."""
    todays = controller.command
    controller.command = [sys.executable, "-m", "invoke", "--search-root", str(checkout_of(commit))]
    try:
        yield
    finally:
        controller.command = todays


@contextmanager
def as_the_next_release(controller, folder: Path):
    """Within this, the controller's commands are those of a copy whose door differs by a comment."""
    copy = folder / "next-release"
    for name in ("src", "playbooks", "templates", "hosts"):
        shutil.copytree(CHECKOUT / name, copy / name)
    shutil.copy(CHECKOUT / "tasks.py", copy)
    with (copy / "src/llamawright/door/visit.py").open("a") as file:
        file.write("# newer\n")
    todays = controller.command
    controller.command = [sys.executable, "-m", "invoke", "--search-root", str(copy)]
    try:
        yield
    finally:
        controller.command = todays
