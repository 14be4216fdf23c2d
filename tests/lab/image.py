"""The Debian 13 root that every guest boots from, and the same with a kernel and cloud-init, as a VM's disk."""

import hashlib
import platform
import shlex
import shutil
import subprocess
from pathlib import Path

from tests.lab.cache import cached

SUITE = "trixie"
INSTALLED = (
    "systemd,systemd-sysv,dbus,dbus-user-session,libpam-systemd,openssh-server,sudo,python3,python3-venv,"
    "ca-certificates,curl,iproute2,procps,cron,build-essential,cmake,git,libssl-dev,pkg-config"
)
PYTHON = "'~i~npython3'"  # apt's pattern for its installed packages, which a container's template lacks
# nginx is for the released door that a host is moved from.
INSTALLABLE = f"ccache ninja-build qemu-guest-agent libopenblas-dev nginx libnginx-mod-http-js {PYTHON}"

# A guest reaches no mirror, so its only apt source is a folder of what the product may install.
LOCAL_REPOSITORY = f"""
set -e
mkdir -p "$1/srv/packages/partial"
APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get install --yes --download-only \
    -o Dir::Cache::Archives="$1/srv/packages" -o APT::Sandbox::User=root --reinstall {INSTALLABLE}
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
    SUITE,
)

# Emulation is slow, so the VM has from the start what a guest installs.
VM_PACKAGES = "linux-image-cloud-amd64,udev,cloud-init,e2fsprogs,qemu-guest-agent,ccache,ninja-build"
VM_SETTINGS = """
set -e
echo '/dev/sda / ext4 defaults 0 0' > "$1/etc/fstab"
echo 'datasource_list: [NoCloud]' > "$1/etc/cloud/cloud.cfg.d/90-lab.cfg"
echo 'apt: {preserve_sources_list: true}' >> "$1/etc/cloud/cloud.cfg.d/90-lab.cfg"
echo 'locale: false' >> "$1/etc/cloud/cloud.cfg.d/90-lab.cfg"
echo 'ssh_genkeytypes: [ed25519, ecdsa]' >> "$1/etc/cloud/cloud.cfg.d/90-lab.cfg"
echo 'system_info: {network: {renderers: [networkd]}}' >> "$1/etc/cloud/cloud.cfg.d/90-lab.cfg"
chroot "$1" systemctl enable systemd-networkd
chroot "$1" systemctl mask apt-daily.timer apt-daily-upgrade.timer e2scrub_reap.service
"""
VM_RECIPE = (f"--include={VM_PACKAGES}", f"--customize-hook={VM_SETTINGS}", *RECIPE)


def guest_image() -> Path:
    """Return the root folder, which takes a few minutes to build when the recipe is new."""
    return cached(f"guest-{_key(RECIPE)}", lambda root: _bootstrap(RECIPE, root))


def more_packages(*names: str) -> Path:
    """Return a folder with these packages and all that the image lacks for them, for the few tests that want them."""
    status = guest_image() / "var/lib/dpkg/status"

    def download(folder: Path) -> None:
        (folder / "partial").mkdir(parents=True)
        paths = (f"-oDir::State::status={status}", f"-oDir::Cache::Archives={folder}", "-oAPT::Sandbox::User=root")
        apt = shlex.join(["apt-get", "install", "--yes", "--download-only", "--reinstall", *paths, *names])
        # An empty root, only so that apt has the image's mirrors and their lists.
        hook = f"--extract-hook=APT_CONFIG=$MMDEBSTRAP_APT_CONFIG {apt}"
        _bootstrap(("--variant=extract", "--format=directory", hook, SUITE), folder.with_name("root"))

    return cached(f"packages-{_key((*RECIPE, *names))}", download)


def with_the_guests_libraries(binary: Path | str) -> list[str]:
    """The command that runs, outside a guest, a program that was built in one."""
    libraries = guest_image() / f"usr/lib/{platform.machine()}-linux-gnu"
    (loader,) = libraries.glob("ld-linux-*")
    return [str(loader), "--library-path", str(libraries), str(binary)]


def vm_image() -> Path:
    """Return a folder with `disk.raw`, `vmlinuz` and `initrd.img`."""

    def make(folder: Path) -> None:
        root = folder.with_name("root")
        _bootstrap(VM_RECIPE, root)
        folder.mkdir()
        for name in ("vmlinuz", "initrd.img"):
            shutil.copy(next(root.glob(f"boot/{name}-*")), folder / name)
        subprocess.run(["mke2fs", "-q", "-t", "ext4", "-d", root, folder / "disk.raw", "3G"], check=True)

    return cached(f"vm-{_key(VM_RECIPE)}", make)


def _key(recipe: tuple[str, ...]) -> str:
    return hashlib.sha256(repr(recipe).encode()).hexdigest()[:12]


def _bootstrap(recipe: tuple[str, ...], root: Path) -> None:
    # In a private mount namespace, an interrupted build leaves no /dev or /proc mounted in the cache.
    subprocess.run(["unshare", "--mount", "mmdebstrap", *recipe, root], check=True, umask=0o022)
