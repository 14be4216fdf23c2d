"""Keeping needrestart from our units. After an upgrade it would kill jobs and cut requests.

It would also restart the check that waits for apt, while apt waits for it. The watch renews our
processes instead: see `watch/renewal.py`.
"""

import re
from contextlib import suppress
from pathlib import Path

from ..system.files import read_text, remove, replace_file

SETTINGS = Path("/etc/needrestart/conf.d")
DPKG = Path("/var/lib/dpkg")


def exempt(prefix: str) -> None:
    """Do it even before needrestart is installed, since the next upgrade may bring it."""
    # With `override_rc`, it would go on telling the owner to restart the units by hand.
    text = (
        "# Written by llamawright, which restarts these itself once their requests have ended.\n"
        f"push @{{$nrconf{{blacklist_rc}}}}, qr(^{re.escape(prefix)}-);\n"
    )
    if (SETTINGS.exists() or DPKG.exists()) and read_text(_file(prefix)) != text:
        for folder in (SETTINGS.parent, SETTINGS):
            folder.mkdir(0o755, exist_ok=True)
        replace_file(_file(prefix), text)


def forget(prefix: str) -> None:
    with suppress(OSError):  # which leaves the folders if anything else is in them
        remove(_file(prefix))
        if not (SETTINGS.parent / "needrestart.conf").exists():
            SETTINGS.rmdir()
            SETTINGS.parent.rmdir()


def _file(prefix: str) -> Path:
    """It is read last, since an owner's file may assign the whole list."""
    return SETTINGS / f"zz-{prefix}.conf"
