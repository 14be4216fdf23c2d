"""Our build against upstream's documented native one: the time to compile each, and then their speeds."""

import argparse
import json
import statistics
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.common import build_by_hand, hand_built_server, real_host, started_by_hand
from llamawright.agent.measure import ratios, speed
from llamawright.agent.measure.phases import PHASES, SampleSize

STARTS = 6
ROUNDS = 9
BASELINE = "by hand"
WORKLOAD = SampleSize(prompt_words=200, generated_tokens=48)


def compare_compile_times(host) -> None:
    jobs = host.run("detect", "--json").json["jobs"]
    state = json.loads((host.root / "state.json").read_text())
    ours = state["generations"]["1"]["build"]["compile_seconds"]
    theirs = build_by_hand(jobs)
    print(f"cold, {jobs} jobs: {ours:.0f} s against {theirs:.0f} s by hand, {ours / theirs:.2f}", flush=True)


def sample_speeds(host):
    """Speed samples, by the binary's name and the phase."""
    by_hand = hand_built_server()  # twice below, to show the noise
    ours, *arguments = host.server()["argv"]
    binaries = {BASELINE: by_hand, "by hand, again": by_hand, "llamawright": ours}
    speeds = {(name, phase): [] for name in binaries for phase in PHASES}
    for _ in range(STARTS):  # each process has its own luck with memory
        with ExitStack() as stack:
            clients = {}
            for name, binary in binaries.items():
                clients[name] = stack.enter_context(started_by_hand([binary, *arguments]))
            take_turns(clients, speeds)
    return speeds


def take_turns(clients, speeds) -> None:
    """Warm each server up, and then add samples to `speeds`. Who goes first rotates."""
    for client in clients.values():
        speed.benchmark(client, WORKLOAD, samples=1)
    names = list(clients)
    for turn in range(ROUNDS):
        first = turn % len(names)
        for phase in PHASES:
            for name in names[first:] + names[:first]:
                speeds[name, phase].append(speed.sample(clients[name], phase, WORKLOAD))


def print_speeds(speeds) -> None:
    for (name, phase), samples in speeds.items():
        pairs = zip(samples, speeds[BASELINE, phase], strict=True)
        ratio = ratios.estimate([sample / baseline for sample, baseline in pairs])
        print(f"{name:<15} {phase:<11} {statistics.median_high(samples):7.1f} tokens/s   {ratio}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--warm", action="store_true", help="reuse earlier compiles, and do not time them")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        real_host(Path(folder), options.model.resolve(), cold=not options.warm) as host,
    ):
        if not options.warm:
            compare_compile_times(host)
        speeds = sample_speeds(host)
    print_speeds(speeds)


if __name__ == "__main__":
    main()
