"""Debian's needrestart in a guest, set to restart services unasked, as it is on Ubuntu's server images."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.lab.image import more_packages
from tests.lab.ssh_host import SshHost, ssh_host

PACKAGES = "/srv/more"
LONGEST_UPGRADE = 300  # seconds, after which apt counts as hung


@contextmanager
def host_with_needrestart(folder: Path) -> Iterator[SshHost]:
    with ssh_host(folder, binds={more_packages("needrestart", "libc6"): PACKAGES}) as host:
        host.guest.run(f"dpkg --install --skip-same-version {PACKAGES}/*.deb")
        (host.guest.root / "etc/needrestart/conf.d/automatic.conf").write_text("$nrconf{restart} = 'a';\n")
        yield host


def upgrade_libc(host: SshHost, first: str = "true", patience: int = LONGEST_UPGRADE) -> str:
    """Return what apt and needrestart print. The shell command `first` runs once apt has its lock."""
    apt = f"apt-get install --yes --reinstall -o 'DPkg::Pre-Invoke::={first}' {PACKAGES}/libc6_*.deb"
    return host.guest.run(f"DEBIAN_FRONTEND=noninteractive timeout {patience} {apt} 2>&1").stdout
