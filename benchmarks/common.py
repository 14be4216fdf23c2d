"""What the benchmarks share. Run each with nothing else running."""

import subprocess
import time
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

from llamawright.agent.measure.client import Client
from llamawright.agent.system.waiting import wait_until
from tests.lab.contract import free_port
from tests.lab.controller import Controller
from tests.lab.engines import COMPILE_PATIENCE, RealUpstream, host_ccache


@contextmanager
def real_host(folder: Path, model: Path):
    """This machine, serving real llama.cpp from a repository that can be committed to."""
    host = Controller(folder)
    host.patience, host.root, host.upstream = COMPILE_PATIENCE, folder / "root", RealUpstream(folder / "upstream")
    host.environment |= host_ccache()
    chat = {"model": model, "port": free_port(), "context": 4096, "top_k": 40}
    engine = {"source": host.upstream.path}
    host.write(local=True, root=host.root, supervisor="background", engine=engine, servers={"chat": chat})
    try:
        host.run("provision")
        yield host
    finally:
        host.run("destroy", "--yes")


@contextmanager
def started_by_hand(argv: list[str]):
    """The same command on another port."""
    client = Client("127.0.0.1", free_port())
    argv = [*argv, "--port", str(client.port)]
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            assert wait_until(client.health, 120, 0.01)
            yield client
        finally:
            process.kill()


def seconds_for(action) -> float:
    began = time.monotonic()
    action()
    return time.monotonic() - began


def longest_gap(moments: list[float]) -> float:
    return max(later - earlier for earlier, later in pairwise(moments))
