"""Build real llama.cpp for Vulkan, and serve on Mesa's software device. It needs Debian 13's packages."""

import sys
import tempfile
from pathlib import Path

from llamawright.agent.store.layout import Layout
from llamawright.agent.store.state import load_state
from tests.lab.controller import Controller, run_printed_curl
from tests.lab.engines import COMPILE_PATIENCE, host_ccache, repository
from tests.lab.ports import free_port

UNOPTIMISED = {"CMAKE_CXX_FLAGS_RELEASE": "-O0 -DNDEBUG"}  # it compiles sooner, and the device does the work


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        host = Controller(Path(folder))
        host.patience = 4 * COMPILE_PATIENCE
        host.environment |= host_ccache()
        root = Path(folder, "root")
        chat = {"model": sys.argv[1], "port": free_port(), "context": 2048, "temperature": 0}
        chat |= {"gpu_layers": 99, "environment": {"GGML_VK_VISIBLE_DEVICES": "0"}}
        engine = {"source": repository("llama.cpp"), "backend": "vulkan", "cmake": UNOPTIMISED}
        host.write(local=True, root=root, supervisor="background", engine=engine, servers={"chat": chat})
        try:
            print("answer:", run_printed_curl(host.run("provision").out))
            server = host.server()
            print("uses the device:", server["uses_gpu"], server["speeds"])
            print("passed:", ", ".join(load_state(Layout(root)).incumbent("chat").checks_passed), flush=True)

            # With no device in sight the engine falls back to the CPU, which the gate must notice.
            host.write(servers={"chat": {"environment": {"GGML_VK_VISIBLE_DEVICES": ""}}})
            refusal = host.run("provision", expect=None)
            cause = host.history()[-1]["outcomes"][-1]["cause"]
            print(f"without the device: exit {refusal.status},", cause.splitlines()[0])
        finally:
            host.run("destroy", "--yes")


if __name__ == "__main__":
    main()
