"""Compile real llama.cpp for an RTX 3060 that is not here, with CUDA or Vulkan. It needs that toolkit."""

import argparse
import json
import tempfile
from pathlib import Path

from tests.lab.engines import build_for_a_card


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backend", choices=["cuda", "vulkan"])
    with tempfile.TemporaryDirectory() as folder:
        host = build_for_a_card(Path(folder), parser.parse_args().backend)
        host.run("provision")
        (build,) = host.root.glob("builds/*")
        manifest, size = json.loads((build / "manifest.json").read_text()), (build / "bin/llama-server").stat().st_size
        print(f"{size >> 20} MiB in {manifest['compile_seconds']:.0f} s", manifest["software"], manifest["cmake"])


if __name__ == "__main__":
    main()
