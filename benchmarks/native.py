"""Our build against upstream's documented native one: the time to compile each, and then their speeds."""

import argparse
import json
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.common import build_by_hand, hand_built_server, real_host, started_by_hand
from llamawright.agent.measure import ratios, speed
from llamawright.agent.measure.phases import PHASES, SampleSize

STARTS, ROUNDS = 6, 9
WORKLOAD = SampleSize(prompt_words=200, generated_tokens=48)


def compare_compile_times(host) -> None:
    jobs = host.run("detect", "--json").json["jobs"]
    ours, theirs = json.loads((host.root / "state.json").read_text())["generations"]["1"]["build"], build_by_hand(jobs)
    seconds = ours["compile_seconds"]
    print(f"cold, {jobs} jobs: {seconds:.0f} s against {theirs:.0f} s by hand, {seconds / theirs:.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--warm", action="store_true", help="reuse earlier compiles, and do not time them")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        real_host(Path(folder), options.model.resolve(), not options.warm) as host,
    ):
        if not options.warm:
            compare_compile_times(host)
        by_hand = hand_built_server()  # twice below, to show the noise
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
