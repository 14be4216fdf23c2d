"""The compiler cache that all of the lab's builds share, so that each file of a real engine is compiled once.

Tests also compile quickly: see `compile-quickly`. Anything else, such as a benchmark, gets the product's own flags.
ccache cannot tell the two kinds of object apart, so each has a store of its own.
"""

import os
import shutil
from pathlib import Path

from tests.lab.cache import cache_dir

MODE = "LLAMAWRIGHT_LAB_BUILDS"  # the variable, which pytest sets to QUICK unless it is set
QUICK = "quick"
QUICK_COMPILER = Path(__file__).with_name("compile-quickly")
STORE_IN_A_GUEST = "/var/cache/lab-ccache"


def is_quick() -> bool:
    return os.environ.get(MODE) == QUICK


def store() -> Path:
    folder = cache_dir() / ("ccache-shared" if is_quick() else "ccache-optimised")
    folder.mkdir(exist_ok=True)
    folder.chmod(0o777)
    return folder


def host_environment() -> dict[str, str]:
    environment = {"CCACHE_REMOTE_STORAGE": f"file:{store()}|umask=000"}
    if is_quick():  # the depend mode spares a run of the preprocessor for each file
        environment |= {"CCACHE_PREFIX": str(QUICK_COMPILER), "CCACHE_DEPEND": "1"}
    return environment


def set_up_guest(root: Path) -> None:
    settings = [f"remote_storage = file:{STORE_IN_A_GUEST}|umask=000"]
    if is_quick():
        program = Path(shutil.copy(QUICK_COMPILER, root / "usr/local/bin"))
        program.chmod(0o755)
        settings += [f"prefix_command = /{program.relative_to(root)}", "depend_mode = true"]
    (root / "etc/ccache.conf").write_text("".join(f"{line}\n" for line in settings))
    (root / "etc/ccache.conf").chmod(0o644)
