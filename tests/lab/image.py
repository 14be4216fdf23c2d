"""The Debian 13 root that every guest boots from."""

import hashlib
import subprocess
from pathlib import Path

from tests.lab.cache import cached

INSTALLED = (
    "systemd,systemd-sysv,dbus,dbus-user-session,libpam-systemd,openssh-server,sudo,python3,python3-venv,"
    "ca-certificates,curl,iproute2,procps,cron,build-essential,cmake,git,libssl-dev,pkg-config"
)
INSTALLABLE = "ccache ninja-build qemu-guest-agent libopenblas-dev"

# A guest reaches no mirror, so its only apt source is a folder of what the product may install.
LOCAL_REPOSITORY = f"""
set -e
mkdir -p "$1/srv/packages/partial"
APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get install --yes --download-only \
    -o Dir::Cache::Archives="$1/srv/packages" -o APT::Sandbox::User=root {INSTALLABLE}
rm -r "$1/srv/packages/partial" "$1/srv/packages/lock"
chroot "$1" sh -c 'cd /srv/packages && dpkg-scanpackages . > Packages && gzip -k Packages'
rm -f "$1"/etc/apt/sources.list.d/*
echo 'deb [trusted=yes] file:/srv/packages ./' > "$1/etc/apt/sources.list"
"""

RECIPE = (
    "--variant=minbase",
    "--format=directory",
    f"--include={INSTALLED}",
    f"--customize-hook={LOCAL_REPOSITORY}",
    '--customize-hook=rm "$1"/etc/ssh/ssh_host_* && : > "$1/etc/resolv.conf"',
    "trixie",
)


def guest_image() -> Path:
    """Return the root folder, which takes a few minutes to build when the recipe is new."""
    key = hashlib.sha256(repr(RECIPE).encode()).hexdigest()[:12]
    return cached(f"guest-{key}", _bootstrap)


def _bootstrap(root: Path) -> None:
    # In a private mount namespace, an interrupted build leaves no /dev or /proc mounted in the cache.
    subprocess.run(["unshare", "--mount", "mmdebstrap", *RECIPE, root], check=True, umask=0o022)
