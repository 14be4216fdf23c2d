"""Compile real llama.cpp for an RTX 3060 that is not here, with CUDA or Vulkan. It needs that toolkit."""

import argparse
import json
import tempfile
from pathlib import Path

from llamawright.agent.system.files import MIB
from tests.lab.engines import build_for_a_card


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backend", choices=["cuda", "vulkan"])
    backend = parser.parse_args().backend
    with tempfile.TemporaryDirectory() as folder:
        host = build_for_a_card(Path(folder), backend)
        host.run("provision")
        (build,) = host.root.glob("builds/*")
        manifest = json.loads((build / "manifest.json").read_text())
        size = (build / "bin/llama-server").stat().st_size
        print(f"{size // MIB} MiB in {manifest['compile_seconds']:.0f} s", manifest["software"], manifest["cmake"])


if __name__ == "__main__":
    main()
