"""The compiler's cache, which all of one owner's roots on a machine share."""

import os
from contextlib import suppress
from pathlib import Path

from ..host import Host
from ..store.codec import fingerprint
from ..system.files import read_text, remove, replace_file

SYSTEM_CACHE = Path("/var/cache/llamawright")
LARGEST = "2G"


def join(host: Host) -> Path:
    """Return the shared cache, or the root's own where there can be no other."""
    own = host.layout.work / "ccache"
    shared = _folder(host)
    marker = _marker(host)
    try:
        (shared / "ccache").mkdir(parents=True, exist_ok=True)
        if builder := host.build_account:
            os.chown(shared / "ccache", builder.pw_uid, builder.pw_gid)
        if not marker.exists():
            marker.parent.mkdir(exist_ok=True)
            replace_file(marker, str(host.layout.root))
    except OSError:
        return own
    return shared / "ccache"


def use(cache: Path, workshop: Path) -> None:
    """Point this process's compilers at the cache, in a way that hides which root they are in."""
    if cache != workshop / "ccache":
        remove(workshop / "ccache")
    os.environ.setdefault("CCACHE_DIR", str(cache))
    os.environ.setdefault("CCACHE_MAXSIZE", LARGEST)
    os.environ.update(
        CCACHE_TEMPDIR=str(workshop / "tmp"),
        CCACHE_BASEDIR=str(workshop),
        CCACHE_NOHASHDIR="1",
        CCACHE_SLOPPINESS="pch_defines,time_macros,include_file_mtime,include_file_ctime",
    )


def leave(host: Host) -> None:
    """Remove the cache, unless another root still uses it."""
    shared = _folder(host)
    with suppress(OSError):
        remove(_marker(host))
        roots = [Path(read_text(marker)) for marker in shared.glob("roots/*")]
        if any((root / "work").exists() for root in roots):
            return
        remove(shared / "ccache")
        remove(shared / "roots")
        shared.rmdir()


def _folder(host: Host) -> Path:
    if host.setup.scope == "system":
        return SYSTEM_CACHE
    caches = host.setup.environment.get("XDG_CACHE_HOME") or Path(host.setup.home) / ".cache"
    return Path(caches) / "llamawright"


def _marker(host: Host) -> Path:
    return _folder(host) / "roots" / fingerprint(str(host.layout.root))
