"""What the benchmarks share. Run each with nothing else running."""

import os
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path

from llamawright.agent.hardware.cpu import read_cpu
from llamawright.agent.hardware.resources import read_cores
from llamawright.agent.hardware.software import version_of
from llamawright.agent.measure.client import Client
from llamawright.agent.store.codec import fingerprint
from llamawright.agent.system.clock import wait_until
from llamawright.agent.system.files import remove
from tests.lab.cache import cache_dir
from tests.lab.controller import Controller
from tests.lab.engines import COMPILE_PATIENCE, RealUpstream, host_ccache, repository
from tests.lab.ports import free_port


def hand_built_folder(tree: Path | None = None) -> Path:
    which_tree = [str(tree), (tree / "CMakeLists.txt").stat().st_mtime] if tree else []
    key = fingerprint(version_of("c++"), sorted(read_cpu().flags), *which_tree)
    return cache_dir() / f"by-hand-{key}"


def build_by_hand(jobs: int, *options: str, tree: Path | None = None) -> float:
    """Run upstream's documented commands, less the download of its chat page, and return the seconds taken."""
    folder = hand_built_folder(tree)
    tree = tree or next(repository("llama.cpp").glob("*/vendor/llama.cpp"))
    remove(folder)
    environment = os.environ | {"CCACHE_DISABLE": "1"}
    quietly = partial(subprocess.run, check=True, capture_output=True, env=environment)
    began = time.monotonic()
    quietly(["cmake", "-S", tree, "-B", folder, "-DLLAMA_USE_PREBUILT_UI=OFF"])
    quietly(["cmake", "--build", folder, "-j", str(jobs), *options])
    return time.monotonic() - began


def hand_built_server(tree: Path | None = None) -> str:
    """Of that llama.cpp, or of the pinned one."""
    server = hand_built_folder(tree) / "bin/llama-server"
    if not server.exists():
        build_by_hand(read_cores().logical, "--target", "llama-server", tree=tree)
    return str(server)


@contextmanager
def real_host(folder: Path, model: Path, cold: bool = False, archive: tuple[str, str] | None = None, **settings):
    """This machine, serving real llama.cpp from a repository that can be committed to."""
    host = Controller(folder)
    host.patience = COMPILE_PATIENCE
    host.root = folder / "root"
    host.upstream = RealUpstream(folder / "upstream", archive)
    host.environment |= host_ccache()
    if cold:
        host.environment["CCACHE_RECACHE"] = "1"
    chat = {"model": model, "port": free_port(), "context": 4096, "top_k": 40}
    engine = {"source": host.upstream.path}
    host.write(local=True, root=host.root, supervisor="background", engine=engine, servers={"chat": chat})
    host.write(**settings)
    try:
        host.run("provision")
        yield host
    finally:
        host.run("destroy", "--yes")


@contextmanager
def started_by_hand(argv: list[str], environment: dict[str, str] | None = None):
    """Run a server's command on a free port, and yield a client for it once it is healthy."""
    client = Client("127.0.0.1", free_port())
    argv = [*argv, "--port", str(client.port)]
    with running(argv, environment or {}):
        assert wait_until(client.health, 120, 0.01)
        yield client


@contextmanager
def running(argv: list[str], environment: dict[str, str]):
    """Run a program for as long as the block lasts, and then kill it with its children."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with (
        tempfile.TemporaryDirectory() as folder,  # ik_llama.cpp writes a log where it runs
        subprocess.Popen(argv, cwd=folder, env=os.environ | environment, start_new_session=True, **quiet) as process,
    ):
        try:
            yield
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def seconds_for(action) -> float:
    began = time.monotonic()
    action()
    return time.monotonic() - began


def longest_gap(moments: list[float]) -> float:
    return max(later - earlier for earlier, later in pairwise(moments))


def environment_of(pid: int) -> dict[str, str]:
    pairs = Path(f"/proc/{pid}/environ").read_text().rstrip("\0").split("\0")
    return dict(pair.split("=", 1) for pair in pairs)
