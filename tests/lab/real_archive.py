"""A real llama.cpp archive, made from the lab's source as upstream's release workflow makes its own.

It has two of the fourteen x86 libraries and two of the programs, and compiles quickly, all to spare CPU time.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

from tests.lab import compiling, engines
from tests.lab.cache import cached

OPTIONS = {
    "CMAKE_INSTALL_RPATH": "$ORIGIN",
    "CMAKE_BUILD_WITH_INSTALL_RPATH": "ON",
    "GGML_BACKEND_DL": "ON",
    "GGML_NATIVE": "OFF",
    "GGML_CPU_ALL_VARIANTS": "ON",
    "GGML_RPC": "ON",
    "LLAMA_BUILD_EXAMPLES": "OFF",
    "LLAMA_BUILD_TESTS": "OFF",
    "LLAMA_USE_PREBUILT_UI": "OFF",  # it would be downloaded
    "GGML_CCACHE": "OFF",
    "CMAKE_C_COMPILER_LAUNCHER": str(compiling.QUICK_COMPILER),
    "CMAKE_CXX_COMPILER_LAUNCHER": str(compiling.QUICK_COMPILER),
}
OTHER_VARIANTS = re.compile(r"^ +ggml_add_cpu_backend_variant\((?!x64|haswell|armv8\.[02]_1).*\n", re.MULTILINE)


def programs(jobs: int = os.cpu_count() or 1) -> Path:
    """The folder that the workflow packs."""

    def make(folder: Path) -> None:
        (tree,) = engines.repository("llama.cpp").glob("*/vendor/llama.cpp")
        source = shutil.copytree(tree, folder.with_name("source"))
        listing = source / "ggml/src/CMakeLists.txt"
        listing.write_text(OTHER_VARIANTS.sub("", listing.read_text()))
        build = folder.with_name("build")
        options = [f"-D{name}={value}" for name, value in OPTIONS.items()]
        subprocess.run(["cmake", "-G", "Ninja", "-S", source, "-B", build, *options], check=True)
        targets = ["--target", "llama-server", "llama-quantize"]
        subprocess.run(["cmake", "--build", build, "--parallel", str(jobs), *targets], check=True)
        shutil.copy(source / "LICENSE", build / "bin")
        (build / "bin").rename(folder)

    return cached("llama.cpp-as-released", make)
