"""Build real llama.cpp for Vulkan, and serve on Mesa's software device. It needs Debian 13's packages."""

import sys
import tempfile
from pathlib import Path

from llamawright.agent.layout import Layout
from llamawright.agent.state import load_state
from llamawright.agent.system.processes import cpu_seconds
from tests.lab.contract import free_port
from tests.lab.controller import Controller, run_printed_curl
from tests.lab.engines import COMPILE_PATIENCE, host_ccache, repository


def ticks_of_the_device(pid: int) -> int:
    stats = [file.read_text() for file in Path(f"/proc/{pid}/task").glob("*/stat")]
    return sum(int(stat.split()[13]) for stat in stats if "(llvmpipe-" in stat)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        host = Controller(Path(folder))
        host.patience, root = 4 * COMPILE_PATIENCE, Path(folder, "root")
        host.environment |= host_ccache()
        chat = {"model": sys.argv[1], "port": free_port(), "context": 2048, "temperature": 0}
        chat |= {"gpu_layers": 99, "environment": {"GGML_VK_VISIBLE_DEVICES": "0"}}
        engine = {"source": repository("llama.cpp"), "backend": "vulkan"}
        engine["cmake"] = {
            "CMAKE_CXX_FLAGS_RELEASE": "-O0 -DNDEBUG"
        }  # it compiles sooner, and the device does the work
        host.write(local=True, root=root, supervisor="background", engine=engine, servers={"chat": chat})
        try:
            output = host.run("provision").out
            server, generation = host.server(), load_state(Layout(root)).incumbent("chat")
            before = ticks_of_the_device(server["pid"]), cpu_seconds(server["pid"])
            print("answer:", run_printed_curl(output))
            share = (ticks_of_the_device(server["pid"]) - before[0]) / (cpu_seconds(server["pid"]) - before[1])
            print(f"the device's threads took {share:.0f}% of the server's CPU time; uses_gpu: {server['uses_gpu']}")
            print("passed:", ", ".join(generation.checks_passed), host.history()[-1]["outcomes"][-1])
            print(f"built in {generation.build.compile_seconds:.0f} s", server["speeds"])
        finally:
            host.run("destroy", "--yes")


if __name__ == "__main__":
    main()
