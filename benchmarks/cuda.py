"""Compile real llama.cpp for an RTX 3060 that is not here. It needs the CUDA toolkit."""

import json
import tempfile
from pathlib import Path

from llamawright.agent.system.files import MIB
from tests.lab.engines import build_for_a_card


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        host = build_for_a_card(Path(folder), "cuda")
        host.run("provision")
        (build,) = host.root.glob("builds/*")
        manifest = json.loads((build / "manifest.json").read_text())
        size = (build / "bin/llama-server").stat().st_size
        print(f"{size // MIB} MiB in {manifest['compile_seconds']:.0f} s", manifest["software"], manifest["cmake"])


if __name__ == "__main__":
    main()
