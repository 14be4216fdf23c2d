"""Our build against a native build made by hand, with a second copy of that one to show the noise."""

import argparse
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.common import real_host, started_by_hand
from llamawright.agent.measure import ratios, speed
from llamawright.agent.state import PHASES, Workload

STARTS, ROUNDS = 6, 9
WORKLOAD = Workload(prompt_words=200, generated_tokens=48)


def build_by_hand(upstream: Path, folder: Path) -> Path:
    (tree,) = upstream.glob("*/vendor/llama.cpp")
    subprocess.run(["cmake", "-S", tree, "-B", folder, "-DLLAMA_USE_PREBUILT_UI=OFF"], check=True)
    subprocess.run(["cmake", "--build", folder, "-j", "2", "--target", "llama-server"], check=True)
    return folder / "bin/llama-server"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--by-hand", type=Path, help="a llama-server already built that way from the same source")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, real_host(Path(folder), options.model.resolve()) as host:
        by_hand = str(options.by_hand or build_by_hand(host.upstream.path, Path(folder, "by-hand")))
        ours, *arguments = host.server()["argv"]
        binaries = {"by hand": by_hand, "by hand, again": by_hand, "llamawright": ours}
        speeds = {(name, phase): [] for name in binaries for phase in PHASES}
        for _ in range(STARTS):  # each process has its own luck with memory
            with ExitStack() as stack:
                clients = [
                    (name, stack.enter_context(started_by_hand([path, *arguments]))) for name, path in binaries.items()
                ]
                for _, client in clients:
                    speed.benchmark(client, WORKLOAD, samples=1)
                for turn in range(ROUNDS):
                    for phase in PHASES:
                        for name, client in clients[turn % 3 :] + clients[: turn % 3]:
                            speeds[name, phase].append(speed.sample(client, phase, WORKLOAD))
    for (name, phase), samples in speeds.items():
        ratio = ratios.estimate([a / b for a, b in zip(samples, speeds["by hand", phase], strict=True)])
        print(f"{name:<15} {phase:<11} {sorted(samples)[len(samples) // 2]:7.1f} tokens/s   {ratio}")


if __name__ == "__main__":
    main()
