"""Makes the guests' image, compiles the real engines and fetches Ollama, ahead of their tests. Needs root.

`./inv test --all` runs this beside the first tiers, whose waits it fills. No test depends on it: each makes what it
finds missing.
"""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from tests.lab import compiling, ollama
from tests.lab.controller import Controller, eventually
from tests.lab.engines import host_ccache, repository, start_building
from tests.lab.image import guest_image
from tests.lab.ports import free_port
from tests.lab.ssh_host import ssh_host


def compile_llama_cpp_here(folder: Path) -> None:
    host = Controller(folder)
    host.environment |= host_ccache()
    engine, servers = {"source": repository("llama.cpp")}, {"chat": {"model": "/none.gguf", "port": free_port()}}
    host.write(local=True, root=folder / "root", supervisor="background", engine=engine, servers=servers)
    try:
        build_behind_the_tests(host)
    except BaseException:
        host.run("cancel", expect=None)  # its job would outlive us
        raise


def compile_ik_llama_cpp_in_a_guest(folder: Path) -> None:
    """The guests have another compiler than this machine, so only they can fill the cache for each other."""
    with ssh_host(folder, binds={repository("ik_llama.cpp"): "/srv/real"}) as host:
        host.write(root=f"/opt/{folder.name}", engine={"name": "ik_llama.cpp", "source": "/srv/real"})
        build_behind_the_tests(host)


def build_behind_the_tests(host: Controller) -> None:
    """With no server to spare, the product leaves its job's session a full share of the CPU. This takes that away."""
    find_cmake = ["pgrep", "--full", f"^cmake --build {host.settings['root']}/"]

    def is_lowered_or_over() -> bool:
        pids = subprocess.run(find_cmake, capture_output=True, text=True).stdout.split()
        for pid in pids:
            with suppress(OSError):  # it has just ended, or the kernel has no autogroups
                Path(f"/proc/{pid}/autogroup").write_text("19")
        return bool(pids) or provision.poll() is not None

    provision = start_building(host)
    eventually(is_lowered_or_over, host.patience)
    host.patience = None  # it gets only what the tests leave, for as long as they run
    host.finish(provision)


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # which tidies up
    os.environ.setdefault(compiling.MODE, compiling.QUICK)
    guest_image()
    ollama.program()
    for build in (compile_llama_cpp_here, compile_ik_llama_cpp_in_a_guest):
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            build(Path(folder))


if __name__ == "__main__":
    main()
