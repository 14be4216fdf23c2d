"""Which Python runs the agent on this machine.

Units and cron lines name it, so it must outlive our virtual environment and an upgrade. Those of
pyenv, uv and conda go with the version or the environment that they belong to.
"""

import os
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

# The distribution's, an administrator's, NixOS's, and the link that uv makes for its default.
LASTING_FOLDERS = ("/usr/bin", "/usr/local/bin", "/run/current-system/sw/bin", "~/.local/bin")
VERSION = re.compile(r"\d\.\d")
# It prints the name that the agent would give itself. A shim's is that of one version.
PROBE = "import json, ssl, sys; assert sys.version_info >= (3, 10); print(sys.executable)"
PROBE_TIMEOUT = 30


@cache
def lasting_python() -> str:
    own = Path(sys.executable).resolve()
    if _is_virtual(own):  # an environment that has a copy in place of a link
        own = Path(getattr(sys, "_base_executable", own)).resolve()
    return str(most_lasting(own))


def most_lasting(own: Path) -> Path:
    """Choose a `python3` that can run the agent or, if there is none, our own interpreter."""
    if not VERSION.search(str(own)):
        return own  # no upgrade renames it
    for folder in (*LASTING_FOLDERS, own.parent):
        python = Path(folder, "python3").expanduser()
        if not _is_virtual(python) and _suits_the_agent(python):
            return python
    return own


def _is_virtual(python: Path) -> bool:
    return os.access(python.parent.parent / "pyvenv.cfg", os.F_OK)


def _suits_the_agent(python: Path) -> bool:
    try:
        probe = subprocess.run(
            [python, "-I", "-S", "-c", PROBE],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=PROBE_TIMEOUT,
        )
    except (OSError, subprocess.TimeoutExpired):
        return False
    return os.fsdecode(probe.stdout).strip() == str(python)
